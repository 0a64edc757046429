#include "cpu/winograd/winograd_planes.hpp"

#include <utility>

namespace spool::cpu::winograd {
namespace {

/// Keeps `Rows` x `Packets` of one plane of C in registers over the whole depth.
template <class T, int Rows, int Packets, bool Transposed>
[[gnu::flatten]] void tile(const PlaneProducts<T>& p, const T* a_start, const T* b_start, T* c,
                           Fetcher first, Fetcher second) {
  const auto packet = [](int j, std::int64_t slab_stride) {
    return (j * lanes<T> / slab_width * slab_stride) + (j * lanes<T> % slab_width);
  };
  constexpr std::int64_t a_row = Transposed ? 1 : slab_width;
  const std::int64_t b_slab = p.b.slab_stride;
  const std::int64_t c_slab = p.c.slab_stride;
  Packet<T> sums[Rows][Packets] = {};
  const T* a = a_start;
  const T* b = b_start;
  const auto add_term = [&] {
    Packet<T> row[Packets];
    for (int j = 0; j < Packets; ++j) row[j] = load_once(b + packet(j, b_slab));
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      const Packet<T> factor = broadcast(a[r * a_row]);
      for (int j = 0; j < Packets; ++j) sums[r][j] += factor * row[j];
    }
    a += Transposed ? slab_width : 1;
    b += slab_width;
  };
  for (std::size_t next = 0;; ++next) {
    std::int64_t left = p.depth;
    for (; left >= slab_width; left -= slab_width) {
#pragma GCC unroll 1
      for (int k = 0; k < slab_width; k += 2) {
        first.fetch();
        add_term();
        second.fetch();
        add_term();
      }
      if (!Transposed) a += p.a.slab_stride - slab_width;
    }
#pragma GCC unroll 1
    for (; left > 0; --left) {
      first.fetch();
      add_term();
    }
    if (next == p.more.size()) break;
    a = a_start + p.more[next][0];
    b = b_start + p.more[next][1];
  }

  const auto finish = [&](const auto& start) {
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      for (int j = 0; j < Packets; ++j) {
        T* const to = c + packet(j, c_slab) + (r * slab_width);
        store(to, start(sums[r][j], to));
      }
    }
  };
  if (p.accumulate) {
    finish([](Packet<T> sum, const T* to) { return sum + load(to); });
  } else {
    finish([](Packet<T> sum, const T*) { return sum; });
  }
}

/// Some rows of C, and the tile that has that many.
template <class T>
struct Strip {
  decltype(&tile<T, 1, 1, false>) multiply;
  std::int64_t a_offset;
  std::int64_t c_offset;
};

/// Cuts the rows into strips, evenly, since a low one would wait for its own sums. Returns their
/// number.
template <class T, int Packets, bool Transposed>
std::int64_t cut(const PlaneProducts<T>& p, Strip<T>* strips) {
  constexpr int highest = Packets * 8 > registers / 2 ? 6 : 8;
  constexpr int tall = Packets == 1 && registers == 32 ? 16 : highest;
  static constexpr auto tiles = []<int... Less>(std::integer_sequence<int, Less...>) {
    return std::array{&tile<T, Less + 1, Packets, Transposed>...};
  }(std::make_integer_sequence<int, highest>());
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < p.rows; ++count) {
    // A strip of a transposed A ends with its slab.
    const std::int64_t left =
        std::min(p.rows - row, Transposed ? slab_width - (row % slab_width) : p.rows);
    const std::int64_t rows =
        tall > highest && left >= tall ? tall : ceil_div(left, ceil_div(left, highest));
    strips[count] = {rows == tall ? &tile<T, tall, Packets, Transposed> : tiles[rows - 1],
                     (Transposed ? p.a.at(0, row) : p.a.at(row, 0)) - p.a.data, row * slab_width};
    row += rows;
  }
  return count;
}

}  // namespace

template <class T>
void multiply(const PlaneProducts<T>& p, PrefetchQueue& prefetch) {
  // 16 rows make at most 3 strips.
  std::array<Strip<T>, most_rows / 4> strips;
  constexpr int most_packets = most_columns<T> / lanes<T>;
  static constexpr auto cutters = []<int... Less>(std::integer_sequence<int, Less...>) {
    return std::array{std::array{&cut<T, Less + 1, false>, &cut<T, Less + 1, true>}...};
  }(std::make_integer_sequence<int, most_packets>());
  const std::int64_t count =
      cutters[(p.width - 1) / lanes<T>][p.transposes_a ? 1 : 0](p, strips.data());
  const std::int64_t fetches =
      (1 + std::ssize(p.more)) * ((p.depth + 1) / 2);  // By each tile, from each of two sources.
  const std::int64_t plane_bytes = p.streamed != nullptr ? p.streamed->plane_stride * sizeof(T) : 0;
  const auto step = static_cast<std::uintptr_t>(
      std::min(ceil_div(plane_bytes, std::max<std::int64_t>(count * fetches, 1)), cache_line));
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    const T* const a = p.a.data + (plane * p.a.plane_stride);
    const T* const b = p.b.data + (plane * p.b.plane_stride);
    T* const c = p.c.data + (plane * p.c.plane_stride);
    for (std::int64_t i = 0; i < count; ++i) {
      const Fetcher first = prefetch.take(fetches);
      const Fetcher second = p.streamed == nullptr
                                 ? prefetch.take(fetches)
                                 : Fetcher{reinterpret_cast<std::uintptr_t>(p.streamed->data) +
                                               ((plane + 1) * plane_bytes) + (i * fetches * step),
                                           step};
      strips[i].multiply(p, a + strips[i].a_offset, b, c + strips[i].c_offset, first, second);
    }
  }
}

template void multiply(const PlaneProducts<float>&, PrefetchQueue&);
template void multiply(const PlaneProducts<double>&, PrefetchQueue&);

}  // namespace spool::cpu::winograd
