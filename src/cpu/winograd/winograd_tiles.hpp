#pragma once

// Moves tiles of images, and filters, into and out of Winograd's transformed domain.

#include <cstdint>

#include "cpu/windows/conv.hpp"
#include "cpu/winograd/joined_images.hpp"

namespace spool::cpu::winograd {

/// The tiles along one axis of the output. A tile's four pixels are `step` apart, like the taps of
/// a dilated filter, so that many tiles interleave.
struct Tiled {
  Tiled(std::int64_t size, std::int64_t step)
      : size(size),
        step(step),
        count((size / step / output_size * step) +
              std::min(step, size - (size / step / output_size * output_size * step))) {}

  std::int64_t size;
  std::int64_t step;
  std::int64_t count;
};

/// The tiles that cover a batch of output images, numbered row by row.
struct Tiling {
  Tiling(std::int64_t images, Pair size, Pair dilation)
      : down(size[0], dilation[0]),
        across(size[1], dilation[1]),
        count(images * down.count * across.count) {}

  /// Shows a `reader`, if there is one, the rows of pixels that these tiles fill.
  void show(Span tiles, PixelReader* reader) const {
    if (reader == nullptr || down.step > 1) return;
    const auto first_pixel = [&](std::int64_t row) {
      return ((row / down.count * down.size) + (row % down.count * output_size)) * across.size;
    };
    reader->take(first_pixel(ceil_div(tiles.begin, across.count)),
                 first_pixel((tiles.begin + tiles.count) / across.count));
  }

  Tiled down;
  Tiled across;
  std::int64_t count;
};

/// A bank of 3x3 filters for each of `taps` along the depth, with any strides, negative ones
/// included.
template <class T>
struct Filters {
  static Filters of(const Tensor& w) {
    const Shape& s = w.strides();
    return {address<T>(w), s[1], s[0], s[-2], s[-1], s[2], w.dim() == 5 ? w.shape()[2] : 1};
  }

  /// In the first bank.
  [[nodiscard]] T* at(std::int64_t in, std::int64_t out, int row, int column) const {
    return data + (in * in_stride) + (out * out_stride) + (row * row_stride) +
           (column * column_stride);
  }
  /// The banks from this one on.
  Filters operator[](std::int64_t tap) const {
    return {data + (tap * tap_stride),
            in_stride,
            out_stride,
            row_stride,
            column_stride,
            tap_stride,
            taps - tap};
  }
  /// Each filter from its far corner.
  [[nodiscard]] Filters turned() const {
    return {(*this)[taps - 1].at(0, 0, 2, 2),
            in_stride,
            out_stride,
            -row_stride,
            -column_stride,
            -tap_stride,
            taps};
  }
  /// The inputs as outputs, and the outputs as inputs.
  [[nodiscard]] Filters swapped() const {
    return {data, out_stride, in_stride, row_stride, column_stride, tap_stride, taps};
  }

  T* data;
  std::int64_t in_stride, out_stride, row_stride, column_stride, tap_stride, taps;
};

/// Calls `sum(items, filters)` for each worker's share of `count` items, with filters of its own to
/// write, and adds those up in `gradient`, which has `size` numbers and no gaps.
template <class T, class Sum>
void sum_shares(std::int64_t count, std::int64_t workers, std::int64_t size,
                const Filters<T>& gradient, const Sum& sum) {
  const Scratch<T> partial((workers - 1) * size);
  parallel_for(workers, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t worker = begin; worker < end; ++worker) {
      const std::int64_t first = part_begin(count, workers, worker);
      Filters<T> own = gradient;
      if (worker > 0) own.data = &partial[(worker - 1) * size];
      sum(Span{first, part_begin(count, workers, worker + 1) - first}, own);
    }
  });
  parallel_for(workers > 1 ? size : 0, grain_for(workers),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t worker = 1; worker < workers; ++worker) {
                   const T* part = &partial[(worker - 1) * size];
                   for (std::int64_t i = begin; i < end; ++i) gradient.data[i] += part[i];
                 }
               });
}

/// Every output of a tile has the rounding error of the tile's largest pixel, even one that does
/// not read it. That is put up with for pixels up to this size.
constexpr double largest_ordinary = 4096;

/// The conversions for one number type. In `Planes`, a row is a tile or an input channel, counted
/// from the start of its span. The transforms take a quick look at what they read, and return
/// whether it may be beyond `largest_ordinary`, or not finite.
template <class T>
struct Tiles {
  [[nodiscard]] static bool transform_input(const JoinedImages<T>& x, Pair padding,
                                            const Tiling& tiling, Span tiles, Span channels,
                                            Planes<T> to);
  [[nodiscard]] static bool transform_output_gradient(const JoinedImages<T>& y,
                                                      const Tiling& tiling, Span tiles,
                                                      Span channels, Planes<T> to);
  [[nodiscard]] static bool transform_filters(Filters<T> filters, Span in, Span out, Planes<T> to);

  static void restore_output(Planes<T> from, const Tiling& tiling, Span tiles, Span channels,
                             const T* bias, const JoinedImages<T>& y);
  /// The output channels of `filters` must be contiguous.
  static void restore_filter_gradient(Planes<T> from, Span in, Span out, bool accumulate,
                                      Filters<T> filters);

  /// Puts the pixels of some tiles in a prefetch queue, from `lower` rows further down. Tiles past
  /// the end are left out.
  static void plan_pixels(PrefetchQueue& prefetch, const JoinedImages<T>& images,
                          const Tiling& tiling, Span tiles, Span channels, std::int64_t lower);
  static void plan_filters(PrefetchQueue& prefetch, const Filters<T>& filters, Span in, Span out);
};

}  // namespace spool::cpu::winograd
