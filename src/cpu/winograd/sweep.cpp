// A convolution of volumes is a sum of convolutions of neighbouring slices. A block of tiles goes
// down the depth with the last few slices in a ring, so each is transformed once, and the sum is
// taken before the transform back:
//
//     M[z][tile, out] = sum over taps of V[z + tap][tile, in] * U[tap][in, out]
//
// Small slices go several to a step, so that the filters are read less often. Those that a step
// reads then lie end to end, and each tap starts one slice further on.
//
// With one tap, as for images, all the tiles of a batch count as one slice.

#include "cpu/winograd/sweep.hpp"

#include <optional>

#include "core/derived.hpp"

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t tiles_per_step = registers == 32 ? 32 : 24;

/// How the tiles are cut into steps. A step is one block of one layer of slices.
template <class T>
struct Sweep {
  explicit Sweep(const Problem<T>& p) : p(p) {}

  [[nodiscard]] std::int64_t steps() const { return samples * blocks * layers; }
  [[nodiscard]] std::int64_t per_step() const { return slices * block; }
  [[nodiscard]] std::int64_t grain() const {
    return grain_for(planes * per_step() * p.filters(), products_per_thread);
  }

  const Problem<T>& p;
  std::int64_t taps = p.conv.depth.kernel;
  std::int64_t samples = taps > 1 ? p.y.samples : 1;
  std::int64_t x_depth = taps > 1 ? p.x.depth : 1;
  std::int64_t y_depth = taps > 1 ? p.y.depth : 1;
  std::int64_t per_slice = p.tiling.count / samples / y_depth;
  /// A single slice is cut so that threads have even shares, if those have 8 tiles.
  std::int64_t blocks =
      round_up(ceil_div(per_slice, tiles_per_step),
               std::clamp<std::int64_t>(taps > 1 ? 1 : per_slice / 8, 1, available_threads()));
  std::int64_t block = ceil_div(per_slice, blocks);
  std::int64_t layers = ceil_div(
      y_depth,
      std::max<std::int64_t>(
          std::min(tiles_per_step / per_slice, samples* y_depth / available_threads()), 1));
  std::int64_t slices = ceil_div(y_depth, layers);  ///< Of a layer.
};

/// The transformed slices that one step reads.
template <class T>
class Ring {
 public:
  Ring(const Sweep<T>& s, std::int64_t first_step)
      : sweep_(s),
        slots_(s.slices == 1 ? s.block : (s.slices + s.taps - 1) * s.block, s.p.x.channels,
               s.slices == 1 ? s.taps : 1),
        first_step_(first_step) {}

  /// Steps come in order.
  void move_to(std::int64_t step) {
    const Sweep<T>& s = sweep_;
    const std::int64_t number = step / s.layers % s.blocks;
    const std::int64_t first = part_begin(s.per_slice, s.blocks, number);
    const std::int64_t count = part_begin(s.per_slice, s.blocks, number + 1) - first;
    const std::int64_t sample = step / s.layers / s.blocks;
    const auto in_slices = [&](std::int64_t depth, std::int64_t z, std::int64_t slices) {
      return Span{(((sample * depth) + z) * s.per_slice) + first, slices * count};
    };
    const std::int64_t z = step % s.layers * s.slices;
    const std::int64_t slices = std::min(s.slices, s.y_depth - z);
    tiles = in_slices(s.y_depth, z, slices);
    top_ = z - s.p.conv.depth.padding;
    taps.begin = std::max<std::int64_t>(1 - slices - top_, 0);
    taps.count = std::max<std::int64_t>(std::min(s.taps, s.x_depth - top_) - taps.begin, 0);
    const bool is_new = z == 0 || step == first_step_ || s.slices > 1;
    for (std::int64_t i = is_new ? taps.begin : std::max(taps.begin, s.taps - 1);
         i < taps.begin + taps.count + slices - 1; ++i) {
      // A slice of the padding is read from below the first one, where there are only zeros.
      const bool is_inside = top_ + i >= 0 && top_ + i < s.x_depth;
      s.p.note(Tiles<T>::transform_input(
          s.p.x, is_inside ? s.p.conv.padding : Pair{-s.p.x.height, 0}, s.p.tiling,
          in_slices(s.x_depth, is_inside ? top_ + i : 0, 1), {0, s.p.x.channels}, (*this)[i]));
    }
    const std::int64_t next = top_ + s.taps + slices - 1;
    next_tiles = {tiles.begin + (s.taps > 1 ? s.slices * s.per_slice : count), tiles.count};
    next_read_ =
        s.taps > 1 ? in_slices(s.x_depth, next, next < s.x_depth ? slices : 0) : next_tiles;
  }

  /// Plans to fetch the pixels that the next step will transform, and those that this one `writes`.
  void plan(PrefetchQueue& prefetch, bool writes) const {
    const Problem<T>& p = sweep_.p;
    prefetch.clear();
    if (writes) p.plan_output(prefetch, tiles, {0, p.y.channels});
    p.plan_input(prefetch, next_read_, {0, p.x.channels});
  }

  Planes<T> operator[](std::int64_t tap) const {
    return sweep_.slices == 1 ? slots_.get((top_ + tap) % sweep_.taps)
                              : slots_.get().from_row(tap * sweep_.block);
  }

  Span tiles = {};  ///< Of the step's own slices.
  Span next_tiles = {};
  Span taps = {};  ///< Those that are not wholly in the padding.

 private:
  const Sweep<T>& sweep_;
  PlaneBuffer<T> slots_;
  std::int64_t first_step_;
  std::int64_t top_ = 0;
  Span next_read_ = {};
};

/// Writes the tiles of a step, by way of `m`.
template <class T>
void write_step(const Problem<T>& p, const Ring<T>& ring, const PlaneBuffer<T>& filters,
                Planes<T> m, const T* bias, PrefetchQueue& prefetch) {
  const bool streams = p.filters() > cached_filters;
  // Filters that stream are taken a tap at a time, and others up to three at once.
  std::array<std::array<std::int64_t, 2>, 2> more{};
  const std::int64_t together = streams ? 1 : 1 + std::ssize(more);
  for (std::int64_t panel = 0; panel < p.panels; ++panel) {
    for (std::int64_t i = 0; i < ring.taps.count; i += together) {
      const std::int64_t tap = ring.taps.begin + i;
      const std::int64_t count = std::min(together, ring.taps.count - i);
      const Planes<T> u = filters.get((tap * p.panels) + panel);
      for (std::int64_t k = 1; k < count; ++k)
        more.at(k - 1) = {ring[tap + k].data - ring[tap].data,
                          filters.get(((tap + k) * p.panels) + panel).data - u.data};
      multiply<T>({.a = ring[tap],
                   .b = u,
                   .c = m,
                   .rows = ring.tiles.count,
                   .depth = p.x.channels,
                   .width = p.panel(panel).count,
                   .accumulate = i > 0,
                   .streamed = streams ? &u : nullptr,
                   .more = std::span(more).first(count - 1)},
                  prefetch);
    }
    Tiles<T>::restore_output(m, p.tiling, ring.tiles, p.panel(panel), bias, p.y);
  }
}

/// Adds to each tap's set of `sums` the product of `m`, transposed, and that tap of the ring.
template <class T>
void add_products(const Problem<T>& back, const Ring<T>& ring, Planes<T> m,
                  const PlaneBuffer<T>& sums, PrefetchQueue& prefetch) {
  const std::int64_t outs = back.x.channels;
  const bool streams = back.filters() > cached_filters;
  // Taps of one slab each are taken as the slabs of one wider product.
  const std::int64_t together =
      outs == slab_width && !streams ? ceil_div(most_columns<T>, slab_width) : 1;
  const std::int64_t end = ring.taps.begin + ring.taps.count;
  for (std::int64_t tap = ring.taps.begin; tap < end; tap += together) {
    const std::int64_t count = std::min(together, end - tap);
    for (std::int64_t out = 0; out < outs; out += most_columns<T>) {
      PlaneProducts<T> p = {.a = m,
                            .b = ring[tap].from_column(out),
                            .c = sums.get(tap).from_column(out),
                            .rows = back.y.channels,
                            .depth = ring.tiles.count,
                            .width = count * std::min(most_columns<T>, outs - out),
                            .transposes_a = true,
                            .accumulate = true};
      if (streams) p.streamed = &p.c;
      for (std::int64_t k = 1; k < count; ++k) {
        p.b_shifts.at(k) = ring[tap + k].data - p.b.data - (k * p.b.slab_stride);
        p.c.slab_stride = sums.get(1).data - sums.get(0).data;
      }
      multiply(p, prefetch);
    }
  }
}

}  // namespace

template <class T>
void sweep_forward(const Problem<T>& p, const Filters<T>& filters, const Tensor& weight,
                   const T* bias, PixelReader* reader) {
  auto u =
      kept_form<TransformedFilters<T>>(weight, {p.x.channels, p.width}, p, filters, p.x.channels);
  if (!u) u = std::make_shared<TransformedFilters<T>>(p, filters, p.x.channels);
  p.note(u->is_alarmed);
  const Sweep<T> s(p);
  parallel_for(s.steps(), s.grain(), [&](std::int64_t begin, std::int64_t end) {
    Ring<T> ring(s, begin);
    const PlaneBuffer<T> m(s.per_step(), p.width);
    PrefetchQueue prefetch;
    Span written = {0, 0};
    for (std::int64_t step = begin; step < end; ++step) {
      ring.move_to(step);
      ring.plan(prefetch, true);
      write_step(p, ring, u->sets, m.get(), bias, prefetch);
      if (written.begin + written.count != ring.tiles.begin) written = {ring.tiles.begin, 0};
      written.count += ring.tiles.count;
      p.tiling.show(written, reader);
    }
  });
}

template <class T>
void sweep_back(const Problem<T>& back, const Filters<T>* filters, const JoinedImages<T>& x,
                const Filters<T>& gradient) {
  std::optional<TransformedFilters<T>> u;
  if (filters != nullptr) back.note(u.emplace(back, *filters, back.x.channels).is_alarmed);
  const Sweep<T> s(back);
  const Span ins = {0, x.channels};
  const std::int64_t workers =
      std::clamp<std::int64_t>(s.steps() / s.grain(), 1, available_threads());
  sum_shares(
      s.steps(), workers, 9 * back.filters(), gradient, [&](Span steps, const Filters<T>& own) {
        Ring<T> ring(s, steps.begin);
        const PlaneBuffer<T> m(s.per_step(), ins.count);
        const PlaneBuffer<T> sums(ins.count, back.x.channels, s.taps);
        std::fill(sums.get().data, sums.get(s.taps).data, T{0});
        PrefetchQueue prefetch;
        for (std::int64_t step = steps.begin; step < steps.begin + steps.count; ++step) {
          ring.move_to(step);
          back.note(Tiles<T>::transform_output_gradient(x, back.tiling, ring.tiles, ins, m.get()));
          ring.plan(prefetch, u.has_value());
          Tiles<T>::plan_pixels(prefetch, x, back.tiling, ring.next_tiles, ins, 0);
          add_products(back, ring, m.get(), sums, prefetch);
          if (u) write_step<T>(back, ring, u->sets, m.get(), nullptr, prefetch);
        }
        for (std::int64_t tap = 0; tap < s.taps; ++tap)
          Tiles<T>::restore_filter_gradient(sums.get(tap), ins, {0, back.x.channels}, false,
                                            own.turned()[tap]);
      });
}

template void sweep_forward(const Problem<float>&, const Filters<float>&, const Tensor&,
                            const float*, PixelReader*);
template void sweep_forward(const Problem<double>&, const Filters<double>&, const Tensor&,
                            const double*, PixelReader*);
template void sweep_back(const Problem<float>&, const Filters<float>*, const JoinedImages<float>&,
                         const Filters<float>&);
template void sweep_back(const Problem<double>&, const Filters<double>*,
                         const JoinedImages<double>&, const Filters<double>&);

}  // namespace spool::cpu::winograd
