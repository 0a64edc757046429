#pragma once

#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// A batch of volumes [N, C, D, H, W] in which each voxel's channels are contiguous.
template <class T>
struct Volumes {
  explicit Volumes(const Tensor& t)
      : first(view_of(t, without(with_size(t.shape(), 0, t.shape()[2]), 2),
                      without(with_size(t.strides(), 0, t.strides()[2]), 2))),
        count(t.shape()[0]),
        stride(t.strides()[0]) {}

  /// The slices of one of them.
  [[nodiscard]] Images<T> operator[](std::int64_t sample) const {
    Images<T> slices = first;
    slices.data += sample * stride;
    return slices;
  }

  Images<T> first;
  std::int64_t count;
  std::int64_t stride;
};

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
  [[nodiscard]] static bool convolve(const Convolution& conv, const Volumes<T>& x,
                                     const DeepFilters<T>& filters, const T* bias,
                                     const Volumes<T>& y);
  /// Writes `dx` from `filters` and `bias`, and `gradient`, which has no gaps and its outputs
  /// innermost, from `x`. Either is left out if it is null.
  [[nodiscard]] static bool go_back(const Convolution& conv, const Volumes<T>& x,
                                    const DeepFilters<T>& filters, const Volumes<T>& y,
                                    const T* bias, const Volumes<T>* dx,
                                    const DeepFilters<T>* gradient);
};

}  // namespace spool::cpu::winograd
