#include "cpu/winograd/one_strip.hpp"

#include <atomic>
#include <utility>

#include "core/derived.hpp"

namespace spool::cpu::winograd {
namespace {

constexpr int filter_taps = 9;
template <class T>
constexpr std::int64_t slab_of_filters = slab_width * filter_taps * lanes<T>;

/// The filters in the order in which they are read: [packet of outputs, input, tap, lane].
template <class T>
struct OrderedFilters {
  OrderedFilters(const Filters<T>& filters, std::int64_t ins, std::int64_t outs)
      : memory(ins * outs * filter_taps) {
    parallel_for(ins, grain_for(outs * filter_taps), [&](std::int64_t begin, std::int64_t end) {
      Packet<T> squares{};
      for (std::int64_t in = begin; in < end; ++in) {
        for (std::int64_t out = 0; out < outs; out += lanes<T>) {
          for (int tap = 0; tap < filter_taps; ++tap) {
            const Packet<T> value = load(filters.at(in, out, tap / 3, tap % 3));
            store(&memory[(out * ins * filter_taps) + (((in * filter_taps) + tap) * lanes<T>)],
                  value);
            squares += value * value;
          }
        }
      }
      if (!(Eigen::internal::predux(squares) < largest_ordinary * largest_ordinary))
        is_alarmed = true;
    });
  }

  Scratch<T> memory;
  std::atomic<bool> is_alarmed = false;
};

/// The planes of one slab of a strip. Their stride is a constant, which needs no register.
constexpr std::int64_t strip_plane = (strip_tiles | 1) * slab_width;

/// Adds the terms of one slab of inputs to the six planes of a row, for one packet of outputs. A
/// transformed filter is a polynomial's value at a point, here by Horner's rule, and Lagrange's
/// denominators are left for later. Each row fetches a sixth of the filters of the slab after the
/// next.
template <class T, int Row>
[[gnu::noinline]] void add_plane_row(const T* taps, const T* v, std::int64_t ins, T* m) {
  using K = Points<T>;
  const auto value_at = [](int point, const auto& term) -> Packet<T> {
    if (point % (input_size - 1) == 0) return term(point == 0 ? 0 : 2);
    const T x = point <= 2 ? K::p : K::q;
    return point % 2 == 1 ? term(0) + (x * (term(1) + (x * term(2))))
                          : term(0) - (x * (term(1) - (x * term(2))));
  };
  const T* const first = taps;
  std::int64_t ahead = (2 * slab_of_filters<T>)+(Row * slab_of_filters<T> / input_size);
  v += strip_plane * input_size * Row;
  m += strip_plane * input_size * Row;
  Packet<T> sums[input_size][strip_tiles];
  const auto each_sum = [&](const auto& use) {
#pragma GCC unroll 24
    for (int i = 0; i < input_size * strip_tiles; ++i)
      use(sums[i / strip_tiles][i % strip_tiles],
          m + (i / strip_tiles * strip_plane) + (i % strip_tiles * slab_width));
  };
  each_sum([](Packet<T>& sum, const T* at) { sum = load(at); });
#pragma GCC unroll 1
  for (const T* const end = v + ins; v != end;
       ++v, taps += filter_taps * lanes<T>, ahead += 3 * lanes<T> / 2) {
    prefetch(first, ahead);
    prefetch(first, ahead + lanes<T>);
    Line<T, 3> line;
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c)
      line[c] = value_at(Row, [&](int r) { return load_once(taps + (((3 * r) + c) * lanes<T>)); });
#pragma GCC unroll 6
    for (int j = 0; j < input_size; ++j) {
      const Packet<T> u = value_at(j, [&](int c) { return line[c]; });
#pragma GCC unroll 4
      for (int t = 0; t < strip_tiles; ++t)
        sums[j][t] += u * v[(j * strip_plane) + (t * slab_width)];
    }
  }
  each_sum([](const Packet<T>& sum, T* at) { store(at, sum); });
}

template <class T>
void apply_denominators(T* m) {
  using K = Points<T>;
  constexpr std::array<T, input_size> factors = {K::at_0, K::at_p, K::at_p, K::at_q, K::at_q, 1};
  for (int plane = 0; plane < planes; ++plane) {
    for (int t = 0; t < strip_tiles; ++t) {
      T* const sum = m + (plane * strip_plane) + (t * slab_width);
      store(sum, load(sum) * (factors[plane / input_size] * factors[plane % input_size]));
    }
  }
}

}  // namespace

template <class T>
void convolve_one_strip(const Problem<T>& p, const Filters<T>& filters, const Tensor& weight,
                        const T* bias) {
  const std::int64_t ins = p.x.channels;
  auto ordered = kept_form<OrderedFilters<T>>(weight, {}, filters, ins, p.y.channels);
  if (!ordered) ordered = std::make_shared<OrderedFilters<T>>(filters, ins, p.y.channels);
  p.note(ordered->is_alarmed);
  const std::int64_t slabs = ceil_div(ins, slab_width);
  const Span tiles = {0, p.tiling.count};
  const PlaneBuffer<T> v(strip_tiles, slab_width, slabs);
  parallel_for(slabs, grain_for(std::int64_t{planes} * strip_tiles * slab_width),
               [&](std::int64_t begin, std::int64_t end) {
                 if (tiles.count < strip_tiles) std::fill(v.get(begin).data, v.get(end).data, T{0});
                 for (std::int64_t slab = begin; slab < end; ++slab)
                   p.transform_input(tiles, piece(slab, slab_width, ins), v.get(slab));
               });

  parallel_for(p.y.channels / lanes<T>, 1, [&](std::int64_t begin, std::int64_t end) {
    const PlaneBuffer<T> m(strip_tiles, lanes<T>);
    for (std::int64_t out = begin * lanes<T>; out < end * lanes<T>; out += lanes<T>) {
      std::fill(m.get().data, m.get(1).data, T{0});
      const T* const taps = &ordered->memory[out * ins * filter_taps];
      for (std::int64_t slab = 0; slab < slabs; ++slab) {
        [&]<int... Row>(std::integer_sequence<int, Row...>) {
          (add_plane_row<T, Row>(taps + (slab * slab_of_filters<T>), v.get(slab).data,
                                 piece(slab, slab_width, ins).count, m.get().data),
           ...);
        }(std::make_integer_sequence<int, input_size>());
      }
      apply_denominators(m.get().data);
      Tiles<T>::restore_output(m.get(), p.tiling, tiles, {out, lanes<T>}, bias, p.y);
    }
  });
}

template void convolve_one_strip(const Problem<float>&, const Filters<float>&, const Tensor&,
                                 const float*);
template void convolve_one_strip(const Problem<double>&, const Filters<double>&, const Tensor&,
                                 const double*);

}  // namespace spool::cpu::winograd
