#pragma once

// An input is [N, C, L], [N, C, H, W] or [N, C, D, H, W], or lacks N. A size or spatial option is
// one number, or one for each of those dims.

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of max pooling.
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

/// The options of average pooling.
struct AvgPoolOptions {
  /// By default the kernel's size.
  Dims stride = {};
  /// Zeros added on both sides; at most half the kernel's size.
  Dims padding = 0;
  /// Keeps a last window that hangs over the edge.
  bool ceil_mode = false;
  /// Whether the padding counts in a window's divisor.
  bool count_include_pad = true;
};

/// @name The largest value of each window
/// @{
Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options = {},
                  Location where = Location::current());
Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options = {},
                  Location where = Location::current());
Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options = {},
                  Location where = Location::current());
/// @}

/// @name The mean of each window
/// @{
Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options = {},
                  Location where = Location::current());
Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options = {},
                  Location where = Location::current());
Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options = {},
                  Location where = Location::current());
/// @}

/// @name The means of as many even windows as give `output_size`
/// @{
Tensor adaptive_avg_pool1d(const Tensor& input, const Dims& output_size,
                           Location where = Location::current());
Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size,
                           Location where = Location::current());
Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size,
                           Location where = Location::current());
/// @}

}  // namespace spool
#pragma GCC visibility pop
