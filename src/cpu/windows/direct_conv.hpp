// Convolution as matrix products that are only strides over the tensors:
//
//     y[pixel, out] = x[pixel, (tap, in)] * w[(tap, in), out]

#pragma once

#include <span>

#include "cpu/products/gemm.hpp"
#include "cpu/windows/slide.hpp"

namespace spool::cpu {

/// `t` channels-last in its arithmetic type, inside a border of zeros along each spatial dim. With
/// no border, its pixels may have gaps between them.
Tensor zero_padded(const Tensor& t, std::span<const std::int64_t> before,
                   std::span<const std::int64_t> after);

/// `c = a * b + bias` for each group, where the arguments are those of group 0. A group's channels
/// are `a_step` further on in `a` and follow the last one's in `c`, and its filters are `b_step`
/// further on.
template <class T>
void grouped_product(std::int64_t groups, const Matrix<T>& a, std::int64_t a_step,
                     const Matrix<T>& b, std::int64_t b_step, const T* bias, T* c,
                     const Axis& c_rows, const Finish<T>* finish = nullptr);

/// The forward pass where `y` is channels-last. From the second call with a `w`, that may keep
/// its panels.
template <class T>
void convolve_directly(const Slides& slides, std::int64_t groups, const Tensor& x, const Tensor& w,
                       const T* bias, const Tensor& y, const Finish<T>* finish);

}  // namespace spool::cpu
