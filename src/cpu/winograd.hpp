#pragma once

#include "cpu/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// The passes of a 3x3 convolution with stride 1, from x to y. A `bias` may be null, and the
/// filters' `gradient` is written as [3, 3, in, out].
template <class T>
struct Passes {
  static void convolve(const Images<T>& x, const Filters<T>& filters, const T* bias, Pair padding,
                       Pair dilation, const Images<T>& y);
  static void input_gradient(const Images<T>& y, const Filters<T>& filters, const T* bias,
                             Pair padding, Pair dilation, const Images<T>& x);
  static void filter_gradient(const Images<T>& x, const Images<T>& y, Pair padding, Pair dilation,
                              T* gradient);
  /// The last two at once, which saves a transform.
  static void both_gradients(const Images<T>& x, const Filters<T>& filters, const Images<T>& y,
                             Pair padding, Pair dilation, const Images<T>& dx, T* gradient);
};

}  // namespace spool::cpu::winograd
