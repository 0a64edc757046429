#include "cpu/winograd_tiles.hpp"

#include <algorithm>

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t rows_ahead = 8;

/// Starts to load `from[ahead]`, which need not exist.
template <class T>
void prefetch(const T* from, std::int64_t ahead) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(from) + (ahead * sizeof(T));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Steps through tiles without dividing.
struct Cursor {
  Cursor(const Tiling& tiling, std::int64_t tile)
      : image(tile / tiling.columns / tiling.rows),
        y(tile / tiling.columns % tiling.rows * output_size),
        x(tile % tiling.columns * output_size) {}

  void advance(const Tiling& tiling) {
    x = x + output_size < tiling.columns * output_size ? x + output_size : 0;
    if (x == 0) y = y + output_size < tiling.rows * output_size ? y + output_size : 0;
    if (x == 0 && y == 0) ++image;
  }

  std::int64_t image, y, x;
};

/// Reads or writes position (i, j) of the transformed square that starts at `first`.
template <class T>
struct Across {
  T* first;
  std::int64_t plane_stride;

  Packet<T> operator()(int i, int j) const {
    return load(first + (((i * input_size) + j) * plane_stride));
  }
  void operator()(int i, int j, Packet<T> value) const {
    store(first + (((i * input_size) + j) * plane_stride), value);
  }
};

/// Transforms the square of pixels at each tile's corner minus `padding`. Outside the image are
/// zeros.
template <class T, template <class> class Transform>
void transform_pixels(const Images<T> images, Pair padding, const Tiling tiling, Span tiles,
                      Span channels, Planes<T> to) {
  constexpr int last = Transform<T>::from - 1;
  Cursor at(tiling, tiles.begin);
  for (std::int64_t tile = 0; tile < tiles.count; ++tile, at.advance(tiling)) {
    const std::int64_t top = at.y - padding[0];
    const std::int64_t left = at.x - padding[1];
    const bool inside = images.contains(top, left) && images.contains(top + last, left + last);
    for (std::int64_t c = 0; c < channels.count; c += lanes<T>) {
      const std::int64_t count = std::min(lanes<T>, channels.count - c);
      const Across<T> write = {to.data + (tile * to.row_stride) + c, to.plane_stride};
      if (inside && count == lanes<T>) {
        const T* corner = images.pixel(at.image, top, left) + channels.begin + c;
        transform_square<T, Transform>(
            [&](int i, int j) {
              const T* pixel = corner + (i * images.row_stride) + (j * images.pixel_stride);
              return load(pixel);
            },
            write);
        continue;
      }
      transform_square<T, Transform>(
          [&](int i, int j) {
            if (!images.contains(top + i, left + j)) return Packet<T>{};
            return load(images.pixel(at.image, top + i, left + j) + channels.begin + c, count);
          },
          write);
    }
  }
}

/// One tap of the filters, for up to a packet of input channels and a packet of output channels:
/// a packet across the outputs for each input.
template <class T>
void load_tap(const T* first, const Filters<T>& filters, std::int64_t ins, std::int64_t outs,
              Square<T>& square) {
  if (filters.in_stride == 1) {
    for (int out = 0; out < lanes<T>; ++out)
      square.packet[out] = out < outs ? load(first + (out * filters.out_stride), ins) : Packet<T>{};
    Eigen::internal::ptranspose(square);
    return;
  }
  for (std::int64_t in = 0; in < ins; ++in) {
    square.packet[in] = Packet<T>{};
    for (std::int64_t out = 0; out < outs; ++out)
      square.packet[in][out] = first[(in * filters.in_stride) + (out * filters.out_stride)];
  }
}

}  // namespace

template <class T>
void Tiles<T>::transform_input(const Images<T>& x, Pair padding, const Tiling& tiling, Span tiles,
                               Planes<T> to) {
  transform_pixels<T, InputTransform>(x, padding, tiling, tiles, {0, x.channels}, to);
}

template <class T>
void Tiles<T>::transform_output_gradient(const Images<T>& y, const Tiling& tiling, Span tiles,
                                         Span channels, Planes<T> to) {
  transform_pixels<T, OutputGradientTransform>(y, {0, 0}, tiling, tiles, channels, to);
}

template <class T>
void Tiles<T>::transform_filters(Filters<T> filters, Span in, Span out, Planes<T> to) {
  const auto write = [&](std::int64_t c, std::int64_t k) {
    return Across<T>{to.data + (c * to.row_stride) + k, to.plane_stride};
  };
  if (filters.out_stride == 1) {
    for (std::int64_t c = 0; c < in.count; ++c) {
      for_each_packet<T>(out.count, [&](std::int64_t k, auto count) {
        // A panel's filters are short runs far apart, which the processor would not foresee.
        for (int tap = 0; tap < 9; ++tap)
          prefetch(filters.at(in.begin + c, out.begin + k, tap / 3, tap % 3),
                   rows_ahead * filters.in_stride);
        transform_square<T, FilterTransform>(
            [&](int i, int j) {
              return load(filters.at(in.begin + c, out.begin + k, i, j), count);
            },
            write(c, k));
      });
    }
    return;
  }
  std::array<Square<T>, 9> taps;
  for (std::int64_t c = 0; c < in.count; c += lanes<T>) {
    const std::int64_t ins = std::min(lanes<T>, in.count - c);
    for (std::int64_t k = 0; k < out.count; k += lanes<T>) {
      for (int tap = 0; tap < 9; ++tap) {
        load_tap(filters.at(in.begin + c, out.begin + k, tap / 3, tap % 3), filters, ins,
                 std::min(lanes<T>, out.count - k), taps[tap]);
      }
      for (std::int64_t lane = 0; lane < ins; ++lane) {
        transform_square<T, FilterTransform>(
            [&](int i, int j) { return taps[(i * 3) + j].packet[lane]; }, write(c + lane, k));
      }
    }
  }
}

template <class T>
void Tiles<T>::restore_output(Planes<T> from, const Tiling& tiling, Span tiles, Span channels,
                              const T* bias, Images<T> y) {
  Cursor at(tiling, tiles.begin);
  for (std::int64_t tile = 0; tile < tiles.count; ++tile, at.advance(tiling)) {
    const bool inside = y.contains(at.y + output_size - 1, at.x + output_size - 1);
    for (std::int64_t c = 0; c < channels.count; c += lanes<T>) {
      const std::int64_t count = std::min(lanes<T>, channels.count - c);
      const Across<T> read = {from.data + (tile * from.row_stride) + c, from.plane_stride};
      const Packet<T> shift =
          bias != nullptr ? load(bias + channels.begin + c, count) : Packet<T>{};
      T* const corner = y.pixel(at.image, at.y, at.x) + channels.begin + c;
      const auto place = [&](int i, int j) {
        return corner + (i * y.row_stride) + (j * y.pixel_stride);
      };
      if (inside && count == lanes<T>) {
        transform_square<T, OutputTransform>(
            read, [&](int i, int j, Packet<T> value) { store(place(i, j), value + shift); });
        continue;
      }
      transform_square<T, OutputTransform>(read, [&](int i, int j, Packet<T> value) {
        if (y.contains(at.y + i, at.x + j)) store(place(i, j), value + shift, count);
      });
    }
  }
}

template <class T>
void Tiles<T>::restore_filter_gradient(Planes<T> from, Span in, Span out, bool accumulate,
                                       Filters<T> filters) {
  for (std::int64_t c = 0; c < in.count; ++c) {
    for_each_packet<T>(out.count, [&](std::int64_t k, auto count) {
      const Across<T> read = {from.data + (c * from.row_stride) + k, from.plane_stride};
      transform_square<T, FilterGradientTransform>(read, [&](int i, int j, Packet<T> value) {
        T* const to = filters.at(in.begin + c, out.begin + k, i, j);
        store(to, accumulate ? value + load(to, count) : value, count);
      });
    });
  }
}

template struct Tiles<float>;
template struct Tiles<double>;

}  // namespace spool::cpu::winograd
