#include "cpu/winograd/winograd_planes.hpp"

#include <utility>

#include "cpu/simd/shuffle.hpp"

namespace spool::cpu::winograd {
namespace {

/// A narrow tile loads a number of A for every multiplication or two, which some processors cannot
/// do at 512 bits. So it broadcasts two neighbours at once, to the even lanes and the odd ones:
/// two terms of a sum or, if A is transposed, one term of two rows. With `x` and `y` their rows of
/// B,
///
///     A          a0  a1  a0  a1 ...
///     straight   x0  y1  x2  y3 ...
///     crossed    x1  y0  x3  y2 ...
template <class T, int Packets, bool Transposed>
constexpr bool is_paired = lanes<T> == 16 && Packets <= (Transposed ? 2 : 1);

constexpr int straight(int i) { return i + (i % 2 * 16); }
constexpr int crossed(int i) { return (i ^ 1) + (i % 2 * 16); }

/// `Rows` x `Packets` of one plane of C, in registers.
template <class T, int Rows, int Packets, bool Transposed>
struct PlainSums {
  /// One term.
  void add(const T* a, const std::array<Packet<T>, Packets>& b) {
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      const Packet<T> factor = broadcast(a[Transposed ? r : r * slab_width]);
      for (int j = 0; j < Packets; ++j) sums[r][j] += factor * b[j];
    }
  }
  /// Two terms.
  void add(const T* a, const auto& read_row) {
    add(a, read_row(0));
    add(a + (Transposed ? slab_width : 1), read_row(1));
  }
  [[nodiscard]] Packet<T> total(int r, int j) const { return sums[r][j]; }

  Packet<T> sums[Rows][Packets] = {};
};

/// The same by pairs. One that is half outside A meets the zeros that fill its packet.
template <class T, int Rows, int Packets, bool Transposed>
struct PairedSums {
  using Row = std::array<Packet<T>, Packets>;
  static constexpr int pairs = Transposed ? (Rows + 1) / 2 : Rows;

  void add(const T* a, const Row& x, const Row& y) {
    Packet<T> b[Packets][2];
    for (int j = 0; j < Packets; ++j) {
      b[j][0] = Transposed ? x[j] : shuffled<straight>(x[j], y[j]);
      b[j][1] = shuffled<crossed>(x[j], y[j]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < pairs; ++i) {
      const Packet<T> factors = repeated<2>(a + (i * (Transposed ? 2 : slab_width)));
      for (int j = 0; j < Packets; ++j) {
        sums[i][j][0] += factors * b[j][0];
        sums[i][j][1] += factors * b[j][1];
      }
    }
  }
  void add(const T* a, const Row& b) { add(a, b, Transposed ? b : Row{}); }
  void add(const T* a, const auto& read_row) {
    if (!Transposed) return add(a, read_row(0), read_row(1));
    add(a, read_row(0));
    add(a + slab_width, read_row(1));
  }
  [[nodiscard]] Packet<T> total(int r, int j) const {
    const auto& [own, swapped] = sums[Transposed ? r / 2 : r][j];
    const Packet<T> other = shuffled<crossed>(swapped, swapped);
    if (!Transposed) return own + other;
    return r % 2 == 0 ? shuffled<straight>(own, other) : shuffled<straight>(other, own);
  }

  Packet<T> sums[pairs][Packets][2] = {};
};

template <class T, int Rows, int Packets, bool Transposed>
[[gnu::flatten]] void tile(const PlaneProducts<T>& p, const T* a_start, const T* b_start, T* c,
                           Fetcher first, Fetcher second) {
  const auto packet = [](int j, std::int64_t slab_stride) {
    return (j * lanes<T> / slab_width * slab_stride) + (j * lanes<T> % slab_width);
  };
  constexpr std::int64_t a_term = Transposed ? slab_width : 1;
  const std::int64_t run = Transposed ? p.depth : slab_width;
  std::array<std::int64_t, Packets> b_packets{};
  for (int j = 1; j < Packets; ++j)
    b_packets[j] = packet(j, p.b.slab_stride) + p.b_shifts[j * lanes<T> / slab_width];
  const std::int64_t c_slab = p.c.slab_stride;
  std::conditional_t<is_paired<T, Packets, Transposed>, PairedSums<T, Rows, Packets, Transposed>,
                     PlainSums<T, Rows, Packets, Transposed>>
      sums;
  const T* a = a_start;
  const T* b = b_start;
  const auto read_row = [&](int term) {
    (term == 0 ? first : second).fetch();
    std::array<Packet<T>, Packets> row;
    for (int j = 0; j < Packets; ++j) row[j] = load_once(b + (term * slab_width) + b_packets[j]);
    return row;
  };
  for (std::size_t next = 0;; ++next) {
    // Unless it is transposed, A goes on in its next slab.
    for (std::int64_t left = p.depth; left > 0; left -= run, a += p.a.slab_stride - slab_width) {
      const T* const end = b + (std::min(left, run) / 2 * 2 * slab_width);
#pragma GCC unroll 1
      for (; b != end; a += 2 * a_term, b += 2 * slab_width) sums.add(a, read_row);
      if (left <= run) {
        if (left % 2 == 1) sums.add(a, read_row(0));
        break;
      }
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
        store(to, start(sums.total(r, j), to));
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
  constexpr int highest =
      std::min(Transposed || registers < 32 ? 8 : 12, 3 * registers / 4 / Packets);
  constexpr int tall = Transposed && Packets == 1 && registers == 32 ? 16 : highest;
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
