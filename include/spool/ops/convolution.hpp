#pragma once

// An input is [N, C, L], [N, C, H, W] or [N, C, D, H, W], or lacks N. A spatial option is one
// number, or one for each of those dims. The forms without a bias are templates only so that `{}`
// means no bias.

#include <cstdint>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of `conv1d`, `conv2d` and `conv3d`.
struct ConvOptions {
  Dims stride = 1;  ///< The step between windows.
  /// Zeros added on both sides.
  Dims padding = 0;
  /// The distance between the kernel's taps.
  Dims dilation = 1;
  /// The number of independent blocks that the channels are split into.
  std::int64_t groups = 1;
};

/// The options of a transposed convolution: those of the convolution whose shapes it undoes.
struct ConvTransposeOptions {
  Dims stride = 1;   ///< How far apart the inputs are placed.
  Dims padding = 0;  ///< Cut from both ends of the output.
  /// Added to the output's size, at the far end of each dim.
  Dims output_padding = 0;
  std::int64_t groups = 1;  ///< Sets of channels that do not mix.
  Dims dilation = 1;        ///< The step between taps.
};

/// @name Cross-correlates `input` with `weight` [out, in / groups, kernel...], and adds `bias`
/// [out]
/// @{
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, Location where = Location::current());
template <class = void>
Tensor conv1d(const Tensor& input, const Tensor& weight, const ConvOptions& options,
              Location where = Location::current()) {
  return conv1d(input, weight, Tensor(), options, where);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, Location where = Location::current());
template <class = void>
Tensor conv2d(const Tensor& input, const Tensor& weight, const ConvOptions& options,
              Location where = Location::current()) {
  return conv2d(input, weight, Tensor(), options, where);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, Location where = Location::current());
template <class = void>
Tensor conv3d(const Tensor& input, const Tensor& weight, const ConvOptions& options,
              Location where = Location::current()) {
  return conv3d(input, weight, Tensor(), options, where);
}
/// @}

/// @name Their transposes, with `weight` [in, out / groups, kernel...] and `bias` [out]
/// @{
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {},
                        Location where = Location::current());
template <class = void>
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options, Location where = Location::current()) {
  return conv_transpose1d(input, weight, Tensor(), options, where);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {},
                        Location where = Location::current());
template <class = void>
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options, Location where = Location::current()) {
  return conv_transpose2d(input, weight, Tensor(), options, where);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {},
                        Location where = Location::current());
template <class = void>
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options, Location where = Location::current()) {
  return conv_transpose3d(input, weight, Tensor(), options, where);
}
/// @}

}  // namespace spool
#pragma GCC visibility pop
