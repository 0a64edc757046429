#pragma once

#include <cstdint>

#include "autograd/rule.hpp"

namespace spool::detail {

/// The view `input[start:end:step]` along `dim`, checked but not recorded.
Tensor sliced(const Tensor& input, std::int64_t dim, std::int64_t start,
              std::optional<std::int64_t> end, std::int64_t step);

/// A recorded slice in memory of its own, so that `input` may still be changed in place.
Tensor copy_of_slice(const Tensor& input, std::int64_t dim, std::int64_t start,
                     std::optional<std::int64_t> end, std::int64_t step);

/// Dims counted from the front, in the order given. Refuses one that is missing or repeated.
Dims resolve_dims(const Dims& dims, const Tensor& input);

/// The dims that were given, which are none for all. Refuses an empty list, unless it is all too.
const Dims& listed_dims(const DimsOrAll& dims, const Tensor& input);

}  // namespace spool::detail
