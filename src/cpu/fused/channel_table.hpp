// A channels-last tensor seen as [rows, channels], and the two passes that norms make over it: one
// that sums down the rows, and one that applies a line to each element.
//
// Sums run over short blocks of rows in the tensor's own type, and the blocks are combined in
// double.

#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/total.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/stored.hpp"
#include "spool/tensor.hpp"

namespace spool::cpu {

using detail::Total;

constexpr std::int64_t rows_per_block = 256;
constexpr std::int64_t rows_at_once = 8;
/// The rows are cut into at most this many pieces, whatever the thread count.
constexpr std::int64_t most_pieces = 32;

struct Table {
  Table(std::int64_t channels, std::int64_t rows) : channels(channels), rows(rows) {}
  explicit Table(const Tensor& t) : Table(t.shape()[1], t.numel() / t.shape()[1]) {}
  std::int64_t channels;
  std::int64_t rows;
};

/// Two totals for each channel.
struct Totals {
  explicit Totals(std::int64_t channels) : first(channels), second(channels) {}
  std::vector<double> first;
  std::vector<double> second;
};

/// The sums of `a` and of `a * b` down each block of rows. Blocks depend only on the table's size,
/// so the totals are the same whoever sums them, and in whatever order.
template <class T>
class BlockSums {
 public:
  explicit BlockSums(Table table)
      : table(table),
        pieces(std::max<std::int64_t>(
            std::min({table.rows * table.channels / elements_per_thread, most_pieces, table.rows}),
            1)),
        blocks(std::max(pieces, ceil_div(table.rows, rows_per_block))),
        memory_(2 * blocks * table.channels) {}

  [[nodiscard]] std::int64_t first_row(std::int64_t block) const {
    return part_begin(table.rows, blocks, block);
  }

  /// `terms(offset, channel, count)` gives (a, b).
  template <class Terms>
  void sum(std::int64_t block, const Terms terms) const {
    const std::int64_t channels = table.channels;
    const std::int64_t end = first_row(block + 1);
    T* const sums = &memory_[2 * block * channels];
    T* const products = sums + channels;
    std::fill_n(sums, 2 * channels, T{0});
    for (std::int64_t row = first_row(block); row < end; row += rows_at_once) {
      const std::int64_t last = std::min(row + rows_at_once, end);
      for_each_packet<T>(channels, [&](std::int64_t c, auto count) {
        Packet<T> sum{};
        Packet<T> product{};
        for (std::int64_t r = row; r < last; ++r) {
          const auto [a, b] = terms((r * channels) + c, c, count);
          sum += a;
          product += a * b;
        }
        store(sums + c, sum + load(sums + c, count), count);
        store(products + c, product + load(products + c, count), count);
      });
    }
  }

  /// Calls `visit(block)` for each, on several threads.
  void for_each(const auto& visit) const {
    parallel_for(pieces, 1, [&](std::int64_t first, std::int64_t last) {
      // Backwards: the end was written last, and the next pass starts at the front, so both may be
      // in the cache.
      for (std::int64_t piece = last - 1; piece >= first; --piece) {
        const std::int64_t end = part_begin(blocks, pieces, piece + 1);
        for (std::int64_t block = part_begin(blocks, pieces, piece); block < end; ++block)
          visit(block);
      }
    });
  }

  /// Adds up the pairs that `adjust(first row, rows, channel, sum, products)` makes of the blocks'.
  [[nodiscard]] Totals totals(const auto& adjust) const {
    Totals totals(table.channels);
    constexpr std::int64_t width = 16;
    parallel_for(ceil_div(table.channels, width), grain_for(8 * width * blocks),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t c = begin * width; c < end * width; c += width) {
                     const std::int64_t count = std::min(width, table.channels - c);
                     std::array<Total<double>, width> first{};
                     std::array<Total<double>, width> second{};
                     for (std::int64_t block = 0, row = 0; block < blocks; ++block) {
                       const std::int64_t next = first_row(block + 1);
                       const T* const sums = &memory_[(2 * block * table.channels) + c];
                       for (std::int64_t i = 0; i < count; ++i) {
                         const auto [a, b] =
                             adjust(row, next - row, c + i, sums[i], sums[table.channels + i]);
                         first[i] += a;
                         second[i] += b;
                       }
                       row = next;
                     }
                     for (std::int64_t i = 0; i < count; ++i) {
                       totals.first[c + i] = first[i].value();
                       totals.second[c + i] = second[i].value();
                     }
                   }
                 });
    return totals;
  }

  const Table table;
  const std::int64_t pieces;
  const std::int64_t blocks;

 private:
  Scratch<T> memory_;
};

/// For each channel, the sums of `a` and of `a * b`, where `terms(offset, channel, count)` gives
/// (a, b).
template <class T, class Terms>
Totals sum_with_products(Table table, const Terms& terms) {
  const BlockSums<T> sums(table);
  sums.for_each([&](std::int64_t block) { sums.sum(block, terms); });
  return sums.totals([](std::int64_t, std::int64_t, std::int64_t, double sum, double products) {
    return std::pair(sum, products);
  });
}

/// Writes `line(offset, channel, count)` to each packet of `out`.
template <class S, class Line>
void apply_rows(Table table, S* out, const Line& line) {
  parallel_for(table.rows, grain_for(table.channels), [&](std::int64_t begin, std::int64_t end) {
    const Line own = line;  // Local copies, which no store can change.
    const std::int64_t channels = table.channels;
    S* const to = out;
    for (std::int64_t at = begin * channels; at < end * channels; at += channels) {
      for_each_packet<Wide<S>>(channels, [&](std::int64_t c, auto count) {
        prepare_to_write(to + at + c);
        store(to + at + c, own(at + c, c, count), count);
      });
    }
  });
}

}  // namespace spool::cpu
