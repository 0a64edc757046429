#pragma once

// Convolutions of volumes, with the arguments of those in core/volumes.hpp.

#include "cpu/windows/conv.hpp"

namespace spool::cpu {

void convolve_volumes(const detail::Convolution& conv, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Tensor& y, PixelReader* reader);

void transpose_volumes(const detail::Convolution& conv, const Tensor& x, const Tensor& weight,
                       const Tensor& y, const Tensor& bias, const Tensor& x_out,
                       const Tensor& weight_out);

}  // namespace spool::cpu
