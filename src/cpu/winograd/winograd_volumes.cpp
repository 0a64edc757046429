// A convolution of volumes is a sum of convolutions of neighbouring slices. A block of tiles goes
// down the depth with the last few slices in a ring, so each is transformed once, and the sum is
// taken before the transform back:
//
//     M[z][tile, out] = sum over taps of V[z + tap][tile, in] * U[tap][in, out]
//
// Small slices go several to a step, so that the filters are read less often. Those that a step
// reads then lie end to end, and each tap starts one slice further on.
//
// The filters' gradient takes the same ring, of the output's gradient: see `both_gradients`.

#include "cpu/winograd/winograd_volumes.hpp"

#include <algorithm>
#include <atomic>
#include <optional>

namespace spool::cpu::winograd {
namespace {

constexpr std::int64_t most_tiles_per_step = 32;
/// With no more pairs of channels than this, the filters and their sums stay in the cache beside
/// the ring.
constexpr std::int64_t cached_pairs = 16L * 32;

/// A sweep from the volumes `from`, through which the ring goes, to volumes shaped like `to`.
template <class T>
struct DepthSweep {
  DepthSweep(const JoinedImages<T>& from, const JoinedImages<T>& to, std::int64_t taps,
             std::int64_t depth_padding, Pair padding, Pair dilation)
      : from(from),
        to(to),
        taps(taps),
        depth_padding(depth_padding),
        padding(padding),
        tiling(to.samples * to.depth, {to.height, to.width}, dilation),
        per_slice(tiling.down.count * tiling.across.count),
        blocks(ceil_div(per_slice, most_tiles_per_step)),
        block(ceil_div(per_slice, blocks)),
        layers(ceil_div(to.depth, most_slices())),
        slices(ceil_div(to.depth, layers)),
        width(std::min(most_columns<T>, outs())),
        panels(ceil_div(outs(), width)) {}

  [[nodiscard]] std::int64_t ins() const { return from.channels; }
  [[nodiscard]] std::int64_t outs() const { return to.channels; }
  [[nodiscard]] Span panel(std::int64_t i) const {
    return {i * width, std::min(width, outs() - (i * width))};
  }
  [[nodiscard]] std::int64_t most_slices() const {
    return std::max<std::int64_t>(
        std::min(most_tiles_per_step / per_slice, to.samples * to.depth / available_threads()), 1);
  }
  /// A step is one block of one layer of slices.
  [[nodiscard]] std::int64_t steps() const { return to.samples * blocks * layers; }
  [[nodiscard]] std::int64_t per_step() const { return slices * block; }
  [[nodiscard]] std::int64_t grain() const {
    return grain_for(planes * taps * per_step() * ins() * outs(), products_per_thread);
  }
  void note(bool alarm) const {
    if (alarm) is_alarmed = true;
  }

  const JoinedImages<T>& from;
  const JoinedImages<T>& to;
  std::int64_t taps;
  std::int64_t depth_padding;
  Pair padding;
  Tiling tiling;
  std::int64_t per_slice;  // of tiles, like the size of a block
  std::int64_t blocks, block;
  std::int64_t layers, slices;  // of a volume, and of a layer
  std::int64_t width, panels;   // of output channels
  mutable std::atomic<bool> is_alarmed = false;
};

/// The transformed slices that one step reads.
template <class T>
class Ring {
 public:
  Ring(const DepthSweep<T>& s, std::int64_t first_step)
      : sweep_(s),
        slots_(s.slices == 1 ? s.block : (s.slices + s.taps - 1) * s.block, s.ins(),
               s.slices == 1 ? s.taps : 1),
        first_step_(first_step) {}

  /// Steps come in order. It plans to fetch the slices that the next one will transform.
  void move_to(std::int64_t step, PrefetchQueue& prefetch) {
    const DepthSweep<T>& s = sweep_;
    const std::int64_t number = step / s.layers % s.blocks;
    const std::int64_t first = part_begin(s.per_slice, s.blocks, number);
    const std::int64_t count = part_begin(s.per_slice, s.blocks, number + 1) - first;
    const std::int64_t sample = step / s.layers / s.blocks;
    const auto in_slices = [&](const JoinedImages<T>& of, std::int64_t z, std::int64_t slices) {
      return Span{(((sample * of.depth) + z) * s.per_slice) + first, slices * count};
    };
    const std::int64_t z = step % s.layers * s.slices;
    const std::int64_t slices = std::min(s.slices, s.to.depth - z);
    tiles = in_slices(s.to, z, slices);
    top_ = z - s.depth_padding;
    const JoinedImages<T>& source = s.from;
    taps.begin = std::max<std::int64_t>(1 - slices - top_, 0);
    taps.count = std::max<std::int64_t>(std::min(s.taps, source.depth - top_) - taps.begin, 0);
    const bool is_new = z == 0 || step == first_step_ || s.slices > 1;
    for (std::int64_t i = is_new ? taps.begin : std::max(taps.begin, s.taps - 1);
         i < taps.begin + taps.count + slices - 1; ++i) {
      // A slice of the padding is read from below the first one, where there are only zeros.
      const bool is_inside = top_ + i >= 0 && top_ + i < source.depth;
      s.note(Tiles<T>::transform_input(source, is_inside ? s.padding : Pair{-source.height, 0},
                                       s.tiling, in_slices(source, is_inside ? top_ + i : 0, 1),
                                       {0, s.ins()}, (*this)[i]));
    }
    prefetch.clear();
    const std::int64_t next = top_ + s.taps + slices - 1;
    if (next >= 0 && next < source.depth)
      Tiles<T>::plan_pixels(prefetch, source, s.tiling, in_slices(source, next, slices),
                            {0, s.ins()}, 0);
  }

  Planes<T> operator[](std::int64_t tap) const {
    return sweep_.slices == 1 ? slots_.get((top_ + tap) % sweep_.taps)
                              : slots_.get().from_row(tap * sweep_.block);
  }

  Span tiles = {};  ///< Of the step's own slices.
  Span taps = {};   ///< Those that are not wholly in the padding.

 private:
  const DepthSweep<T>& sweep_;
  PlaneBuffer<T> slots_;
  std::int64_t first_step_;
  std::int64_t top_ = 0;
};

/// The filters in the transformed domain, a set of planes for each panel of each tap.
template <class T>
struct DeepPlanes {
  DeepPlanes(const DepthSweep<T>& s, const DeepFilters<T>& filters)
      : sets(s.ins(), s.width, s.taps * s.panels) {
    parallel_for(s.taps * s.panels, grain_for(planes * s.ins() * s.width),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i)
                     s.note(Tiles<T>::transform_filters(filters[i / s.panels], {0, s.ins()},
                                                        s.panel(i % s.panels), sets.get(i)));
                 });
  }

  /// Writes the tiles of a step, by way of `m`.
  void apply(const DepthSweep<T>& s, const Ring<T>& ring, Planes<T> m, const T* bias,
             PrefetchQueue& prefetch) const {
    const bool streams = s.ins() * s.outs() > cached_pairs;
    Tiles<T>::plan_pixels(prefetch, s.to, s.tiling, ring.tiles, {0, s.outs()}, 0);
    // Filters that stream are taken a tap at a time, and others up to three at once.
    std::array<std::array<std::int64_t, 2>, 2> more{};
    const std::int64_t together = streams ? 1 : 1 + std::ssize(more);
    for (std::int64_t panel = 0; panel < s.panels; ++panel) {
      for (std::int64_t i = 0; i < ring.taps.count; i += together) {
        const std::int64_t tap = ring.taps.begin + i;
        const std::int64_t count = std::min(together, ring.taps.count - i);
        const Planes<T> u = sets.get((tap * s.panels) + panel);
        for (std::int64_t k = 1; k < count; ++k)
          more.at(k - 1) = {ring[tap + k].data - ring[tap].data,
                            sets.get(((tap + k) * s.panels) + panel).data - u.data};
        multiply<T>({.a = ring[tap],
                     .b = u,
                     .c = m,
                     .rows = ring.tiles.count,
                     .depth = s.ins(),
                     .width = s.panel(panel).count,
                     .accumulate = i > 0,
                     .streamed = streams ? &u : nullptr,
                     .more = std::span(more).first(count - 1)},
                    prefetch);
      }
      Tiles<T>::restore_output(m, s.tiling, ring.tiles, s.panel(panel), bias, s.to);
    }
  }

  PlaneBuffer<T> sets;
};

template <class T>
void sweep_forward(const DepthSweep<T>& s, const DeepFilters<T>& filters, const T* bias,
                   PixelReader* reader) {
  const DeepPlanes<T> u(s, filters);
  parallel_for(s.steps(), s.grain(), [&](std::int64_t begin, std::int64_t end) {
    Ring<T> ring(s, begin);
    const PlaneBuffer<T> m(s.per_step(), s.width);
    PrefetchQueue prefetch;
    for (std::int64_t step = begin; step < end; ++step) {
      ring.move_to(step, prefetch);
      u.apply(s, ring, m.get(), bias, prefetch);
      s.tiling.show(ring.tiles, reader);
    }
  });
}

/// Adds to each tap's set of `sums` the product of `m`, transposed, and that tap of the ring.
template <class T>
void add_products(const DepthSweep<T>& s, const Ring<T>& ring, Planes<T> m,
                  const PlaneBuffer<T>& sums, PrefetchQueue& prefetch) {
  const bool streams = s.ins() * s.outs() > cached_pairs;
  // Taps of one slab each are taken as the slabs of one wider product.
  const std::int64_t together =
      s.ins() == slab_width && !streams ? ceil_div(most_columns<T>, slab_width) : 1;
  const std::int64_t end = ring.taps.begin + ring.taps.count;
  for (std::int64_t tap = ring.taps.begin; tap < end; tap += together) {
    const std::int64_t count = std::min(together, end - tap);
    for (std::int64_t out = 0; out < s.ins(); out += most_columns<T>) {
      PlaneProducts<T> p = {.a = m,
                            .b = ring[tap].from_column(out),
                            .c = sums.get(tap).from_column(out),
                            .rows = s.outs(),
                            .depth = ring.tiles.count,
                            .width = count * std::min(most_columns<T>, s.ins() - out),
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

/// One worker's part of the filters' gradient, and of the input's if there is a `u`. `s` goes from
/// the output's gradient to the input's.
template <class T>
void sweep_back(const DepthSweep<T>& s, const DeepPlanes<T>* u, const JoinedImages<T>& x,
                Span steps, const DeepFilters<T>& gradient) {
  const Span ins = {0, s.outs()};
  Ring<T> ring(s, steps.begin);
  const PlaneBuffer<T> m(s.per_step(), ins.count);
  const PlaneBuffer<T> sums(ins.count, s.ins(), s.taps);
  std::fill(sums.get().data, sums.get(s.taps).data, T{0});
  PrefetchQueue prefetch;
  for (std::int64_t step = steps.begin; step < steps.begin + steps.count; ++step) {
    ring.move_to(step, prefetch);
    s.note(Tiles<T>::transform_output_gradient(x, s.tiling, ring.tiles, ins, m.get()));
    Tiles<T>::plan_pixels(prefetch, x, s.tiling,
                          {ring.tiles.begin + (s.slices * s.per_slice), ring.tiles.count}, ins, 0);
    add_products(s, ring, m.get(), sums, prefetch);
    if (u != nullptr) u->apply(s, ring, m.get(), nullptr, prefetch);
  }
  for (std::int64_t tap = 0; tap < s.taps; ++tap)
    Tiles<T>::restore_filter_gradient(sums.get(tap), ins, {0, s.ins()}, false,
                                      gradient[s.taps - 1 - tap].turned());
}

}  // namespace

template <class T>
bool VolumePasses<T>::convolve(const Convolution& conv, const JoinedImages<T>& x,
                               const DeepFilters<T>& filters, const T* bias,
                               const JoinedImages<T>& y, PixelReader* reader) {
  const DepthSweep<T> s(x, y, filters.taps, conv.depth.padding, conv.padding, conv.dilation);
  sweep_forward(s, filters, bias, reader);
  return s.is_alarmed;
}

template <class T>
bool VolumePasses<T>::go_back(const Convolution& conv, const JoinedImages<T>& x,
                              const DeepFilters<T>& filters, const JoinedImages<T>& y,
                              const T* bias, const JoinedImages<T>* dx,
                              const DeepFilters<T>* gradient) {
  const DepthSweep<T> s(y, dx != nullptr ? *dx : x, filters.taps,
                        filters.taps - 1 - conv.depth.padding,
                        opposite(conv.padding, conv.dilation), conv.dilation);
  const bool shares = dx != nullptr && gradient != nullptr && s.ins() * s.outs() <= cached_pairs;
  if (dx != nullptr && !shares) sweep_forward(s, filters.reversed(), bias, nullptr);
  if (gradient == nullptr) return s.is_alarmed;
  std::optional<DeepPlanes<T>> u;
  if (shares) u.emplace(s, filters.reversed());
  const std::int64_t workers =
      std::clamp<std::int64_t>(s.steps() / s.grain(), 1, available_threads());
  sum_shares(s.steps(), workers, 9 * s.taps * s.ins() * s.outs(), gradient->first.data,
             [&](Span steps, T* memory) {
               DeepFilters<T> own = *gradient;
               own.first.data = memory;
               sweep_back(s, u ? &*u : nullptr, x, steps, own);
             });
  return s.is_alarmed;
}

template struct VolumePasses<float>;
template struct VolumePasses<double>;

}  // namespace spool::cpu::winograd
