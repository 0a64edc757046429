#include "cpu/products/panel.hpp"

#include <algorithm>

namespace spool::cpu {

namespace {

template <std::int64_t Value>
using Constant = std::integral_constant<std::int64_t, Value>;

/// Where the last packet of a row starts, and how much of it is used. In a row of more than one it
/// is whole, and overlaps the one before it if need be.
template <class Start, class Count>
struct LastPacket {
  Start start;
  Count count;
};

/// How a tile multiplies.
enum class Terms : std::uint8_t { plain, fetching, pairs };

template <Terms Kind, class P>
[[gnu::always_inline]] inline P with_product(P sum, P a, P b) {
  if constexpr (Kind == Terms::pairs) {
    // By name, so that kernels that are compiled for any AVX-512 have it too.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  } else {
    return sum + (a * b);
  }
}

/// `Rows` x `Packets` of C, starting at row `first`, summed in registers over the whole depth.
template <class T, int Rows, int Packets, Terms Kind, class Last>
[[gnu::always_inline]] inline void tile(const PanelProduct<T>& p, std::int64_t first, Last last) {
  const T* a[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[first + r];

  for (int r = 0; Packets > 1 && p.fetches_next && r < Rows; ++r) {
    for (std::int64_t at = 0; at < Packets * lanes<T>; at += cache_line / sizeof(T))
      prefetch(p.c + p.c_rows[first + r], p.width + at);
  }

  for (int r = 0; p.finish != nullptr && p.finish->addend != nullptr && r < Rows; ++r) {
    for (std::int64_t at = 0; at < Packets * lanes<T>; at += cache_line / sizeof(T))
      prefetch(p.finish->addend, (p.c - p.finish->out) + p.c_rows[first + r] + at);
  }

  Packet<T> sums[Rows][Packets] = {};
  const T* b = p.b;
  [[maybe_unused]] Fetcher fetcher = {};
  if constexpr (Kind == Terms::fetching) {  // Each line is asked for twice, which is cheaper than
                                            // skipping a turn.
    fetcher = p.prefetch->take((p.depth + 1) / 2);
    fetcher.step /= 2;
  }
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < p.depth; ++k, b += p.b_stride) {
    const std::int64_t column = p.a_columns[k];
    if constexpr (Kind == Terms::fetching) fetcher.fetch();
    Packet<T> row[Packets];
    for (int j = 0; j + 1 < Packets; ++j) row[j] = load_once(b + (j * lanes<T>));
    row[Packets - 1] = load_once(b + last.start, last.count);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Packet<T> factor = broadcast(a[r][column]);
      for (int j = 0; j < Packets; ++j) sums[r][j] = with_product<Kind>(sums[r][j], factor, row[j]);
    }
  }

  const auto each_sum = [&](const auto& use) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      T* const row = p.c + p.c_rows[first + r];
      for (int j = 0; j + 1 < Packets; ++j) use(sums[r][j], row, j * lanes<T>, Full());
      use(sums[r][Packets - 1], row, last.start, last.count);
    }
  };
  if (p.accumulate) {
    each_sum([](Packet<T>& sum, T* row, auto at, auto count) { sum += load(row + at, count); });
  } else if (p.bias != nullptr) {
    each_sum([&](Packet<T>& sum, T*, auto at, auto count) { sum += load(p.bias + at, count); });
  }
  if (p.finish != nullptr) {
    each_sum([finish = *p.finish](Packet<T>& sum, T* row, auto at, auto count) {
      sum = finish(sum, row + at, count);
    });
  }
  each_sum([](Packet<T>& sum, T* row, auto at, auto count) { store(row + at, sum, count); });
}

template <class T, int Packets, Terms Kind, class Last>
[[gnu::flatten, gnu::noinline]] void tiles(const PanelProduct<T>& product, Last last) {
  const PanelProduct<T> p = product;  // A local copy, which no store can change.
  // A tile of one or two rows would wait for its own sums, so it borrows from the one before.
  std::int64_t row = 0;
  constexpr int most = std::min(8, (registers - 1 - Packets) / Packets);
  for (; row + most + (most > 4 ? 3 : 0) <= p.rows || row + most == p.rows; row += most)
    tile<T, most, Packets, Kind>(p, row, last);
  if (most > 5 && p.rows - row == 5) return tile<T, std::min(most, 5), Packets, Kind>(p, row, last);
  for (; most > 4 && row + 4 <= p.rows; row += 4) tile<T, 4, Packets, Kind>(p, row, last);
  if (p.rows - row == 3) tile<T, 3, Packets, Kind>(p, row, last);
  if (p.rows - row == 2) tile<T, 2, Packets, Kind>(p, row, last);
  if (p.rows - row == 1) tile<T, 1, Packets, Kind>(p, row, last);
}

template <class T>
constexpr LastPacket<Constant<panel_width<T> - lanes<T>>, Full> usual_end{};

template <Terms Kind, class T>
void multiply_as(const PanelProduct<T>& product) {
  const std::int64_t width = product.width;
  if (width == panel_width<T>) return tiles<T, panel_packets, Kind>(product, usual_end<T>);
  if (width == 2 * lanes<T>)
    return tiles<T, 2, Kind>(product, LastPacket<Constant<lanes<T>>, Full>());
  if (width <= lanes<T>)
    return tiles<T, 1, Kind>(product, LastPacket<Constant<0>, std::int64_t>{{}, width});
  const LastPacket<std::int64_t, Full> overlapping = {width - lanes<T>, {}};
  if (width <= 2 * lanes<T>) return tiles<T, 2, Kind>(product, overlapping);
  if (width <= 3 * lanes<T>) return tiles<T, 3, Kind>(product, overlapping);
  tiles<T, widest_packets, Kind>(product, overlapping);
}

}  // namespace

template <class T>
void multiply(const PanelProduct<T>& product) {
  if constexpr (lanes<T> == 16) {
    if (product.holds_pairs) return multiply_as<Terms::pairs>(product);
  }
  if (product.width == panel_width<T> && product.prefetch != nullptr)
    return tiles<T, panel_packets, Terms::fetching>(product, usual_end<T>);
  multiply_as<Terms::plain>(product);
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);

}  // namespace spool::cpu
