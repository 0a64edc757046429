#pragma once

#include <cstdint>

#include "cpu/simd/stored.hpp"
#include "cpu/windows/slide.hpp"

namespace spool::cpu {

/// A batch of images [N, C, H, W] in which each pixel's channels are contiguous.
template <class T>
struct Images {
  explicit Images(const Tensor& t)
      : data(address<T>(t)),
        count(t.shape()[0]),
        channels(t.shape()[1]),
        height(t.shape()[2]),
        width(t.shape()[3]),
        image_stride(t.strides()[0]),
        row_stride(t.strides()[2]),
        pixel_stride(t.strides()[3]) {}

  [[nodiscard]] T* pixel(std::int64_t image, std::int64_t y, std::int64_t x) const {
    return data + (image * image_stride) + (y * row_stride) + (x * pixel_stride);
  }
  T* data;
  std::int64_t count, channels, height, width;
  std::int64_t image_stride, row_stride, pixel_stride;
};

/// `t` as `Images` needs it, in `dtype` or else its arithmetic type. A slice of channels needs no
/// copy.
inline Tensor as_images(const Tensor& t, DType dtype) {
  const bool fits = t.dtype() == dtype && (t.shape()[1] == 1 || t.strides()[1] == 1);
  return fits ? t : packed(t, channels_last(t.shape().size()), dtype);
}
inline Tensor as_images(const Tensor& t) { return as_images(t, arithmetic_type(t.dtype())); }

/// The same, with the slices of a batch of volumes as one batch of images.
inline Tensor as_slices(const Tensor& t, DType dtype) {
  if (t.dim() == 4) return as_images(t, dtype);
  const std::int64_t depth = t.shape()[2];
  const bool is_even = t.shape()[0] == 1 || depth == 1 || t.strides()[0] == depth * t.strides()[2];
  const Tensor own = is_even ? as_images(t, dtype) : packed(t, channels_last(5), dtype);
  return view_of(own, without(with_size(own.shape(), 0, own.shape()[0] * depth), 2),
                 without(with_size(own.strides(), 0, own.strides()[depth == 1 ? 0 : 2]), 2));
}

}  // namespace spool::cpu
