// A channels-last tensor seen as [rows, channels], and the two passes that norms make over it: one
// that sums down the rows, and one that applies a line to each element.
//
// Sums run over short blocks of rows in the tensor's own type, and the blocks are combined in
// double.

#pragma once

#include <algorithm>
#include <vector>

#include "core/total.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"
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

/// The same while blocks are being added to them.
struct Running {
  Total<double>* first;
  Total<double>* second;
};

/// Sums `a` and `a * b` down a block of rows, where `terms(offset, channel, count)` gives (a, b).
template <class T, class Terms>
void sum_block(Table table, std::int64_t begin, std::int64_t end, const Terms terms, T* sums,
               T* products) {
  std::fill_n(sums, table.channels, T{0});
  std::fill_n(products, table.channels, T{0});
  for (std::int64_t row = begin; row < end; row += rows_at_once) {
    const std::int64_t last = std::min(row + rows_at_once, end);
    for_each_packet<T>(table.channels, [&](std::int64_t c, auto count) {
      Packet<T> sum{};
      Packet<T> product{};
      for (std::int64_t r = row; r < last; ++r) {
        const auto [a, b] = terms((r * table.channels) + c, c, count);
        sum += a;
        product += a * b;
      }
      store(sums + c, sum + load(sums + c, count), count);
      store(products + c, product + load(products + c, count), count);
    });
  }
}

/// Calls `add(begin, end, sums, products, totals)` for each block of rows, and adds up the totals.
template <class T, class Add>
Totals sum_blocks(Table table, const Add& add) {
  const std::int64_t pieces =
      std::clamp<std::int64_t>(table.rows * table.channels / elements_per_thread, 1, most_pieces);
  const Scratch<Total<double>> room(2 * pieces * table.channels);
  std::fill_n(room.data(), 2 * pieces * table.channels, Total<double>{});
  const auto partial = [&](std::int64_t piece) {
    return Running{&room[2 * piece * table.channels], &room[((2 * piece) + 1) * table.channels]};
  };
  parallel_for(pieces, 1, [&](std::int64_t first, std::int64_t last) {
    const Scratch<T> sums(table.channels);
    const Scratch<T> products(table.channels);
    // Backwards: the end was written last, and the next pass starts at the front, so both may be in
    // the cache.
    for (std::int64_t piece = last - 1; piece >= first; --piece) {
      const std::int64_t end = part_begin(table.rows, pieces, piece + 1);
      for (std::int64_t row = part_begin(table.rows, pieces, piece); row < end;
           row += rows_per_block) {
        add(row, std::min(row + rows_per_block, end), sums.data(), products.data(), partial(piece));
      }
    }
  });
  Totals totals(table.channels);
  for (std::int64_t c = 0; c < table.channels; ++c) {
    Total<double> first{};
    Total<double> second{};
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
      first += partial(piece).first[c].value();
      second += partial(piece).second[c].value();
    }
    totals.first[c] = first.value();
    totals.second[c] = second.value();
  }
  return totals;
}

/// For each channel, the sums of `a` and of `a * b`, where `terms(offset, channel, count)` gives
/// (a, b).
template <class T, class Terms>
Totals sum_with_products(Table table, const Terms& terms) {
  return sum_blocks<T>(table,
                       [&](std::int64_t begin, std::int64_t end, T* sums, T* products, Running to) {
                         sum_block(table, begin, end, terms, sums, products);
                         for (std::int64_t c = 0; c < table.channels; ++c) {
                           to.first[c] += sums[c];
                           to.second[c] += products[c];
                         }
                       });
}

/// Each channel's mean and biased variance. Squares are taken around a block's own first row and
/// then moved to the tensor's first row in double, so that a large mean cancels nothing.
template <class T>
Totals moments(Table table, const T* x) {
  Totals totals = sum_blocks<T>(
      table, [&](std::int64_t begin, std::int64_t end, T* sums, T* squares, Running to) {
        const T* centre = x + (begin * table.channels);
        sum_block(
            table, begin, end,
            [=](std::int64_t at, std::int64_t c, auto count) {
              prepare_to_read(x + at);
              const Packet<T> d = load(x + at, count) - load(centre + c, count);
              return std::pair(d, d);
            },
            sums, squares);
        const auto n = static_cast<double>(end - begin);
        for (std::int64_t c = 0; c < table.channels; ++c) {
          const double shift = static_cast<double>(centre[c]) - x[c];
          to.first[c] += sums[c] + (n * shift);
          to.second[c] += squares[c] + (shift * ((2.0 * sums[c]) + (n * shift)));
        }
      });
  const auto n = static_cast<double>(table.rows);
  for (std::int64_t c = 0; c < table.channels; ++c) {
    const double offset = totals.first[c] / n;
    totals.first[c] = x[c] + offset;
    totals.second[c] = std::max((totals.second[c] / n) - (offset * offset), 0.0);
  }
  return totals;
}

/// Writes `line(offset, channel, count)` to each packet of `out`.
template <class T, class Line>
void apply_rows(Table table, T* out, const Line& line) {
  parallel_for(table.rows, grain_for(table.channels), [&](std::int64_t begin, std::int64_t end) {
    const Line own = line;  // Local copies, which no store can change.
    const std::int64_t channels = table.channels;
    T* const to = out;
    for (std::int64_t at = begin * channels; at < end * channels; at += channels) {
      for_each_packet<T>(channels, [&](std::int64_t c, auto count) {
        prepare_to_write(to + at + c);
        store(to + at + c, own(at + c, c, count), count);
      });
    }
  });
}

}  // namespace spool::cpu
