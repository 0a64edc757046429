#pragma once

// Moves tiles of images, and filters, into and out of Winograd's transformed domain.

#include <cstdint>

#include "cpu/image.hpp"
#include "cpu/memory.hpp"
#include "cpu/parallel.hpp"
#include "cpu/winograd_transforms.hpp"

namespace spool::cpu::winograd {

/// A range of tiles or of channels.
struct Span {
  std::int64_t begin;
  std::int64_t count;
};

/// The 4x4 tiles that cover a batch of output images, numbered row by row.
struct Tiling {
  template <class T>
  explicit Tiling(const Images<T>& y)
      : rows(ceil_div(y.height, output_size)),
        columns(ceil_div(y.width, output_size)),
        count(y.count * rows * columns) {}

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t count;
};

/// 36 matrices, one for each position of a transformed tile. Rows are padded to whole packets.
template <class T>
struct Planes {
  T* data;
  std::int64_t row_stride;
  std::int64_t plane_stride;

  [[nodiscard]] T* plane(std::int64_t index) const { return data + (index * plane_stride); }
  [[nodiscard]] Planes from_row(std::int64_t row) const {
    return {data + (row * row_stride), row_stride, plane_stride};
  }
};

/// A 3x3 filter bank with any strides, negative ones included.
template <class T>
struct Filters {
  T* data;
  std::int64_t in_stride;
  std::int64_t out_stride;
  std::int64_t row_stride;
  std::int64_t column_stride;

  [[nodiscard]] T* at(std::int64_t in, std::int64_t out, int row, int column) const {
    return data + (in * in_stride) + (out * out_stride) + (row * row_stride) +
           (column * column_stride);
  }
};

/// The conversions for one number type. In `Planes`, a row is a tile or an input channel, counted
/// from the start of its span.
template <class T>
struct Tiles {
  static void transform_input(const Images<T>& x, Pair padding, const Tiling& tiling, Span tiles,
                              Span channels, Planes<T> to);
  static void transform_output_gradient(const Images<T>& y, const Tiling& tiling, Span tiles,
                                        Span channels, Planes<T> to);
  static void transform_filters(Filters<T> filters, Span in, Span out, Planes<T> to);

  /// Starts to load a tile's columns of `rows` rows, the first of them `above` rows over it.
  static void prefetch_tile(const Images<T>& images, const Tiling& tiling, std::int64_t tile,
                            std::int64_t above, std::int64_t rows, Span channels);

  /// Starts to load one of 36 parts of some filters. They are short runs far apart, which the
  /// processor
  /// would not foresee.
  static void prefetch_filters(const Filters<T>& filters, Span in, Span out, int part);

  static void restore_output(Planes<T> from, const Tiling& tiling, Span tiles, Span channels,
                             const T* bias, Images<T> y);
  /// The output channels of `filters` must be contiguous.
  static void restore_filter_gradient(Planes<T> from, Span in, Span out, bool accumulate,
                                      Filters<T> filters);
};

}  // namespace spool::cpu::winograd
