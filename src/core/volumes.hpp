#pragma once

// A convolution of volumes as one of images, which any backend can use: the slices of x that one
// slice of y sees become its channels.

#include "core/kernels.hpp"

namespace spool::detail {

/// A volume [N, C, D, H, W] with no gaps and channels last, as images [N * D, C, H, W].
Tensor as_planes(const Tensor& volume);

/// Writes y.
void convolve_by_planes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const Tensor& y);

/// The other two passes: `x_out` from `y`, `weight` and `bias`, and `weight_out` from `x` and `y`.
/// Either may be undefined, and with both there is no bias. Of `x` and `weight`, one that is not
/// read gives only its shape.
void transpose_by_planes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                         const Tensor& y, const Tensor& bias, const Tensor& x_out,
                         const Tensor& weight_out);

}  // namespace spool::detail
