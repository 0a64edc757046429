#pragma once

// Where Winograd's method pays, and where its result can be kept. Its transforms mix all the pixels
// of a tile, and so spread a NaN, or the rounding error of a huge value.

#include <algorithm>
#include <limits>

#include "cpu/products/mending.hpp"
#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu {

/// `summed` is the number of channels that the pass adds up; with few, the transforms cost more
/// than they save. So do tiles that are mostly outside the image `tiled`.
inline bool suits_winograd(const Convolution& conv, std::int64_t summed, const Shape& tiled) {
  if (conv.kernel != Pair{3, 3} || conv.stride != Pair{1, 1} || conv.groups != 1 || summed < 8)
    return false;
  const Pair size = {tiled[-2], tiled[-1]};
  return size[0] * size[1] > 6 * winograd::Tiling(1, size, conv.dilation).count;
}

/// Whether some pixels are beyond what is ordinary, and are that much larger than others too. The
/// size of a pixel is that of its largest channel.
template <class T>
bool has_outliers(const Images<T>& images) {
  T least = std::numeric_limits<T>::infinity();
  T most = 0;
  for (std::int64_t row = 0; row < images.count * images.height; ++row) {
    for (std::int64_t column = 0; column < images.width; ++column) {
      const T* const pixel = images.pixel(row / images.height, row % images.height, column);
      Packet<T> sizes{};
      for_each_packet<T>(images.channels, [&](std::int64_t c, auto count) {
        sizes = Eigen::internal::pmax(sizes, Eigen::internal::pabs(load(pixel + c, count)));
      });
      const T size = Eigen::internal::predux_max(sizes);
      least = std::min(least, size);
      most = std::max(most, size);
    }
  }
  return most > winograd::largest_ordinary * std::max<T>(least, 1);
}

/// Whether to keep what a pass of Winograd's, which has raised an alarm, made `out` from `images`.
template <class T>
bool is_sound(const Tensor& out, std::initializer_list<Tensor> images) {
  return is_finite(out) && std::ranges::none_of(images, [](const Tensor& t) {
           return has_outliers(Images<T>(as_slices(t, dtype_of<T>)));
         });
}

/// `produce_stored` for a `pass(T(), out)` that returns whether its result can be kept.
bool try_winograd(const Tensor& out, const auto& pass) {
  bool is_done = false;
  produce_stored(out, [&]<class S>(S, const Tensor& own) { is_done = pass(Wide<S>(), own); });
  return is_done;
}

}  // namespace spool::cpu
