#pragma once

#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// A bank of 3x3 filters for each of `taps` along the depth.
template <class T>
struct DeepFilters {
  [[nodiscard]] Filters<T> operator[](std::int64_t tap) const {
    Filters<T> own = first;
    own.data += tap * stride;
    return own;
  }
  /// Those of the convolution that goes back.
  [[nodiscard]] DeepFilters reversed() const {
    return {(*this)[taps - 1].turned().swapped(), taps, -stride};
  }

  Filters<T> first;
  std::int64_t taps;
  std::int64_t stride;
};

/// The passes of a convolution from x to y, with a stride of 1 and no dilation along the depth.
/// They return what those of `Passes` do.
template <class T>
struct VolumePasses {
  [[nodiscard]] static bool convolve(const Convolution& conv, const JoinedImages<T>& x,
                                     const DeepFilters<T>& filters, const T* bias,
                                     const JoinedImages<T>& y, PixelReader* reader);
  /// Writes `dx` from `filters` and `bias`, and `gradient`, which has no gaps and its outputs
  /// innermost, from `x`. Either is left out if it is null.
  [[nodiscard]] static bool go_back(const Convolution& conv, const JoinedImages<T>& x,
                                    const DeepFilters<T>& filters, const JoinedImages<T>& y,
                                    const T* bias, const JoinedImages<T>* dx,
                                    const DeepFilters<T>* gradient);
};

}  // namespace spool::cpu::winograd
