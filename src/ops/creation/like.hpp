#pragma once

#include "spool/ops/creation.hpp"

namespace spool::detail {

/// `options`, with what they leave open taken from `input`. Refuses an undefined one.
TensorOptions options_like(const Tensor& input, const LikeOptions& options);

}  // namespace spool::detail
