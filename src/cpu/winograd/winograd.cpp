// In the transformed domain a convolution is 36 independent matrix products,
//
//     M[tile, out] = V[tile, in] * U[in, out]        forward, and the input's gradient
//     U[in, out]   = V[tile, in]' * M[tile, out]     the filters' gradient
//
// The transformed data is 2.25 (images) to 4 (filters) times as large as the original, so it is
// made a block at a time and used while it is still in the L2 cache.

#include "cpu/winograd/winograd.hpp"

#include <algorithm>
#include <atomic>

#include "core/derived.hpp"
#include "cpu/winograd/one_strip.hpp"

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t tiles_per_block = registers == 32 ? 32 : 24;
constexpr std::int64_t tiles_per_gradient_block = 64;
/// With no more tiles than this, the filters outweigh the images.
constexpr std::int64_t few_tiles = 64;
/// So many repay a thread for reading all the filters.
constexpr std::int64_t least_tiles_per_thread = 20;
/// From this many filters on, transforming them again for each few tiles is faster than reading
/// them back from memory.
constexpr std::int64_t many_filters = 256L * 256;
/// The input channels of the filters that are in the transformed domain at once.
constexpr std::int64_t channels_per_chunk = 32;
constexpr std::int64_t channels_per_gradient_chunk = 32;
/// No more filters than this are sure to stay in the cache, with the tiles that they meet.
constexpr std::int64_t cached_filters = 32L * 32;
/// With no more than this, their gradient fits there too.
constexpr std::int64_t shared_filters = 64L * 64;

Span piece(std::int64_t index, std::int64_t size, std::int64_t total) {
  return {index * size, std::min(size, total - (index * size))};
}

/// The widest panel, up to `widest`, of which there are enough for each thread to have one, when
/// each has so many `chunks`.
template <class T>
std::int64_t width_for_threads(std::int64_t outs, std::int64_t chunks, std::int64_t widest) {
  while (widest > lanes<T> && chunks * ceil_div(outs, widest) < available_threads()) widest /= 2;
  return widest;
}

/// What all passes know.
template <class T>
struct Problem {
  Problem(const JoinedImages<T>& x, const JoinedImages<T>& y, Pair padding, Pair dilation,
          std::int64_t widest = most_columns<T>)
      : x(x),
        y(y),
        padding(padding),
        tiling(y.samples, {y.height, y.width}, dilation),
        width(std::min(widest, y.channels)),
        panels(ceil_div(y.channels, width)) {}

  [[nodiscard]] Span panel(std::int64_t index) const { return piece(index, width, y.channels); }

  /// The fewest tiles that repay a thread.
  [[nodiscard]] std::int64_t tile_grain() const {
    return grain_for(planes * x.channels * y.channels, products_per_thread);
  }

  /// The top two rows that a tile reads were read by the tile above it.
  void plan_input(PrefetchQueue& prefetch, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(prefetch, x, tiling, tiles, channels,
                          (2 * tiling.down.step) - padding[0]);
  }
  void plan_output(PrefetchQueue& prefetch, Span tiles, Span channels) const {
    Tiles<T>::plan_pixels(prefetch, y, tiling, tiles, channels, 0);
  }

  void transform_input(Span tiles, Span channels, Planes<T> to) const {
    note(Tiles<T>::transform_input(x, padding, tiling, tiles, channels, to));
  }
  void note(bool alarm) const {
    if (alarm) is_alarmed = true;
  }

  const JoinedImages<T>& x;
  const JoinedImages<T>& y;
  Pair padding;
  Tiling tiling;
  std::int64_t width, panels;  // of output channels
  mutable std::atomic<bool> is_alarmed = false;
};

/// All the filters in the transformed domain, a set of planes for each chunk of each panel.
template <class T>
struct TransformedFilters {
  TransformedFilters(const Problem<T>& p, const Filters<T>& filters, std::int64_t depth)
      : panels(depth, p.width, p.panels * ceil_div(p.x.channels, depth)) {
    const std::int64_t chunks = ceil_div(p.x.channels, depth);
    const std::int64_t slabs = ceil_div(depth, slab_width);
    parallel_for(
        p.panels * chunks * slabs, grain_for(planes * slab_width * p.width),
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t set = i / slabs;
            const Span chunk = piece(set % chunks, depth, p.x.channels);
            const Span rows = piece(i % slabs, slab_width, chunk.count);
            const Planes<T> to = panels.get(set).from_row(rows.begin);
            if (Tiles<T>::transform_filters(filters, {chunk.begin + rows.begin, rows.count},
                                            p.panel(set / chunks), to))
              is_alarmed = true;
          }
        });
  }

  /// Gives some tiles of the output, from those of the input in `v`.
  void apply(const Problem<T>& p, Span tiles, Planes<T> v, Planes<T> m, const T* bias,
             PrefetchQueue& prefetch) const {
    const bool streams = p.x.channels * p.y.channels > cached_filters;
    for (std::int64_t panel = 0; panel < p.panels; ++panel) {
      const Planes<T> u = panels.get(panel);
      multiply<T>({.a = v,
                   .b = u,
                   .c = m,
                   .rows = tiles.count,
                   .depth = p.x.channels,
                   .width = p.panel(panel).count,
                   .streamed = streams ? &u : nullptr},
                  prefetch);
      Tiles<T>::restore_output(m, p.tiling, tiles, p.panel(panel), bias, p.y);
    }
  }

  PlaneBuffer<T> panels;
  std::atomic<bool> is_alarmed = false;
};

/// Few tiles: unless they are `kept`, each chunk of the filters is transformed, used once and
/// forgotten.
template <class T>
void convolve_few(const Problem<T>& p, Span tiles, const Filters<T>& filters,
                  const TransformedFilters<T>* kept, const T* bias) {
  const std::int64_t depth = std::min(channels_per_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, depth);
  const auto inputs = [&](std::int64_t chunk) { return piece(chunk, depth, p.x.channels); };
  const PlaneBuffer<T> all_v(tiles.count, depth, chunks);
  parallel_for(chunks * tiles.count, grain_for(planes * depth),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t count = 0; begin < end; begin += count) {
                   const std::int64_t chunk = begin / tiles.count;
                   const std::int64_t row = begin % tiles.count;
                   count = std::min(tiles.count - row, end - begin);
                   p.transform_input({tiles.begin + row, count}, inputs(chunk),
                                     all_v.get(chunk).from_row(row));
                 }
               });
  parallel_for(
      p.panels, grain_for(planes * tiles.count * p.x.channels * p.width, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> passing(depth, p.width);
        const PlaneBuffer<T> m(tiles.count, p.width);
        PrefetchQueue prefetch;
        for (std::int64_t panel = begin; panel < end; ++panel) {
          for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
            const bool is_last = chunk + 1 == chunks;
            const Planes<T> v = all_v.get(chunk);
            const Planes<T> u =
                kept != nullptr ? kept->panels.get((panel * chunks) + chunk) : passing.get();
            prefetch.clear();
            if (kept == nullptr) {
              p.note(Tiles<T>::transform_filters(filters, inputs(chunk), p.panel(panel), u));
              Tiles<T>::plan_filters(prefetch, filters, inputs((chunk + 1) % chunks),
                                     p.panel(panel + ((chunk + 1) / chunks)));
            }
            if (is_last) p.plan_output(prefetch, tiles, p.panel(panel));
            multiply<T>({.a = v,
                         .b = u,
                         .c = m.get(),
                         .rows = tiles.count,
                         .depth = inputs(chunk).count,
                         .width = p.panel(panel).count,
                         .accumulate = chunk > 0,
                         .streamed = kept != nullptr ? &u : &v},
                        prefetch);
          }
          Tiles<T>::restore_output(m.get(), p.tiling, tiles, p.panel(panel), bias, p.y);
        }
      });
}

/// Many tiles: the filters are transformed once, and the blocks of tiles stream past them.
template <class T>
void convolve_many(const Problem<T>& p, const TransformedFilters<T>& u, const T* bias,
                   PixelReader* reader) {
  p.note(u.is_alarmed);
  // Threads divide tiles, not blocks, so that their shares are even.
  parallel_for(p.tiling.count, p.tile_grain(), [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> v(tiles_per_block, p.x.channels);
    const PlaneBuffer<T> m(tiles_per_block, p.width);
    PrefetchQueue prefetch;
    for (std::int64_t first = begin; first < end; first += tiles_per_block) {
      const Span tiles = {first, std::min(tiles_per_block, end - first)};
      p.transform_input(tiles, {0, p.x.channels}, v.get());
      prefetch.clear();
      p.plan_output(prefetch, tiles, {0, p.y.channels});
      p.plan_input(prefetch, {first + tiles.count, tiles.count}, {0, p.x.channels});
      u.apply(p, tiles, v.get(), m.get(), bias, prefetch);
      p.tiling.show({begin, first + tiles.count - begin}, reader);
    }
  });
}

/// Filters [3, 3, in, out] with no gaps.
template <class T>
Filters<T> dense_filters(T* data, std::int64_t ins, std::int64_t outs) {
  return {data, outs, 1, 3 * ins * outs, ins * outs};
}

/// One worker's part of `both_gradients`. Here `p` goes from the output's gradient to the input's.
template <class T>
void share_of_both(const Problem<T>& p, const TransformedFilters<T>& u, const JoinedImages<T>& x,
                   Span share, const Filters<T>& gradient) {
  const Span ins = {0, x.channels};
  const std::int64_t outs = p.x.channels;
  const PlaneBuffer<T> v(tiles_per_block, outs);
  const PlaneBuffer<T> m(tiles_per_block, ins.count);
  const PlaneBuffer<T> sums(ins.count, outs);
  PrefetchQueue prefetch;
  const std::int64_t end = share.begin + share.count;
  for (std::int64_t first = share.begin; first < end; first += tiles_per_block) {
    const Span tiles = {first, std::min(tiles_per_block, end - first)};
    const Span following = {first + tiles.count, tiles.count};
    prefetch.clear();
    p.plan_output(prefetch, tiles, ins);
    p.plan_input(prefetch, following, {0, outs});
    Tiles<T>::plan_pixels(prefetch, x, p.tiling, following, ins, 0);
    p.transform_input(tiles, {0, outs}, v.get());
    p.note(Tiles<T>::transform_output_gradient(x, p.tiling, tiles, ins, m.get()));
    for (std::int64_t out = 0; out < outs; out += most_columns<T>) {
      multiply<T>({.a = m.get(),
                   .b = v.get().from_column(out),
                   .c = sums.get().from_column(out),
                   .rows = ins.count,
                   .depth = tiles.count,
                   .width = std::min(most_columns<T>, outs - out),
                   .transposes_a = true,
                   .accumulate = first > share.begin},
                  prefetch);
    }
    u.apply(p, tiles, v.get(), m.get(), nullptr, prefetch);
  }
  Tiles<T>::restore_filter_gradient(sums.get(), ins, {0, outs}, false, gradient.turned());
}

/// The pixels that the filters' gradient will transform after the product of channels `in` and a
/// panel.
template <class T>
void plan_next_pixels(PrefetchQueue& prefetch, const Problem<T>& p, Span tiles, Span in,
                      std::int64_t panel) {
  const std::int64_t next = in.begin + in.count;
  const bool is_last = next == p.x.channels;
  const Span following = {tiles.begin + tiles.count, tiles.count};
  if (is_last) p.plan_output(prefetch, following, p.panel(panel));
  if (panel + 1 < p.panels) return;
  p.plan_input(prefetch, is_last ? following : tiles,
               piece(is_last ? 0 : next / channels_per_gradient_chunk, channels_per_gradient_chunk,
                     p.x.channels));
}

/// Adds one block's part of the filters' gradient, or with `accumulate` false, sets it. A chunk of
/// the input stays in the cache while the panels of the output's gradient stream past it.
template <class T>
void add_block_gradient(const Problem<T>& p, Span tiles, const PlaneBuffer<T>& all_m,
                        bool accumulate, const Filters<T>& gradient) {
  parallel_for(p.panels, grain_for(planes * tiles.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   p.note(Tiles<T>::transform_output_gradient(p.y, p.tiling, tiles, p.panel(panel),
                                                              all_m.get(panel)));
               });
  const std::int64_t rows = std::min(channels_per_gradient_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, rows);
  const bool streams = p.x.channels * p.y.channels > cached_filters;
  parallel_for(
      chunks * p.panels, grain_for(planes * tiles.count * rows * p.width, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> v(tiles.count, rows);
        const PlaneBuffer<T> u(rows, p.width);
        PrefetchQueue prefetch;
        for (std::int64_t task = begin; task < end; ++task) {
          const Span in = piece(task / p.panels, rows, p.x.channels);
          const std::int64_t panel = task % p.panels;
          if (panel == 0 || task == begin) p.transform_input(tiles, in, v.get());
          const Planes<T> m = all_m.get(panel);
          prefetch.clear();
          if (streams) Tiles<T>::plan_filters(prefetch, gradient, in, p.panel(panel));
          plan_next_pixels(prefetch, p, tiles, in, panel);
          multiply<T>({.a = v.get(),
                       .b = m,
                       .c = u.get(),
                       .rows = in.count,
                       .depth = tiles.count,
                       .width = p.panel(panel).count,
                       .transposes_a = true,
                       .streamed = streams ? &m : nullptr},
                      prefetch);
          Tiles<T>::restore_filter_gradient(u.get(), in, p.panel(panel), accumulate, gradient);
        }
      });
}

}  // namespace

template <class T>
bool Passes<T>::convolve(const JoinedImages<T>& x, const Filters<T>& filters, const T* bias,
                         Pair padding, Pair dilation, const JoinedImages<T>& y,
                         const Tensor& weight, PixelReader* reader) {
  const Problem<T> whole(x, y, padding, dilation);
  const std::int64_t count = whole.tiling.count;
  const bool are_many = x.channels * y.channels >= many_filters;
  if (are_many && suits_one_strip(count, filters, y.channels))
    return convolve_one_strip(x, filters, bias, padding, whole.tiling, y, weight);
  // Threads that divide tiles share no memory that is written.
  const std::int64_t threads = available_threads();
  const bool divides_tiles = threads > 1 && count >= threads * least_tiles_per_thread;
  if ((count > few_tiles || divides_tiles) && !are_many) {
    const auto kept = kept_form<TransformedFilters<T>>(weight, {x.channels, whole.width}, whole,
                                                       filters, x.channels);
    kept ? convolve_many(whole, *kept, bias, reader)
         : convolve_many(whole, {whole, filters, x.channels}, bias, reader);
    return whole.is_alarmed;
  }
  // Panels are narrower where threads would go short of them, and where their filters lie so far
  // apart that a wide one's would share a few sets of the cache.
  const bool is_narrow = whole.panels < 2 * threads - 1 || filters.out_stride >= 1024;
  const Problem<T> p(
      x, y, padding, dilation,
      width_for_threads<T>(y.channels, 1, is_narrow ? 2 * lanes<T> : most_columns<T>));
  const std::int64_t blocks = ceil_div(count, few_tiles);
  const std::int64_t depth = std::min(channels_per_chunk, x.channels);
  const auto kept = kept_form<TransformedFilters<T>>(are_many ? Tensor() : weight, {depth, p.width},
                                                     p, filters, depth);
  p.note(kept && kept->is_alarmed);
  for (std::int64_t block = 0; block < blocks; ++block)
    convolve_few(p, piece(block, ceil_div(count, blocks), count), filters, kept.get(), bias);
  return p.is_alarmed;
}

template <class T>
bool Passes<T>::filter_gradient(const JoinedImages<T>& x, const JoinedImages<T>& y, Pair padding,
                                Pair dilation, T* gradient) {
  const std::int64_t tiles = Tiling(y.samples, {y.height, y.width}, dilation).count;
  const std::int64_t block = std::min(tiles_per_gradient_block, tiles);
  // Each worker sums its blocks into a gradient of its own, unless the channels give threads more
  // to do.
  const std::int64_t threads = available_threads();
  const std::int64_t chunks = ceil_div(x.channels, channels_per_gradient_chunk);
  const std::int64_t shares = std::min(threads, ceil_div(tiles, block));
  const bool by_channels =
      chunks >= 5 * threads || std::min(threads, chunks * ceil_div(y.channels, lanes<T>)) > shares;
  const std::int64_t workers = by_channels ? 1 : shares;
  const Problem<T> p(
      x, y, padding, dilation,
      by_channels ? width_for_threads<T>(y.channels, chunks, most_columns<T>) : most_columns<T>);
  sum_shares(p.tiling.count, workers, 9 * x.channels * y.channels, gradient,
             [&](Span share, T* memory) {
               const Filters<T> own = dense_filters(memory, x.channels, y.channels);
               const PlaneBuffer<T> m(block, p.width, p.panels);
               for (std::int64_t done = 0; done < share.count; done += block)
                 add_block_gradient(p, {share.begin + done, std::min(block, share.count - done)}, m,
                                    done > 0, own);
             });
  return p.is_alarmed;
}

template <class T>
bool Passes<T>::input_gradient(const JoinedImages<T>& y, const Filters<T>& filters, const T* bias,
                               Pair padding, Pair dilation, const JoinedImages<T>& x) {
  return convolve(y, filters.turned().swapped(), bias, opposite(padding, dilation), dilation, x);
}

// The filters' gradient is also that of the convolution from y to x, turned back. That way round it
// takes the same transformed tiles of y as the input's gradient does.
template <class T>
bool Passes<T>::both_gradients(const JoinedImages<T>& x, const Filters<T>& filters,
                               const JoinedImages<T>& y, Pair padding, Pair dilation,
                               const JoinedImages<T>& dx, T* gradient) {
  const Problem<T> p(y, dx, opposite(padding, dilation), dilation);
  if (p.tiling.count <= few_tiles || x.channels > most_rows ||
      x.channels * y.channels > shared_filters) {
    const bool alarm = input_gradient(y, filters, nullptr, padding, dilation, dx);
    return filter_gradient(x, y, padding, dilation, gradient) || alarm;
  }
  const TransformedFilters<T> u(p, filters.turned().swapped(), y.channels);
  p.note(u.is_alarmed);
  const std::int64_t workers = std::clamp<std::int64_t>(
      p.tiling.count / std::max(p.tile_grain(), tiles_per_block / 4), 1, available_threads());
  sum_shares(p.tiling.count, workers, 9 * x.channels * y.channels, gradient,
             [&](Span share, T* memory) {
               share_of_both(p, u, x, share, dense_filters(memory, x.channels, y.channels));
             });
  return p.is_alarmed;
}

template struct Passes<float>;
template struct Passes<double>;

}  // namespace spool::cpu::winograd
