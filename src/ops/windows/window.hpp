#pragma once

// The checks that convolution and pooling share. `axes` counts the dims that a window slides along.

#include <cstdint>

#include "ops/op.hpp"

namespace spool::detail {

/// A window, with one of each number for each axis.
struct Sliding {
  [[nodiscard]] std::int64_t axes() const { return std::ssize(kernel); }
  /// How many input positions it spans along one axis.
  [[nodiscard]] std::int64_t span(std::int64_t axis) const {
    return (dilation[axis] * (kernel[axis] - 1)) + 1;
  }
  /// Its last two axes. One axis is a row of an image.
  [[nodiscard]] Window planar() const;

  Dims kernel;
  Dims stride;
  Dims padding;
  Dims dilation;
};

/// The height and width of images [N, C, H, W].
inline Pair planes_of(const Shape& images) { return {images[2], images[3]}; }

/// An option given as one number, or one for each axis. Each must be at least `least`.
Dims checked_option(const char* name, const Dims& option, std::int64_t axes, std::int64_t least);

/// "L", "H, W" or "D, H, W".
const char* axis_names(std::int64_t axes);

/// Refuses an `input` that is not channels and then the axes, with or without a batch, or whose
/// images are empty.
void require_images(const Op& op, const Tensor& input, std::int64_t axes);

/// The checked window of a pooling op.
Sliding pooling_window(const Op& op, const Tensor& input, std::int64_t axes, const Dims& kernel,
                       const Dims& stride, const Dims& padding, const Dims& dilation);

/// How many windows fit on `input`. With `ceil_mode`, a last one may hang over the edge.
Dims count_windows(const Op& op, const Tensor& input, const Sliding& sliding,
                   bool ceil_mode = false);

}  // namespace spool::detail
