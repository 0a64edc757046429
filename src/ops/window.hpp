#pragma once

// The checks that convolution and pooling share.

#include <cstddef>
#include <cstdint>

#include "ops/op.hpp"

namespace spool::detail {

/// An option given as one number or two, each of which must be at least `least`.
Pair checked_pair(const char* name, const Dims& option, std::int64_t least);

/// Refuses an `input` that is not [N, C, H, W] or [C, H, W], or whose images are empty.
void require_images(const Op& op, const Tensor& input);

/// How many input pixels a window spans along one axis.
inline std::int64_t span_of(const Window& window, std::size_t axis) {
  return (window.dilation[axis] * (window.kernel[axis] - 1)) + 1;
}

/// How many windows fit on `input`. With `ceil_mode`, a last one may hang over the edge.
Pair count_windows(const Op& op, const Tensor& input, const Window& window, bool ceil_mode = false);

}  // namespace spool::detail
