#pragma once

#include "cpu/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// A 3x3 convolution with stride 1. `padding` may be negative, and `bias` may be null.
template <class T>
void convolve(const Images<T>& x, const Filters<T>& filters, const T* bias, Pair padding,
              Pair dilation, const Images<T>& y);

/// Its filters' gradient, written as [3, 3, in, out].
template <class T>
void filter_gradient(const Images<T>& x, const Images<T>& y, Pair padding, Pair dilation,
                     T* gradient);

}  // namespace spool::cpu::winograd
