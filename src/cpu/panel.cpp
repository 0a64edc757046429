#include "cpu/panel.hpp"

#include "core/sizes.hpp"

namespace spool::cpu {

namespace {

/// Moves through memory that is being fetched, by `step` bytes for each term of a sum.
struct Fetcher {
  std::uintptr_t address;
  std::uintptr_t step;
};

/// `Rows` x `Packets` of C, starting at row `first`, summed in registers over the whole depth.
template <class T, int Rows, int Packets, bool Fetches, class Count>
[[gnu::always_inline]] inline void tile(const PanelProduct<T>& p, std::int64_t first,
                                        Count last_count, [[maybe_unused]] Fetcher& fetcher) {
  const T* a[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[first + r];

  Packet<T> sums[Rows][Packets] = {};
  const T* b = p.b;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < p.depth; ++k, b += p.b_stride) {
    const std::int64_t column = p.a_columns[k];
    if constexpr (Fetches) prefetch(fetcher.address += fetcher.step);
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

/// Takes a copy, so that the compiler knows that no store changes it.
template <class T, int Packets, bool Fetches, class Count>
[[gnu::flatten]] void tiles(const PanelProduct<T> p, Count last_count) {
  Fetcher fetcher = {reinterpret_cast<std::uintptr_t>(p.b), 0};
  if (Fetches && p.depth > 0) {
    const auto terms = static_cast<std::uint32_t>(detail::ceil_div(p.rows, tile_rows) * p.depth);
    fetcher = {
        reinterpret_cast<std::uintptr_t>(p.upcoming.data()),
        std::min((static_cast<std::uint32_t>(p.upcoming.size_bytes()) + terms - 1) / terms, 64U)};
  }
  // A tile of one or two rows would wait for its own sums, so it borrows from the one before.
  std::int64_t row = 0;
  constexpr int most = Packets == 3 ? 4 : tile_rows;
  for (; row + most + (most > 4 ? 3 : 0) <= p.rows || row + most == p.rows; row += most)
    tile<T, most, Packets, Fetches>(p, row, last_count, fetcher);
  for (; most > 4 && row + 4 <= p.rows; row += 4)
    tile<T, 4, Packets, Fetches>(p, row, last_count, fetcher);
  if (p.rows - row == 3) tile<T, 3, Packets, Fetches>(p, row, last_count, fetcher);
  if (p.rows - row == 2) tile<T, 2, Packets, Fetches>(p, row, last_count, fetcher);
  if (p.rows - row == 1) tile<T, 1, Packets, Fetches>(p, row, last_count, fetcher);
}

}  // namespace

template <class T>
void multiply(const PanelProduct<T>& product) {
  if (product.width == 2 * lanes<T>) {
    product.upcoming.empty() ? tiles<T, 2, false>(product, Full())
                             : tiles<T, 2, true>(product, Full());
  } else if (product.width > 2 * lanes<T>) {
    tiles<T, 3, false>(product, product.width - (2 * lanes<T>));
  } else if (product.width > lanes<T>) {
    tiles<T, 2, false>(product, product.width - lanes<T>);
  } else if (product.width == lanes<T>) {
    tiles<T, 1, false>(product, Full());
  } else {
    tiles<T, 1, false>(product, product.width);
  }
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);

}  // namespace spool::cpu
