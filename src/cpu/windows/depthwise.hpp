// Convolution with one filter for each channel. A matrix product would be one column wide, so here
// the lanes run across channels instead. Taps that fall in the padding are skipped.

#pragma once

#include "cpu/products/finish.hpp"
#include "cpu/windows/image.hpp"

namespace spool::cpu::depthwise {

/// `out[y, x, c] = bias[c] + the sum over taps (i, j) of in[..., c] * filters[i, j, c]`, where
/// `filter_strides` are those of i and j.
template <class T>
void convolve(const Images<T>& in, const Slides& slides, const T* filters, Pair filter_strides,
              const T* bias, const Images<T>& out, const Finish<T>* finish = nullptr);

/// `filters[i, j, c] = the sum over pixels of in[..., c] * out[y, x, c]`.
template <class T>
void filter_gradient(const Images<T>& in, const Slides& slides, const Images<T>& out, T* filters);

}  // namespace spool::cpu::depthwise
