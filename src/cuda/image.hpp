#pragma once

// Images and sliding windows, for kernels in which a thread takes a pack of one pixel's channels.

#include <cstdint>

#include "cuda/array.hpp"

namespace spool::cuda {

/// Some neighbouring channels of one pixel.
struct Spot {
  std::int64_t image, y, x, channel;
  int count;

  [[nodiscard]] __device__ Spot moved_to(std::int64_t row, std::int64_t column) const {
    return {image, row, column, channel, count};
  }
};

/// A batch of images [N, C, H, W] with any strides.
struct Images {
  Images() = default;
  explicit Images(const Tensor& t)
      : array(t),
        channels(t.shape()[1]),
        height(t.shape()[2]),
        width(t.shape()[3]),
        packs(t.shape()[0] * height * width * ceil_div(channels, pack_size)),
        strides{t.strides()[0], t.strides()[1], t.strides()[2], t.strides()[3]} {}

  /// Pack number `pack`, in channels-last order.
  [[nodiscard]] __device__ Spot spot(std::int64_t pack) const {
    const std::int64_t per_pixel = ceil_div(channels, pack_size);
    const std::int64_t pixel = pack / per_pixel;
    const std::int64_t row = pixel / width;
    const std::int64_t image = row / height;
    const std::int64_t channel = (pack - (pixel * per_pixel)) * pack_size;
    return {image, row - (image * height), pixel - (row * width), channel,
            lanes_from(channel, channels)};
  }

  [[nodiscard]] __device__ bool contains(std::int64_t y, std::int64_t x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }

  [[nodiscard]] __device__ std::int64_t offset(const Spot& s) const {
    return (s.image * strides[0]) + (s.channel * strides[1]) + (s.y * strides[2]) +
           (s.x * strides[3]);
  }
  template <class T>
  [[nodiscard]] __device__ Pack<T> load(const Spot& s) const {
    return array.load<T>(offset(s), s.count, strides[1]);
  }
  template <class T>
  __device__ void store(const Spot& s, const Pack<T>& values) const {
    array.store(offset(s), values, s.count, strides[1]);
  }

  Array array;
  std::int64_t channels = 0, height = 0, width = 0, packs = 0;
  std::int64_t strides[4] = {};
};

/// How a window slides along one axis, from an image x to an image y.
struct Slide {
  Slide(const Window& window, int axis)
      : taps(window.kernel[axis]),
        stride(window.stride[axis]),
        padding(window.padding[axis]),
        dilation(window.dilation[axis]) {}

  /// The position in x that a tap of window `out` reads. It may be in the padding.
  [[nodiscard]] __device__ std::int64_t source(std::int64_t out, std::int64_t tap) const {
    return (out * stride) - padding + (tap * dilation);
  }

  /// Calls `visit(out, tap)` for each of `windows` windows that reads position `in`.
  template <class Visit>
  __device__ void for_each_reader(std::int64_t in, std::int64_t windows, const Visit& visit) const {
    const std::int64_t reach = in + padding - ((taps - 1) * dilation);
    for (std::int64_t out = reach > 0 ? ceil_div(reach, stride) : 0;
         out < windows && out * stride <= in + padding; ++out) {
      const std::int64_t distance = in + padding - (out * stride);
      if (distance % dilation == 0) visit(out, distance / dilation);
    }
  }

  std::int64_t taps, stride, padding, dilation;
};

/// A window along both axes. Its taps are numbered row by row.
struct Slides {
  explicit Slides(const Window& window) : down(window, 0), across(window, 1) {}

  /// Calls `visit(spot of y, tap)` for each window that reads a spot of x.
  template <class Visit>
  __device__ void for_each_reader(const Spot& in, const Images& y, const Visit& visit) const {
    down.for_each_reader(in.y, y.height, [&](std::int64_t row, std::int64_t i) {
      across.for_each_reader(in.x, y.width, [&](std::int64_t column, std::int64_t j) {
        visit(in.moved_to(row, column), (i * across.taps) + j);
      });
    });
  }

  /// The spot of x that a tap of the window `out` reads.
  [[nodiscard]] __device__ Spot source(const Spot& out, std::int64_t tap) const {
    const std::int64_t i = tap / across.taps;
    return out.moved_to(down.source(out.y, i), across.source(out.x, tap - (i * across.taps)));
  }

  [[nodiscard]] SPOOL_SHARED std::int64_t taps() const { return down.taps * across.taps; }

  Slide down;
  Slide across;
};

}  // namespace spool::cuda
