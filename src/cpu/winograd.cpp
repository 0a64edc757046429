// In the transformed domain a convolution is 36 independent matrix products,
//
//     M[tile, out] = V[tile, in] * U[in, out]        forward, and the input's gradient
//     U[in, out]   = V[tile, in]' * M[tile, out]     the filters' gradient
//
// The transformed data is 2.25 (images) to 4 (filters) times as large as the original, so it is
// made a block at a time and used while it is still in the L2 cache.

#include "cpu/winograd.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/panel.hpp"

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t tiles_per_block = 4 * tile_rows;
constexpr std::int64_t tiles_per_gradient_block = 64;
/// With no more tiles than this, the filters outweigh the images.
constexpr std::int64_t few_tiles = 64;
/// From this many filters on, transforming them again for each few tiles is faster than reading
/// them back from memory.
constexpr std::int64_t many_filters = 256L * 256;
/// The input channels of the filters that are in the transformed domain at once.
constexpr std::int64_t channels_per_chunk = 32;
constexpr std::int64_t channels_per_gradient_chunk = std::lcm(4 * tile_rows, lanes<float>);

/// Room for `sets` sets of planes, and one plane more for the last product to fetch. Strides are
/// odd multiples of a cache line where a power of two would make the planes, or long rows, compete
/// for the same cache sets.
template <class T>
class PlaneBuffer {
 public:
  PlaneBuffer(std::int64_t rows, std::int64_t columns, std::int64_t sets = 1)
      : row_stride_(columns > 4 * line ? odd_lines(columns) : round_up(columns, lanes<T>)),
        plane_stride_(odd_lines(rows * row_stride_)),
        memory_(((sets * planes) + 1) * plane_stride_) {}

  [[nodiscard]] Planes<T> get(std::int64_t set = 0) const {
    return {memory_.data() + (set * planes * plane_stride_), row_stride_, plane_stride_};
  }

 private:
  static constexpr std::int64_t line = 64 / sizeof(T);
  static std::int64_t odd_lines(std::int64_t size) { return (ceil_div(size, line) | 1) * line; }

  std::int64_t row_stride_;
  std::int64_t plane_stride_;
  Scratch<T> memory_;
};

Span piece(std::int64_t index, std::int64_t size, std::int64_t total) {
  return {index * size, std::min(size, total - (index * size))};
}

/// The 36 products of `a` and `b`. Each fetches the next one's `streamed` planes, and the last
/// those that follow in memory.
template <class T, class Before>
void multiply_planes(PanelProduct<T> product, Planes<T> a, Planes<T> b, Planes<T> c,
                     Planes<T> streamed, const Before& before_each) {
  product.b_stride = b.row_stride;
  for (int plane = 0; plane < planes; ++plane) {
    product.a = a.plane(plane);
    product.b = b.plane(plane);
    product.c = c.plane(plane);
    product.upcoming = {streamed.plane(plane + 1), static_cast<std::size_t>(streamed.plane_stride)};
    before_each(plane);
    multiply(product);
  }
}

/// What all passes know.
template <class T>
struct Problem {
  Problem(const Images<T>& x, const Images<T>& y, Pair padding)
      : x(x),
        y(y),
        padding(padding),
        tiling(y),
        width(std::min(panel_width<T>, y.channels)),
        panels(ceil_div(y.channels, width)) {}

  [[nodiscard]] Span panel(std::int64_t index) const { return piece(index, width, y.channels); }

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
  const PlaneBuffer<T> v(tiles.count, depth, chunks);
  parallel_for(
      chunks, grain_for(planes * tiles.count * depth), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t chunk = begin; chunk < end; ++chunk)
          Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, inputs(chunk), v.get(chunk));
      });
  parallel_for(
      p.panels, grain_for(planes * tiles.count * p.x.channels * p.width, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> u(depth, p.width);
        const PlaneBuffer<T> m(tiles.count, p.width);
        const Offsets v_rows(tiles.count, v.get().row_stride);
        const Offsets v_columns(depth, 1);
        const Offsets m_rows(tiles.count, m.get().row_stride);
        for (std::int64_t panel = begin; panel < end; ++panel) {
          for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
            const Span next_in = inputs((chunk + 1) % chunks);
            const Span next_out = p.panel(chunk + 1 < chunks ? panel : panel + 1);
            Tiles<T>::transform_filters(filters, inputs(chunk), p.panel(panel), u.get());
            multiply_planes<T>({.rows = tiles.count,
                                .depth = inputs(chunk).count,
                                .width = round_up(p.panel(panel).count, lanes<T>),
                                .a_rows = v_rows.data(),
                                .a_columns = v_columns.data(),
                                .c_rows = m_rows.data(),
                                .accumulate = chunk > 0},
                               v.get(chunk), u.get(), m.get(), v.get(chunk), [&](int plane) {
                                 Tiles<T>::prefetch_filters(filters, next_in, next_out, plane);
                               });
          }
          Tiles<T>::restore_output(m.get(), p.tiling, tiles, p.panel(panel), bias, p.y);
        }
      });
}

/// Products keep the processor busy and memory idle, so between them the pixels are fetched that
/// the transforms need next: a tile of this block's output, and part of one of the next's input.
template <class T>
void look_ahead(const Problem<T>& p, Span tiles, std::int64_t panel, int plane) {
  for (std::int64_t tile = tiles.begin + plane; tile < tiles.begin + tiles.count; tile += planes) {
    Tiles<T>::prefetch_tile(p.y, p.tiling, tile, 0, output_size, p.panel(panel));
    Tiles<T>::prefetch_tile(p.x, p.tiling, tile + tiles.count, p.padding[0], input_size,
                            piece(panel, ceil_div(p.x.channels, p.panels), p.x.channels));
  }
}

/// Many tiles: the filters are transformed once, and the blocks of tiles stream past them.
template <class T>
void convolve_many(const Problem<T>& p, const Filters<T>& filters, const T* bias) {
  const Span in = {0, p.x.channels};
  const PlaneBuffer<T> u(in.count, p.width, p.panels);
  parallel_for(p.panels, grain_for(planes * in.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   Tiles<T>::transform_filters(filters, in, p.panel(panel), u.get(panel));
               });
  // Threads divide tiles, not blocks, so that their shares are even.
  const std::int64_t grain =
      grain_for(planes * tile_rows * in.count * p.y.channels, products_per_thread);
  parallel_for(
      ceil_div(p.tiling.count, tile_rows), grain, [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> v(tiles_per_block, in.count);
        const PlaneBuffer<T> m(tiles_per_block, p.width);
        const Offsets v_rows(tiles_per_block, v.get().row_stride);
        const Offsets v_columns(in.count, 1);
        const Offsets m_rows(tiles_per_block, m.get().row_stride);
        const std::int64_t last = std::min(end * tile_rows, p.tiling.count);
        for (std::int64_t first = begin * tile_rows; first < last; first += tiles_per_block) {
          const Span tiles = {first, std::min(tiles_per_block, last - first)};
          Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, in, v.get());
          for (std::int64_t panel = 0; panel < p.panels; ++panel) {
            multiply_planes<T>({.rows = tiles.count,
                                .depth = in.count,
                                .width = round_up(p.panel(panel).count, lanes<T>),
                                .a_rows = v_rows.data(),
                                .a_columns = v_columns.data(),
                                .c_rows = m_rows.data()},
                               v.get(), u.get(panel), m.get(), u.get(panel),
                               [&](int plane) { look_ahead(p, tiles, panel, plane); });
            Tiles<T>::restore_output(m.get(), p.tiling, tiles, p.panel(panel), bias, p.y);
          }
        }
      });
}

/// Adds one block's part of the filters' gradient, or with `accumulate` false, sets it. A chunk of
/// the input stays in the cache while the panels of the output's gradient stream past it.
template <class T>
void add_block_gradient(const Problem<T>& p, Span tiles, const PlaneBuffer<T>& m, bool accumulate,
                        const Filters<T>& gradient) {
  parallel_for(p.panels, grain_for(planes * tiles.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   Tiles<T>::transform_output_gradient(p.y, p.tiling, tiles, p.panel(panel),
                                                       m.get(panel));
               });
  const std::int64_t rows = std::min(channels_per_gradient_chunk, p.x.channels);
  parallel_for(
      ceil_div(p.x.channels, rows),
      grain_for(planes * tiles.count * rows * p.y.channels, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> v(tiles.count, rows);
        const PlaneBuffer<T> u(rows, p.width);
        const Offsets v_rows(rows, 1);
        const Offsets v_columns(tiles.count, v.get().row_stride);
        const Offsets u_rows(rows, u.get().row_stride);
        for (std::int64_t chunk = begin; chunk < end; ++chunk) {
          const Span in = piece(chunk, rows, p.x.channels);
          Tiles<T>::transform_input(p.x, p.padding, p.tiling, tiles, in, v.get());
          for (std::int64_t panel = 0; panel < p.panels; ++panel) {
            multiply_planes<T>({.rows = in.count,
                                .depth = tiles.count,
                                .width = round_up(p.panel(panel).count, lanes<T>),
                                .a_rows = v_rows.data(),
                                .a_columns = v_columns.data(),
                                .c_rows = u_rows.data()},
                               v.get(), m.get(panel), u.get(), m.get(panel), [&](int plane) {
                                 Tiles<T>::prefetch_filters(gradient, in, p.panel(panel), plane);
                               });
            Tiles<T>::restore_filter_gradient(u.get(), in, p.panel(panel), accumulate, gradient);
          }
        }
      });
}

}  // namespace

template <class T>
void convolve(const Images<T>& x, const Filters<T>& filters, const T* bias, Pair padding,
              const Images<T>& y) {
  const Problem<T> p(x, y, padding);
  const std::int64_t count = p.tiling.count;
  if (count > few_tiles && x.channels * y.channels < many_filters)
    return convolve_many(p, filters, bias);
  const std::int64_t blocks = ceil_div(count, few_tiles);
  for (std::int64_t block = 0; block < blocks; ++block)
    convolve_few(p, piece(block, ceil_div(count, blocks), count), filters, bias);
}

template <class T>
void filter_gradient(const Images<T>& x, const Images<T>& y, Pair padding, T* gradient) {
  const Problem<T> p(x, y, padding);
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

template void convolve(const Images<float>&, const Filters<float>&, const float*, Pair,
                       const Images<float>&);
template void convolve(const Images<double>&, const Filters<double>&, const double*, Pair,
                       const Images<double>&);
template void filter_gradient(const Images<float>&, const Images<float>&, Pair, float*);
template void filter_gradient(const Images<double>&, const Images<double>&, Pair, double*);

}  // namespace spool::cpu::winograd
