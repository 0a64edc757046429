// In the transformed domain a convolution is 36 independent matrix products,
//
//     M[tile, out] = V[tile, in] * U[in, out]        forward, and the input's gradient
//     U[in, out]   = V[tile, in]' * M[tile, out]     the filters' gradient
//
// The transformed data is 2.25 (images) to 4 (filters) times as large as the original, so it is
// made a block at a time and used while it is still in the L2 cache.

#include "cpu/winograd.hpp"

#include <algorithm>

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t tiles_per_block = registers == 32 ? 32 : 24;
constexpr std::int64_t tiles_per_gradient_block = 64;
/// With no more tiles than this, the filters outweigh the images.
constexpr std::int64_t few_tiles = 64;
/// From this many filters on, transforming them again for each few tiles is faster than reading
/// them back from memory.
constexpr std::int64_t many_filters = 256L * 256;
/// The input channels of the filters that are in the transformed domain at once.
constexpr std::int64_t channels_per_chunk = 32;
constexpr std::int64_t channels_per_gradient_chunk = 32;
/// No more filters than this are sure to stay in the cache, with the tiles that they meet.
constexpr std::int64_t cached_filters = 32L * 32;

Span piece(std::int64_t index, std::int64_t size, std::int64_t total) {
  return {index * size, std::min(size, total - (index * size))};
}

/// What all passes know.
template <class T>
struct Problem {
  Problem(const Images<T>& x, const Images<T>& y, Pair padding, Pair dilation)
      : x(x),
        y(y),
        padding(padding),
        tiling(y.count, {y.height, y.width}, dilation),
        width(std::min(most_columns<T>, y.channels)),
        panels(ceil_div(y.channels, width)) {}

  [[nodiscard]] Span panel(std::int64_t index) const { return piece(index, width, y.channels); }

  /// The top two rows that a tile reads were read by the tile above it.
  void plan_input(Agenda& agenda, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(agenda, x, tiling, tiles, channels, (2 * tiling.down.step) - padding[0]);
  }
  void plan_output(Agenda& agenda, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(agenda, y, tiling, tiles, channels, 0);
  }

  const Images<T>& x;
  const Images<T>& y;
  Pair padding;
  Tiling tiling;
  std::int64_t width, panels;  // of output channels
};

/// Few tiles: each chunk of the filters is transformed, used once and forgotten.
template <class T>
void convolve_few(const Problem<T>& p, Span tiles, const Filters<T>& filters, const T* bias) {
  const std::int64_t depth = std::min(channels_per_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, depth);
  const auto inputs = [&](std::int64_t chunk) { return piece(chunk, depth, p.x.channels); };
  const PlaneBuffer<T> all_v(tiles.count, depth, chunks);
  parallel_for(chunks, grain_for(planes * tiles.count * depth),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t chunk = begin; chunk < end; ++chunk)
                   Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, inputs(chunk),
                                             all_v.get(chunk));
               });
  parallel_for(p.panels,
               grain_for(planes * tiles.count * p.x.channels * p.width, products_per_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 const PlaneBuffer<T> u(depth, p.width);
                 const PlaneBuffer<T> m(tiles.count, p.width);
                 Agenda agenda;
                 for (std::int64_t panel = begin; panel < end; ++panel) {
                   for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
                     const bool is_last = chunk + 1 == chunks;
                     const Planes<T> v = all_v.get(chunk);
                     Tiles<T>::transform_filters(filters, inputs(chunk), p.panel(panel), u.get());
                     agenda.clear();
                     Tiles<T>::plan_filters(agenda, filters, inputs(is_last ? 0 : chunk + 1),
                                            p.panel(is_last ? panel + 1 : panel));
                     if (is_last) p.plan_output(agenda, tiles, p.panel(panel));
                     multiply<T>({.a = v,
                                  .b = u.get(),
                                  .c = m.get(),
                                  .rows = tiles.count,
                                  .depth = inputs(chunk).count,
                                  .width = p.panel(panel).count,
                                  .accumulate = chunk > 0,
                                  .streamed = &v},
                                 agenda);
                   }
                   Tiles<T>::restore_output(m.get(), p.tiling, tiles, p.panel(panel), bias, p.y);
                 }
               });
}

/// Many tiles: the filters are transformed once, and the blocks of tiles stream past them.
template <class T>
void convolve_many(const Problem<T>& p, const Filters<T>& filters, const T* bias) {
  const Span in = {0, p.x.channels};
  const PlaneBuffer<T> all_u(in.count, p.width, p.panels);
  parallel_for(p.panels, grain_for(planes * in.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   Tiles<T>::transform_filters(filters, in, p.panel(panel), all_u.get(panel));
               });
  const bool streams = in.count * p.y.channels > cached_filters;
  // Threads divide tiles, not blocks, so that their shares are even.
  const std::int64_t grain = grain_for(planes * in.count * p.y.channels, products_per_thread);
  parallel_for(p.tiling.count, grain, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> v(tiles_per_block, in.count);
    const PlaneBuffer<T> m(tiles_per_block, p.width);
    Agenda agenda;
    for (std::int64_t first = begin; first < end; first += tiles_per_block) {
      const Span tiles = {first, std::min(tiles_per_block, end - first)};
      Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, in, v.get());
      agenda.clear();
      p.plan_output(agenda, tiles, {0, p.y.channels});
      p.plan_input(agenda, {first + tiles.count, tiles.count}, in);
      for (std::int64_t panel = 0; panel < p.panels; ++panel) {
        const Planes<T> u = all_u.get(panel);
        multiply<T>({.a = v.get(),
                     .b = u,
                     .c = m.get(),
                     .rows = tiles.count,
                     .depth = in.count,
                     .width = p.panel(panel).count,
                     .streamed = streams ? &u : nullptr},
                    agenda);
        Tiles<T>::restore_output(m.get(), p.tiling, tiles, p.panel(panel), bias, p.y);
      }
    }
  });
}

/// Adds one block's part of the filters' gradient, or with `accumulate` false, sets it. A chunk of
/// the input stays in the cache while the panels of the output's gradient stream past it.
template <class T>
void add_block_gradient(const Problem<T>& p, Span tiles, const PlaneBuffer<T>& all_m,
                        bool accumulate, const Filters<T>& gradient) {
  parallel_for(p.panels, grain_for(planes * tiles.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   Tiles<T>::transform_output_gradient(p.y, p.tiling, tiles, p.panel(panel),
                                                       all_m.get(panel));
               });
  const std::int64_t rows = std::min(channels_per_gradient_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, rows);
  const bool streams = p.x.channels * p.y.channels > cached_filters;
  parallel_for(chunks, grain_for(planes * tiles.count * rows * p.y.channels, products_per_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 const PlaneBuffer<T> v(tiles.count, rows);
                 const PlaneBuffer<T> u(rows, p.width);
                 Agenda agenda;
                 for (std::int64_t chunk = begin; chunk < end; ++chunk) {
                   const Span in = piece(chunk, rows, p.x.channels);
                   Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, in, v.get());
                   for (std::int64_t panel = 0; panel < p.panels; ++panel) {
                     const Planes<T> m = all_m.get(panel);
                     const bool is_last = chunk + 1 == chunks;
                     const Span following = {tiles.begin + tiles.count, tiles.count};
                     agenda.clear();
                     if (streams) Tiles<T>::plan_filters(agenda, gradient, in, p.panel(panel));
                     if (is_last) p.plan_output(agenda, following, p.panel(panel));
                     if (panel + 1 == p.panels)
                       p.plan_input(agenda, is_last ? following : tiles,
                                    piece(is_last ? 0 : chunk + 1, rows, p.x.channels));
                     multiply<T>({.a = v.get(),
                                  .b = m,
                                  .c = u.get(),
                                  .rows = in.count,
                                  .depth = tiles.count,
                                  .width = p.panel(panel).count,
                                  .transposes_a = true,
                                  .streamed = streams ? &m : nullptr},
                                 agenda);
                     Tiles<T>::restore_filter_gradient(u.get(), in, p.panel(panel), accumulate,
                                                       gradient);
                   }
                 }
               });
}

}  // namespace

template <class T>
void convolve(const Images<T>& x, const Filters<T>& filters, const T* bias, Pair padding,
              Pair dilation, const Images<T>& y) {
  const Problem<T> p(x, y, padding, dilation);
  const std::int64_t count = p.tiling.count;
  if (count > few_tiles && x.channels * y.channels < many_filters)
    return convolve_many(p, filters, bias);
  const std::int64_t blocks = ceil_div(count, few_tiles);
  for (std::int64_t block = 0; block < blocks; ++block)
    convolve_few(p, piece(block, ceil_div(count, blocks), count), filters, bias);
}

template <class T>
void filter_gradient(const Images<T>& x, const Images<T>& y, Pair padding, Pair dilation,
                     T* gradient) {
  const Problem<T> p(x, y, padding, dilation);
  const std::int64_t block = std::min(tiles_per_gradient_block, p.tiling.count);
  const std::int64_t tap = x.channels * y.channels;
  const std::int64_t size = 9 * tap;
  // Each worker sums its blocks into a gradient of its own, unless the chunks give threads enough
  // to do.
  const std::int64_t threads = available_threads();
  const std::int64_t workers = x.channels >= 5 * threads * channels_per_gradient_chunk
                                   ? 1
                                   : std::min(threads, ceil_div(p.tiling.count, block));
  const Scratch<T> partial((workers - 1) * size);
  parallel_for(workers, 1, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> m(block, p.width, p.panels);
    for (std::int64_t worker = begin; worker < end; ++worker) {
      const Filters<T> own = {worker == 0 ? gradient : &partial[(worker - 1) * size], y.channels, 1,
                              3 * tap, tap};
      const std::int64_t first = part_begin(p.tiling.count, workers, worker);
      const std::int64_t last = part_begin(p.tiling.count, workers, worker + 1);
      for (std::int64_t at = first; at < last; at += block) {
        add_block_gradient(p, {at, std::min(block, last - at)}, m, at != first, own);
      }
    }
  });
  parallel_for(workers > 1 ? size : 0, grain_for(workers),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t worker = 1; worker < workers; ++worker) {
                   const T* part = &partial[(worker - 1) * size];
                   for (std::int64_t i = begin; i < end; ++i) gradient[i] += part[i];
                 }
               });
}

template void convolve(const Images<float>&, const Filters<float>&, const float*, Pair, Pair,
                       const Images<float>&);
template void convolve(const Images<double>&, const Filters<double>&, const double*, Pair, Pair,
                       const Images<double>&);
template void filter_gradient(const Images<float>&, const Images<float>&, Pair, Pair, float*);
template void filter_gradient(const Images<double>&, const Images<double>&, Pair, Pair, double*);

}  // namespace spool::cpu::winograd
