#pragma once

#include <cstdint>

#include "spool/tensor.hpp"

namespace spool::detail {

/// The view `input[start:end:step]` along `dim`, checked but not recorded.
Tensor sliced(const Tensor& input, std::int64_t dim, std::int64_t start,
              std::optional<std::int64_t> end, std::int64_t step);

/// Dims counted from the front, in the order given. Refuses one that is missing or repeated.
Dims resolve_dims(const Dims& dims, const Tensor& input);

}  // namespace spool::detail
