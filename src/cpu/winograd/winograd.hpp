// Convolutions of images or volumes, with 3x3 taps in each slice and a stride of 1, by Winograd's
// method. A pass returns false if that does not suit it, or if its result cannot be kept.

#pragma once

#include "cpu/windows/conv.hpp"

namespace spool::cpu::winograd {

/// Whether it suits slices. `summed` is the number of channels that the pass adds up; with few, the
/// transforms cost more than they save. So do tiles that are mostly outside the image `tiled`.
bool suits(const detail::Convolution& conv, std::int64_t summed, const Shape& tiled);

/// It leaves out the epilogue.
[[nodiscard]] bool convolve(const detail::kernel::Conv& call, PixelReader* reader);

/// Its arguments are those of `transpose_by_planes`.
[[nodiscard]] bool go_back(const detail::Convolution& conv, const Tensor& x, const Tensor& weight,
                           const Tensor& y, const Tensor& bias, const Tensor& x_out,
                           const Tensor& weight_out);

}  // namespace spool::cpu::winograd
