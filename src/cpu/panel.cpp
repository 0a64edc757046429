#include "cpu/panel.hpp"

#include <algorithm>

namespace spool::cpu {
namespace {

/// `Rows` x `Packets` of C, starting at row `first`, summed in registers over the whole depth.
template <class T, int Rows, int Packets, class Count>
[[gnu::always_inline]] inline void tile(const PanelProduct<T>& p, std::int64_t first,
                                        Count last_count) {
  const T* a[Rows];
  for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[first + r];
  Packet<T> sums[Rows][Packets] = {};

  const T* b = p.b;
  for (std::int64_t k = 0; k < p.depth; ++k, b += p.b_stride) {
    const std::int64_t column = p.a_columns[k];
    Packet<T> row[Packets];
    for (int j = 0; j < Packets; ++j) row[j] = load(b + (j * lanes<T>));
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Packet<T> factor = broadcast(a[r][column]);
      for (int j = 0; j < Packets; ++j) sums[r][j] += factor * row[j];
    }
  }

  const auto finish = [&](T* row, int j, Packet<T> sum, auto count) {
    const T* start = p.accumulate ? row : p.bias;
    store(row + (j * lanes<T>), start != nullptr ? sum + load(start + (j * lanes<T>), count) : sum,
          count);
  };
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    T* row = p.c + p.c_rows[first + r];
    if constexpr (Packets == 2) finish(row, 0, sums[r][0], Full());
    finish(row, Packets - 1, sums[r][Packets - 1], last_count);
  }
}

/// Takes a copy, so that the compiler knows that no store changes it.
template <class T, int Packets, class Count>
void tiles(const PanelProduct<T> p, Count last_count) {
  std::int64_t row = 0;
  for (; row + tile_rows <= p.rows; row += tile_rows)
    tile<T, tile_rows, Packets>(p, row, last_count);
  for (; row + 4 <= p.rows; row += 4) tile<T, 4, Packets>(p, row, last_count);
  for (; row + 2 <= p.rows; row += 2) tile<T, 2, Packets>(p, row, last_count);
  if (row < p.rows) tile<T, 1, Packets>(p, row, last_count);
}

}  // namespace

template <class T>
void multiply(const PanelProduct<T>& product) {
  if (product.width == 2 * lanes<T>) {
    tiles<T, 2>(product, Full());
  } else if (product.width > lanes<T>) {
    tiles<T, 2>(product, product.width - lanes<T>);
  } else if (product.width == lanes<T>) {
    tiles<T, 1>(product, Full());
  } else {
    tiles<T, 1>(product, product.width);
  }
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);

}  // namespace spool::cpu
