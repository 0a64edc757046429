#pragma once

#include "spool/tensor.hpp"

namespace spool {

/// The options of `max_pool2d`. Each list is one number or {height, width}.
struct MaxPoolOptions {
  /// By default the kernel's size.
  Dims stride = {};
  /// Added on both sides and never chosen; at most half the kernel's size.
  Dims padding = 0;
  /// The distance between the window's taps.
  Dims dilation = 1;
  /// Keeps a last window that hangs over the edge.
  bool ceil_mode = false;
};

/// The largest value of each window of `input`, which is [N, C, H, W] or [C, H, W].
Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options = {},
                  Location where = Location::current());

}  // namespace spool
