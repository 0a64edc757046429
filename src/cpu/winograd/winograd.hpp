#pragma once

#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// The passes of a 3x3 convolution with stride 1, from x to y. A `bias` may be null, and the
/// filters' `gradient` is written as [3, 3, in, out]. Each returns whether it may have read a
/// value that is beyond `largest_ordinary` or not finite, and so may have spread it.
template <class T>
struct Passes {
  /// From the second call with a `weight`, whose filters they are, it keeps them transformed.
  [[nodiscard]] static bool convolve(const JoinedImages<T>& x, const Filters<T>& filters,
                                     const T* bias, Pair padding, Pair dilation,
                                     const JoinedImages<T>& y, const Tensor& weight = {},
                                     PixelReader* reader = nullptr);
  [[nodiscard]] static bool input_gradient(const JoinedImages<T>& y, const Filters<T>& filters,
                                           const T* bias, Pair padding, Pair dilation,
                                           const JoinedImages<T>& x);
  [[nodiscard]] static bool filter_gradient(const JoinedImages<T>& x, const JoinedImages<T>& y,
                                            Pair padding, Pair dilation, T* gradient);
  /// The last two at once, which saves a transform.
  [[nodiscard]] static bool both_gradients(const JoinedImages<T>& x, const Filters<T>& filters,
                                           const JoinedImages<T>& y, Pair padding, Pair dilation,
                                           const JoinedImages<T>& dx, T* gradient);
};

}  // namespace spool::cpu::winograd
