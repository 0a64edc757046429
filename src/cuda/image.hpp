#pragma once

// Images and sliding windows, for kernels in which a thread takes a pack of one pixel's channels.

#include <cstdint>
#include <numeric>

#include "cuda/array.hpp"

namespace spool::cuda {

/// One channel of one pixel.
struct Spot {
  std::int64_t image, y, x, channel;
};

/// A batch of images [N, C, H, W] with any strides.
struct Images {
  Images() = default;
  explicit Images(const Tensor& t)
      : array(t),
        count(t.numel()),
        channels(t.shape()[1]),
        height(t.shape()[2]),
        width(t.shape()[3]),
        strides{t.strides()[0], t.strides()[1], t.strides()[2], t.strides()[3]} {}

  /// Element number `i`, in channels-last order.
  [[nodiscard]] __device__ Spot spot(std::int64_t i) const {
    const std::int64_t pixel = i / channels;
    const std::int64_t row = pixel / width;
    return {row / height, row % height, pixel % width, i % channels};
  }

  [[nodiscard]] __device__ bool contains(const Spot& s) const {
    return s.y >= 0 && s.y < height && s.x >= 0 && s.x < width;
  }

  [[nodiscard]] __device__ std::int64_t offset(const Spot& s) const {
    return (s.image * strides[0]) + (s.channel * strides[1]) + (s.y * strides[2]) +
           (s.x * strides[3]);
  }

  /// What the length and the starts of the pixels' runs of channels are all multiples of.
  [[nodiscard]] std::int64_t run() const {
    const std::int64_t step = std::gcd(strides[0], std::gcd(strides[2], strides[3]));
    return strides[1] == 1 ? std::gcd(std::int64_t{channels}, step) : 1;
  }

  Array array;
  std::int64_t count = 0;
  Divisor channels, height, width;
  std::int64_t strides[4] = {};
};

/// How a window slides along one axis, from x to y.
struct Slide {
  Slide() = default;
  explicit Slide(const Axis& axis)
      : taps(axis.kernel), stride(axis.stride), dilation(axis.dilation), padding(axis.padding) {}

  /// The position in x that a tap of window `out` reads. It may be in the padding.
  [[nodiscard]] __device__ std::int64_t source(std::int64_t out, std::int64_t tap) const {
    return (out * stride) - padding + (tap * dilation);
  }

  /// Calls `visit(out, tap)` for each of `windows` windows that reads position `in`.
  template <class Visit>
  __device__ void for_each_reader(std::int64_t in, std::int64_t windows, const Visit& visit) const {
    const std::int64_t reach = in + padding - ((taps - 1) * dilation);
    for (std::int64_t out = reach > 0 ? (reach + stride - 1) / stride : 0;
         out < windows && out * stride <= in + padding; ++out) {
      const std::int64_t distance = in + padding - (out * stride);
      if (distance % dilation == 0) visit(out, distance / dilation);
    }
  }

  Divisor taps, stride, dilation;
  std::int64_t padding = 0;
};

/// A window along both axes. Its taps are numbered row by row.
struct Slides {
  explicit Slides(const Window& window) : down(window.axis(0)), across(window.axis(1)) {}

  /// Calls `visit(spot of y, tap)` for each window that reads a spot of x.
  template <class Visit>
  __device__ void for_each_reader(const Spot& in, const Images& y, const Visit& visit) const {
    down.for_each_reader(in.y, y.height, [&](std::int64_t row, std::int64_t i) {
      across.for_each_reader(in.x, y.width, [&](std::int64_t column, std::int64_t j) {
        visit(Spot{in.image, row, column, in.channel}, (i * across.taps) + j);
      });
    });
  }

  /// The spot of x that a tap of the window `out` reads.
  [[nodiscard]] __device__ Spot source(const Spot& out, std::int64_t tap) const {
    return {out.image, down.source(out.y, tap / across.taps),
            across.source(out.x, tap % across.taps), out.channel};
  }

  [[nodiscard]] SPOOL_SHARED std::int64_t taps() const { return down.taps * across.taps; }

  Slide down;
  Slide across;
};

}  // namespace spool::cuda
