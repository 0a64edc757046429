// In the transformed domain a convolution is 36 independent matrix products,
//
//     M[tile, out] = V[tile, in] * U[in, out]        forward, and the input's gradient
//     U[in, out]   = V[tile, in]' * M[tile, out]     the filters' gradient
//
// The transformed data is 2.25 (images) to 4 (filters) times as large as the original, so it is
// made a block at a time and used while it is still in the L2 cache.

#include "cpu/winograd.hpp"

#include <algorithm>

#include "cpu/panel.hpp"

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t tiles_per_block = 4 * tile_rows;
constexpr std::int64_t tiles_per_gradient_block = 64;
/// With no more tiles than this, the filters outweigh the images, and there is only one block.
constexpr std::int64_t few_tiles = 64;
/// The input channels of the filters that are in the transformed domain at once.
constexpr std::int64_t channels_per_chunk = 4 * tile_rows;

/// Room for `sets` sets of planes. Strides are odd multiples of a cache line where a power of two
/// would make the planes, or long rows, compete for the same cache sets.
template <class T>
class PlaneBuffer {
 public:
  PlaneBuffer(std::int64_t rows, std::int64_t columns, std::int64_t sets = 1)
      : row_stride_(columns > 4 * line ? odd_lines(columns) : round_up(columns, lanes<T>)),
        plane_stride_(odd_lines(rows * row_stride_)),
        memory_(sets * planes * plane_stride_) {}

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

constexpr auto nothing = [](int /*plane*/) {};

template <class T, class Before = decltype(nothing)>
void multiply_planes(PanelProduct<T> product, Planes<T> a, Planes<T> b, Planes<T> c,
                     const Before& before_each = nothing) {
  product.b_stride = b.row_stride;
  for (int plane = 0; plane < planes; ++plane) {
    product.a = a.plane(plane);
    product.b = b.plane(plane);
    product.c = c.plane(plane);
    before_each(plane);
    multiply(product);
  }
}

/// What both passes know. Threads take whole blocks of tiles when there are enough; otherwise the
/// loops inside a block, which are serial within a parallel one, spread out instead.
template <class T>
struct Problem {
  Problem(const Images<T>& x, const Images<T>& y, Pair padding, std::int64_t usual_block)
      : x(x),
        y(y),
        padding(padding),
        tiling(y),
        block(tiling.count <= few_tiles ? tiling.count : usual_block),
        blocks(ceil_div(tiling.count, block)),
        width(std::min(panel_width<T>, y.channels)),
        panels(ceil_div(y.channels, width)),
        panel_grain(grain_for(planes * block * x.channels * width, products_per_thread)) {}

  void transform_input(Span tiles, Planes<T> v) const {
    parallel_for(tiles.count, grain_for(planes * x.channels),
                 [&](std::int64_t begin, std::int64_t end) {
                   Tiles<T>::transform_input(x, padding, tiling, {tiles.begin + begin, end - begin},
                                             v.from_row(begin));
                 });
  }

  const Images<T>& x;
  const Images<T>& y;
  Pair padding;
  Tiling tiling;
  std::int64_t block, blocks;  // of tiles
  std::int64_t width, panels;  // of output channels
  std::int64_t panel_grain;
};

/// Few tiles: each chunk of the filters is transformed, used once and forgotten.
template <class T>
void convolve_few(const Problem<T>& p, const Filters<T>& filters, const T* bias) {
  const Span tiles = {0, p.tiling.count};
  const PlaneBuffer<T> v(tiles.count, p.x.channels);
  p.transform_input(tiles, v.get());
  parallel_for(p.panels, p.panel_grain, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> u(channels_per_chunk, p.width);
    const PlaneBuffer<T> m(tiles.count, p.width);
    const Offsets v_rows(tiles.count, v.get().row_stride);
    const Offsets v_columns(p.x.channels, 1);
    const Offsets m_rows(tiles.count, m.get().row_stride);
    for (std::int64_t panel = begin; panel < end; ++panel) {
      const Span out = piece(panel, p.width, p.y.channels);
      for (std::int64_t chunk = 0; chunk * channels_per_chunk < p.x.channels; ++chunk) {
        const Span in = piece(chunk, channels_per_chunk, p.x.channels);
        Tiles<T>::transform_filters(filters, in, out, u.get());
        multiply_planes<T>({.rows = tiles.count,
                            .depth = in.count,
                            .width = round_up(out.count, lanes<T>),
                            .a_rows = v_rows.data(),
                            .a_columns = &v_columns[in.begin],
                            .c_rows = m_rows.data(),
                            .accumulate = chunk > 0},
                           v.get(), u.get(), m.get());
      }
      Tiles<T>::restore_output(m.get(), p.tiling, tiles, out, bias, p.y);
    }
  });
}

/// Products keep the processor busy and memory idle, so between them the pixels are fetched that
/// the transforms need next: one tile of this block's output, and part of one of the next's input.
template <class T>
void look_ahead(const Problem<T>& p, Span tiles, std::int64_t panel, int plane) {
  static_assert(tiles_per_block <= planes);
  if (plane >= tiles.count) return;
  Tiles<T>::prefetch_tile(p.y, p.tiling, tiles.begin + plane, 0, output_size,
                          piece(panel, p.width, p.y.channels));
  Tiles<T>::prefetch_tile(p.x, p.tiling, tiles.begin + tiles.count + plane, p.padding[0],
                          input_size, piece(panel, ceil_div(p.x.channels, p.panels), p.x.channels));
}

/// Many tiles: the filters are transformed once, and the blocks of tiles stream past them.
template <class T>
void convolve_many(const Problem<T>& p, const Filters<T>& filters, const T* bias) {
  const PlaneBuffer<T> u(p.x.channels, p.width, p.panels);
  parallel_for(p.panels, grain_for(planes * p.x.channels * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel) {
                   Tiles<T>::transform_filters(filters, {0, p.x.channels},
                                               piece(panel, p.width, p.y.channels), u.get(panel));
                 }
               });
  // Threads divide tiles, not blocks, so that their shares are even.
  const std::int64_t grain =
      grain_for(planes * tile_rows * p.x.channels * p.y.channels, products_per_thread);
  parallel_for(ceil_div(p.tiling.count, tile_rows), grain,
               [&](std::int64_t begin, std::int64_t end) {
                 const PlaneBuffer<T> v(p.block, p.x.channels);
                 const PlaneBuffer<T> m(p.block, p.width);
                 const Offsets v_rows(p.block, v.get().row_stride);
                 const Offsets v_columns(p.x.channels, 1);
                 const Offsets m_rows(p.block, m.get().row_stride);
                 const std::int64_t last = std::min(end * tile_rows, p.tiling.count);
                 for (std::int64_t first = begin * tile_rows; first < last; first += p.block) {
                   const Span tiles = {first, std::min(p.block, last - first)};
                   p.transform_input(tiles, v.get());
                   for (std::int64_t panel = 0; panel < p.panels; ++panel) {
                     const Span out = piece(panel, p.width, p.y.channels);
                     multiply_planes<T>({.rows = tiles.count,
                                         .depth = p.x.channels,
                                         .width = round_up(out.count, lanes<T>),
                                         .a_rows = v_rows.data(),
                                         .a_columns = v_columns.data(),
                                         .c_rows = m_rows.data()},
                                        v.get(), u.get(panel), m.get(),
                                        [&](int plane) { look_ahead(p, tiles, panel, plane); });
                     Tiles<T>::restore_output(m.get(), p.tiling, tiles, out, bias, p.y);
                   }
                 }
               });
}

/// Adds one block's part of the filters' gradient, or with `accumulate` false, sets it.
template <class T>
void add_block_gradient(const Problem<T>& p, Span tiles, Planes<T> v, bool accumulate,
                        const Filters<T>& gradient) {
  p.transform_input(tiles, v);
  parallel_for(p.panels, p.panel_grain, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> m(p.block, p.width);
    const PlaneBuffer<T> u(std::min(channels_per_chunk, p.x.channels), p.width);
    const Offsets v_rows(p.x.channels, 1);
    const Offsets v_columns(tiles.count, v.row_stride);
    const Offsets u_rows(channels_per_chunk, u.get().row_stride);
    for (std::int64_t panel = begin; panel < end; ++panel) {
      const Span out = piece(panel, p.width, p.y.channels);
      Tiles<T>::transform_output_gradient(p.y, p.tiling, tiles, out, m.get());
      for (std::int64_t chunk = 0; chunk * channels_per_chunk < p.x.channels; ++chunk) {
        const Span in = piece(chunk, channels_per_chunk, p.x.channels);
        multiply_planes<T>({.rows = in.count,
                            .depth = tiles.count,
                            .width = round_up(out.count, lanes<T>),
                            .a_rows = &v_rows[in.begin],
                            .a_columns = v_columns.data(),
                            .c_rows = u_rows.data()},
                           v, m.get(), u.get());
        Tiles<T>::restore_filter_gradient(u.get(), in, out, accumulate, gradient);
      }
    }
  });
}

}  // namespace

template <class T>
void convolve(const Images<T>& x, const Filters<T>& filters, const T* bias, Pair padding,
              const Images<T>& y) {
  const Problem<T> p(x, y, padding, tiles_per_block);
  p.blocks == 1 ? convolve_few(p, filters, bias) : convolve_many(p, filters, bias);
}

template <class T>
void filter_gradient(const Images<T>& x, const Images<T>& y, Pair padding, T* gradient) {
  const Problem<T> p(x, y, padding, tiles_per_gradient_block);
  const std::int64_t tap = x.channels * y.channels;
  const std::int64_t size = 9 * tap;
  // Each worker sums its blocks into a gradient of its own, unless the panels give threads enough
  // to do.
  const std::int64_t threads = available_threads();
  const std::int64_t workers = p.panels >= 4 * threads ? 1 : std::min(threads, p.blocks);
  const Scratch<T> partial((workers - 1) * size);
  parallel_for(workers, 1, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> v(p.block, x.channels);
    for (std::int64_t worker = begin; worker < end; ++worker) {
      const Filters<T> own = {worker == 0 ? gradient : &partial[(worker - 1) * size], y.channels, 1,
                              3 * tap, tap};
      const std::int64_t first = part_begin(p.tiling.count, workers, worker);
      const std::int64_t last = part_begin(p.tiling.count, workers, worker + 1);
      for (std::int64_t at = first; at < last; at += p.block) {
        add_block_gradient(p, {at, std::min(p.block, last - at)}, v.get(), at != first, own);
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
