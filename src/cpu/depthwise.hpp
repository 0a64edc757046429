#pragma once

// Convolution with one filter for each channel. A matrix product would be one column wide, so here
// the lanes run across channels instead. Filters are [kH, kW, C], and any padding is written out.

#include <cstdint>

#include "cpu/gemm.hpp"

namespace spool::cpu::depthwise {

/// `out[pixel, c] = bias[c] + sum over taps of in[pixel, tap, c] * filters[tap, c]`, where the
/// rows of `in` are pixels and its columns are taps. Channels are contiguous everywhere.
template <class T>
void convolve(const Matrix<T>& in, const T* filters, const Axis& filter_taps, const T* bias,
              std::int64_t channels, T* out, const Axis& out_pixels);

/// `filters[tap, c] = sum over pixels of in[pixel, tap, c] * y[pixel, c]`.
template <class T>
void filter_gradient(const Matrix<T>& in, const T* y, const Axis& y_pixels, std::int64_t channels,
                     T* filters);

}  // namespace spool::cpu::depthwise
