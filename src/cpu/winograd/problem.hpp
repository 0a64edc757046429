// In the transformed domain a convolution is 36 independent matrix products,
//
//     M[tile, out] = V[tile, in] * U[in, out]        forward, and the input's gradient
//     U[in, out]   = V[tile, in]' * M[tile, out]     the filters' gradient
//
// The transformed data is 2.25 (images) to 4 (filters) times as large as the original, so it is
// made a block at a time and used while it is still in the L2 cache.

#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// With no more tiles than this, the filters outweigh the images.
constexpr std::int64_t few_tiles = 64;
/// From this many filters on, transforming them again for each few tiles is faster than reading
/// them back from memory.
constexpr std::int64_t many_filters = 256L * 256;
/// No more filters than this are sure to stay in the cache, with the tiles that they meet.
constexpr std::int64_t cached_filters = 3L * 16 * 32;

inline Span piece(std::int64_t index, std::int64_t size, std::int64_t total) {
  return {index * size, std::min(size, total - (index * size))};
}

/// What all passes know of a convolution from x to y.
template <class T>
struct Problem {
  Problem(const Convolution& conv, const JoinedImages<T>& x, const JoinedImages<T>& y,
          std::int64_t widest = most_columns<T>)
      : conv(conv),
        x(x),
        y(y),
        tiling(y.samples * y.depth, {y.height, y.width}, conv.dilation),
        width(std::min(widest, y.channels)),
        panels(ceil_div(y.channels, width)) {}

  [[nodiscard]] Span panel(std::int64_t index) const { return piece(index, width, y.channels); }
  [[nodiscard]] std::int64_t filters() const { return conv.depth.kernel * x.channels * y.channels; }

  /// The top two rows that a tile reads were read by the tile above it.
  void plan_input(PrefetchQueue& prefetch, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(prefetch, x, tiling, tiles, channels,
                          (2 * tiling.down.step) - conv.padding[0]);
  }
  void plan_output(PrefetchQueue& prefetch, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(prefetch, y, tiling, tiles, channels, 0);
  }

  void transform_input(Span tiles, Span channels, Planes<T> to) const {
    note(Tiles<T>::transform_input(x, conv.padding, tiling, tiles, channels, to));
  }
  void note(bool alarm) const {
    if (alarm) is_alarmed = true;
  }

  Convolution conv;
  const JoinedImages<T>& x;
  const JoinedImages<T>& y;
  Tiling tiling;
  std::int64_t width, panels;  // of output channels
  /// Whether a transform may have read, and so spread, a value that is not ordinary.
  mutable std::atomic<bool> is_alarmed = false;
};

/// All the filters in the transformed domain: a set of planes for each chunk of `depth` inputs, of
/// each panel, of each tap.
template <class T>
struct TransformedFilters {
  TransformedFilters(const Problem<T>& p, const Filters<T>& filters, std::int64_t depth)
      : sets(depth, p.width, filters.taps * p.panels * ceil_div(p.x.channels, depth)) {
    const std::int64_t chunks = ceil_div(p.x.channels, depth);
    const std::int64_t slabs = ceil_div(depth, slab_width);
    parallel_for(filters.taps * p.panels * chunks * slabs, grain_for(planes * slab_width * p.width),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i) {
                     const std::int64_t set = i / slabs;
                     const Span chunk = piece(set % chunks, depth, p.x.channels);
                     const Span rows = piece(i % slabs, slab_width, chunk.count);
                     if (Tiles<T>::transform_filters(filters[set / chunks / p.panels],
                                                     {chunk.begin + rows.begin, rows.count},
                                                     p.panel(set / chunks % p.panels),
                                                     sets.get(set).from_row(rows.begin)))
                       is_alarmed = true;
                   }
                 });
  }

  PlaneBuffer<T> sets;
  std::atomic<bool> is_alarmed = false;
};

}  // namespace spool::cpu::winograd
