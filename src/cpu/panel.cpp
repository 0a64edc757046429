#include "cpu/panel.hpp"

#include <algorithm>

namespace spool::cpu {

namespace {

/// `Rows` x `Packets` of C, starting at row `first`, summed in registers over the whole depth.
template <class T, int Rows, int Packets, bool Fetches, class Count>
[[gnu::always_inline]] inline void tile(const PanelProduct<T>& p, std::int64_t first,
                                        Count last_count) {
  const T* a[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[first + r];

  Packet<T> sums[Rows][Packets] = {};
  const T* b = p.b;
  [[maybe_unused]] Fetcher fetcher = {};
  if constexpr (Fetches) {  // Each line is asked for twice, which is cheaper than skipping a turn.
    fetcher = p.agenda->take((p.depth + 1) / 2);
    fetcher.step /= 2;
  }
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < p.depth; ++k, b += p.b_stride) {
    const std::int64_t column = p.a_columns[k];
    if constexpr (Fetches) fetcher.fetch();
    Packet<T> row[Packets];
    for (int j = 0; j < Packets; ++j) row[j] = load_once(b + (j * lanes<T>));
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Packet<T> factor = broadcast(a[r][column]);
      for (int j = 0; j < Packets; ++j) sums[r][j] += factor * row[j];
    }
  }

  const auto finish = [&](const auto& start) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      T* const row = p.c + p.c_rows[first + r];
      constexpr std::int64_t last = (Packets - 1) * lanes<T>;
      for (int j = 0; j + 1 < Packets; ++j)
        store(row + (j * lanes<T>), start(sums[r][j], row, j * lanes<T>, Full()));
      store(row + last, start(sums[r][Packets - 1], row, last, last_count), last_count);
    }
  };
  if (p.accumulate) {
    finish([](Packet<T> sum, const T* row, std::int64_t at, auto count) {
      return sum + load(row + at, count);
    });
  } else if (p.bias != nullptr) {
    finish([&](Packet<T> sum, const T*, std::int64_t at, auto count) {
      return sum + load(p.bias + at, count);
    });
  } else {
    finish([](Packet<T> sum, const T*, std::int64_t, auto) { return sum; });
  }
}

template <class T, int Packets, bool Fetches = false, class Count>
[[gnu::flatten, gnu::noinline]] void tiles(const PanelProduct<T>& product, Count last_count) {
  const PanelProduct<T> p = product;  // A local copy, which no store can change.
  // A tile of one or two rows would wait for its own sums, so it borrows from the one before.
  std::int64_t row = 0;
  constexpr int most = std::min(8, (registers - 1 - Packets) / Packets);
  for (; row + most + (most > 4 ? 3 : 0) <= p.rows || row + most == p.rows; row += most)
    tile<T, most, Packets, Fetches>(p, row, last_count);
  if (most > 5 && p.rows - row == 5)
    return tile<T, std::min(most, 5), Packets, Fetches>(p, row, last_count);
  for (; most > 4 && row + 4 <= p.rows; row += 4) tile<T, 4, Packets, Fetches>(p, row, last_count);
  if (p.rows - row == 3) tile<T, 3, Packets, Fetches>(p, row, last_count);
  if (p.rows - row == 2) tile<T, 2, Packets, Fetches>(p, row, last_count);
  if (p.rows - row == 1) tile<T, 1, Packets, Fetches>(p, row, last_count);
}

}  // namespace

template <class T>
void multiply(const PanelProduct<T>& product) {
  const std::int64_t width = product.width;
  if (width == panel_width<T> && product.agenda != nullptr)
    return tiles<T, panel_packets, true>(product, Full());
  if (width == panel_width<T>) return tiles<T, panel_packets>(product, Full());
  if (width == 2 * lanes<T>) return tiles<T, 2>(product, Full());
  if (width <= lanes<T>) return tiles<T, 1>(product, width);
  if (width <= 2 * lanes<T>) return tiles<T, 2>(product, width - lanes<T>);
  if (width <= 3 * lanes<T>) return tiles<T, 3>(product, width - (2 * lanes<T>));
  tiles<T, widest_packets>(product, width - ((widest_packets - 1) * lanes<T>));
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);

}  // namespace spool::cpu
