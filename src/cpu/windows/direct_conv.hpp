// The passes of a convolution, of images or of volumes, as matrix products:
//
//     y[pixel, out] = x[pixel, (tap, in)]  * w[(tap, in), out]
//     x[pixel, in]  = y[pixel, (tap, out)] * w[(tap, out), in]     for each phase of the stride
//     w[(tap, in), out] = x[pixel, (tap, in)]' * y[pixel, out]
//
// The matrices are only strides over the tensors, once zero padding is written out or cut away.
// Weights and results are in the arithmetic type.

#pragma once

#include "cpu/products/finish.hpp"

namespace spool::cpu {

template <class T>
struct Direct {
  /// From the second call with a `w`, that may keep its panels.
  static void convolve(const Convolution& conv, const Tensor& x, const Tensor& w, const T* bias,
                       const Tensor& y, const Finish<T>* finish);
  static void transpose(const Convolution& conv, const Tensor& y, const Tensor& w, const T* bias,
                        const Tensor& x);
  static void weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                              const Tensor& w);
};

}  // namespace spool::cpu
