#include "cpu/winograd_tiles.hpp"

#include <algorithm>

namespace spool::cpu::winograd {
namespace {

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

/// A square of packets in memory.
template <class T>
struct Grid {
  [[nodiscard]] T* at(std::int64_t i, std::int64_t j) const {
    return first + (i * row_stride) + (j * column_stride);
  }

  T* first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The transformed square that starts at a row and column of the first plane.
template <class T>
Grid<T> across(const Planes<T>& planes, std::int64_t row, std::int64_t column) {
  return {planes.data + (row * planes.row_stride) + column, input_size * planes.plane_stride,
          planes.plane_stride};
}

/// Stands in for a square that is partly outside its image, or short of channels.
template <class T>
struct Spare {
  [[nodiscard]] Grid<T> grid() {
    return {reinterpret_cast<T*>(packets), input_size * lanes<T>, lanes<T>};
  }

  Packet<T> packets[input_size][input_size];
};

/// Adds `shift` to the results if `Shifts`. Inlined into a loop, it would have the compiler keep
/// all 72 addresses on the stack.
template <template <class> class Transform, bool Shifts = false, class T>
[[gnu::noinline]] void transform_apart(const T* from, std::int64_t from_row,
                                       std::int64_t from_column, T* to, std::int64_t to_row,
                                       std::int64_t to_column, Packet<T> shift) {
  transform_square<T, Transform>(
      [&](int i, int j) { return load(from + (i * from_row) + (j * from_column)); },
      [&](int i, int j, Packet<T> value) {
        store(to + (i * to_row) + (j * to_column), Shifts ? value + shift : value);
      });
}

template <template <class> class Transform, bool Shifts = false, class T>
void transform(Grid<T> from, Grid<T> to, Packet<T> shift = Packet<T>()) {
  transform_apart<Transform, Shifts>(from.first, from.row_stride, from.column_stride, to.first,
                                     to.row_stride, to.column_stride, shift);
}

/// The part of a square of pixels that is inside its image.
struct Overlap {
  template <class T>
  Overlap(const Images<T>& images, std::int64_t top, std::int64_t left, std::int64_t size)
      : first_row(std::max<std::int64_t>(-top, 0)),
        first_column(std::max<std::int64_t>(-left, 0)),
        end_row(std::min(size, images.height - top)),
        end_column(std::min(size, images.width - left)),
        whole(first_row == 0 && first_column == 0 && end_row == size && end_column == size) {}

  /// Calls `visit(i, j, count)`, with a count that is `Full` if it can be.
  template <class T, class Visit>
  void for_each(std::int64_t channels, const Visit& visit) const {
    for_each_packet<T>(channels, [&](std::int64_t /*start*/, auto count) {
      for (std::int64_t i = first_row; i < end_row; ++i) {
        for (std::int64_t j = first_column; j < end_column; ++j) visit(i, j, count);
      }
    });
  }

  std::int64_t first_row, first_column, end_row, end_column;
  bool whole;
};

/// Transforms the square of pixels at each tile's corner minus `padding`. Outside the image are
/// zeros.
template <class T, template <class> class Transform>
void transform_pixels(const Images<T> images, Pair padding, const Tiling tiling, Span tiles,
                      Span channels, Planes<T> to) {
  Cursor at(tiling, tiles.begin);
  Spare<T> spare;
  for (std::int64_t tile = 0; tile < tiles.count; ++tile, at.advance(tiling)) {
    const std::int64_t top = at.y - padding[0];
    const std::int64_t left = at.x - padding[1];
    const Overlap overlap(images, top, left, Transform<T>::from);
    if (!overlap.whole) spare = {};
    for (std::int64_t c = 0; c < channels.count; c += lanes<T>) {
      const std::int64_t count = std::min(lanes<T>, channels.count - c);
      const auto pixel = [&](std::int64_t i, std::int64_t j) {
        return images.pixel(at.image, top + i, left + j) + channels.begin + c;
      };
      if (overlap.whole && count == lanes<T>) {
        transform<Transform>(Grid<T>{pixel(0, 0), images.row_stride, images.pixel_stride},
                             across(to, tile, c));
        continue;
      }
      overlap.for_each<T>(count, [&](std::int64_t i, std::int64_t j, auto n) {
        spare.packets[i][j] = load(pixel(i, j), n);
      });
      transform<Transform>(spare.grid(), across(to, tile, c));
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
                               Span channels, Planes<T> to) {
  transform_pixels<T, InputTransform>(x, padding, tiling, tiles, channels, to);
}

template <class T>
void Tiles<T>::prefetch_tile(const Images<T>& images, const Tiling& tiling, std::int64_t tile,
                             std::int64_t above, std::int64_t rows, Span channels) {
  if (tile >= tiling.count || channels.count <= 0) return;
  constexpr std::int64_t line = 64 / sizeof(T);
  const Cursor at(tiling, tile);
  const std::int64_t corner = (at.image * images.image_stride) + (at.y * images.row_stride) +
                              (at.x * images.pixel_stride) + channels.begin;
  for (std::int64_t i = -above; i < rows - above; ++i) {
    for (std::int64_t c = 0; c < channels.count; c += line) {
      for (int j = 0; j < output_size; ++j)
        prefetch(images.data, corner + (i * images.row_stride) + (j * images.pixel_stride) + c);
    }
  }
}

template <class T>
void Tiles<T>::prefetch_filters(const Filters<T>& filters, Span in, Span out, int part) {
  constexpr int parts_of_tap = planes / 9;
  constexpr std::int64_t line = 64 / sizeof(T);
  if (in.count <= 0 || out.count <= 0) return;
  const int tap = part / parts_of_tap;
  const T* const first = filters.at(in.begin, out.begin, tap / 3, tap % 3);
  const bool by_inputs = filters.out_stride == 1;
  const std::int64_t runs = by_inputs ? in.count : out.count;
  const std::int64_t length = by_inputs ? out.count : in.count;
  const std::int64_t apart = by_inputs ? filters.in_stride : filters.out_stride;
  for (std::int64_t run = part % parts_of_tap; run < runs; run += parts_of_tap) {
    for (std::int64_t i = 0; i < length; i += line) prefetch(first, (run * apart) + i);
  }
}

template <class T>
void Tiles<T>::transform_output_gradient(const Images<T>& y, const Tiling& tiling, Span tiles,
                                         Span channels, Planes<T> to) {
  transform_pixels<T, OutputGradientTransform>(y, {0, 0}, tiling, tiles, channels, to);
}

template <class T>
void Tiles<T>::transform_filters(Filters<T> filters, Span in, Span out, Planes<T> to) {
  if (filters.out_stride == 1 && out.count % lanes<T> == 0) {
    for (std::int64_t c = 0; c < in.count; ++c) {
      for (std::int64_t k = 0; k < out.count; k += lanes<T>) {
        const Grid<T> taps = {filters.at(in.begin + c, out.begin + k, 0, 0), filters.row_stride,
                              filters.column_stride};
        transform<FilterTransform>(taps, across(to, c, k));
      }
    }
    return;
  }
  std::array<Square<T>, 9> taps;
  constexpr std::int64_t tap_stride = sizeof(Square<T>) / sizeof(T);
  for (std::int64_t c = 0; c < in.count; c += lanes<T>) {
    const std::int64_t ins = std::min(lanes<T>, in.count - c);
    for (std::int64_t k = 0; k < out.count; k += lanes<T>) {
      for (int tap = 0; tap < 9; ++tap) {
        load_tap(filters.at(in.begin + c, out.begin + k, tap / 3, tap % 3), filters, ins,
                 std::min(lanes<T>, out.count - k), taps[tap]);
      }
      for (std::int64_t lane = 0; lane < ins; ++lane) {
        T* const first = reinterpret_cast<T*>(taps.data()) + (lane * lanes<T>);
        transform<FilterTransform>(Grid<T>{first, 3 * tap_stride, tap_stride},
                                   across(to, c + lane, k));
      }
    }
  }
}

template <class T>
void Tiles<T>::restore_output(Planes<T> from, const Tiling& tiling, Span tiles, Span channels,
                              const T* bias, Images<T> y) {
  Cursor at(tiling, tiles.begin);
  Spare<T> spare;
  for (std::int64_t tile = 0; tile < tiles.count; ++tile, at.advance(tiling)) {
    const Overlap overlap(y, at.y, at.x, output_size);
    for (std::int64_t c = 0; c < channels.count; c += lanes<T>) {
      const std::int64_t count = std::min(lanes<T>, channels.count - c);
      const Packet<T> shift =
          bias != nullptr ? load(bias + channels.begin + c, count) : Packet<T>{};
      const Grid<T> pixels = {y.pixel(at.image, at.y, at.x) + channels.begin + c, y.row_stride,
                              y.pixel_stride};
      const bool direct = overlap.whole && count == lanes<T>;
      transform<OutputTransform, true>(across(from, tile, c), direct ? pixels : spare.grid(),
                                       shift);
      if (direct) continue;
      overlap.for_each<T>(count, [&](std::int64_t i, std::int64_t j, auto n) {
        store(pixels.at(i, j), spare.packets[i][j], n);
      });
    }
  }
}

template <class T>
void Tiles<T>::restore_filter_gradient(Planes<T> from, Span in, Span out, bool accumulate,
                                       Filters<T> filters) {
  Spare<T> spare;
  for (std::int64_t c = 0; c < in.count; ++c) {
    for_each_packet<T>(out.count, [&](std::int64_t k, auto count) {
      transform<FilterGradientTransform>(across(from, c, k), spare.grid());
      for (int tap = 0; tap < 9; ++tap) {
        T* const to = filters.at(in.begin + c, out.begin + k, tap / 3, tap % 3);

        const Packet<T> value = spare.packets[tap / 3][tap % 3];
        store(to, accumulate ? value + load(to, count) : value, count);
      }
    });
  }
}

template struct Tiles<float>;
template struct Tiles<double>;

}  // namespace spool::cpu::winograd
