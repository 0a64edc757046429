#pragma once

// Convolutions of volumes, with the arguments of those in core/volumes.hpp.

#include "core/kernels.hpp"

namespace spool::cpu {

void convolve_volumes(const detail::Convolution& conv, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Tensor& y);

void transpose_volumes(const detail::Convolution& conv, const Tensor& x, const Tensor& weight,
                       const Tensor& y, const Tensor& bias, const Tensor& x_out,
                       const Tensor& weight_out);

}  // namespace spool::cpu
