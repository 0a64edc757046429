#pragma once

#include <cstdint>

#include "spool/tensor.hpp"

namespace spool::detail {

/// Dims counted from the front, in the order given. Refuses one that is missing or repeated.
Dims resolve_dims(const Dims& dims, const Tensor& input);

/// The dims that were given, which are none for all. Refuses an empty list, unless it is all too.
const Dims& listed_dims(const DimsOrAll& dims, const Tensor& input);

}  // namespace spool::detail
