#pragma once

// Images are [N, C, H, W], or [C, H, W] for one. A spatial option is one number or {height, width}.
// The forms without a bias are templates only so that `{}` means no bias.

#include <cstdint>

#include "spool/tensor.hpp"

namespace spool {

/// The options of `conv2d`.
struct ConvOptions {
  Dims stride = 1;
  /// Zeros added on both sides.
  Dims padding = 0;
  /// The distance between the kernel's taps.
  Dims dilation = 1;
  /// The number of independent blocks that the channels are split into.
  std::int64_t groups = 1;
};

/// The options of `conv_transpose2d`: those of the convolution whose shapes it undoes.
struct ConvTransposeOptions {
  Dims stride = 1;
  Dims padding = 0;
  /// Added to the output's size, at the bottom and right.
  Dims output_padding = 0;
  std::int64_t groups = 1;
  Dims dilation = 1;
};

/// Cross-correlates `input` with `weight` [out, in / groups, kH, kW], and adds `bias` [out].
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, Location where = Location::current());
template <class = void>
Tensor conv2d(const Tensor& input, const Tensor& weight, const ConvOptions& options,
              Location where = Location::current()) {
  return conv2d(input, weight, Tensor(), options, where);
}

/// The transpose of `conv2d`, with `weight` [in, out / groups, kH, kW] and `bias` [out].
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {},
                        Location where = Location::current());
template <class = void>
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options, Location where = Location::current()) {
  return conv_transpose2d(input, weight, Tensor(), options, where);
}

}  // namespace spool
