// Batch norm on a channels-last tensor, seen as [rows, channels]. Each direction is two passes: one
// that sums down the rows, and one that applies a line to each element.
//
// Sums run over short blocks of rows in the tensor's own type, and the blocks are combined in
// double.

#include <cmath>
#include <vector>

#include "core/running_statistics.hpp"
#include "core/total.hpp"
#include "cpu/cpu_backend.hpp"
#include "cpu/memory.hpp"
#include "cpu/packet.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t rows_per_block = 256;
constexpr std::int64_t rows_at_once = 8;
/// The rows are cut into at most this many pieces, whatever the thread count.
constexpr std::int64_t most_pieces = 32;

struct Table {
  explicit Table(const Tensor& t) : channels(t.shape()[1]), rows(t.numel() / channels) {}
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
  explicit Running(std::int64_t channels) : first(channels), second(channels) {}
  std::vector<Total<double>> first;
  std::vector<Total<double>> second;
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
  std::vector<Running> partial(pieces, Running(table.channels));
  parallel_for(pieces, 1, [&](std::int64_t first, std::int64_t last) {
    const Scratch<T> sums(table.channels);
    const Scratch<T> products(table.channels);
    for (std::int64_t piece = first; piece < last; ++piece) {
      const std::int64_t end = part_begin(table.rows, pieces, piece + 1);
      for (std::int64_t row = part_begin(table.rows, pieces, piece); row < end;
           row += rows_per_block) {
        add(row, std::min(row + rows_per_block, end), sums.data(), products.data(), partial[piece]);
      }
    }
  });
  Totals totals(table.channels);
  for (std::int64_t c = 0; c < table.channels; ++c) {
    Total<double> first{};
    Total<double> second{};
    for (const Running& piece : partial) {
      first += piece.first[c].value();
      second += piece.second[c].value();
    }
    totals.first[c] = first.value();
    totals.second[c] = second.value();
  }
  return totals;
}

/// Each channel's mean and biased variance. Squares are taken around a block's own first row and
/// then moved to the tensor's first row in double, so that a large mean cancels nothing.
template <class T>
Totals moments(Table table, const T* x) {
  Totals totals = sum_blocks<T>(
      table, [&](std::int64_t begin, std::int64_t end, T* sums, T* squares, Running& to) {
        const T* centre = x + (begin * table.channels);
        sum_block(
            table, begin, end,
            [=](std::int64_t at, std::int64_t c, auto count) {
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
        store(to + at + c, own(at + c, c, count), count);
      });
    }
  });
}

/// A vector's values, or `otherwise` for each channel if it is undefined.
std::vector<double> values_of(const Tensor& vector, std::int64_t channels, double otherwise) {
  return vector.defined() ? vector.to_vector<double>() : std::vector<double>(channels, otherwise);
}

void write_values(const std::vector<double>& values, const Tensor& out) {
  cpu_backend().copy(
      wrap(values.data(), out.shape(), {1}, DType::float64, out.device(), nullptr, true), out);
}

void update_running(const BatchNorm& norm, const Totals& batch, Table table,
                    const BatchStatistics& out) {
  std::vector<double> mean = norm.running_mean.to_vector<double>();
  std::vector<double> variance = norm.running_var.to_vector<double>();
  const RunningStatistics running(norm.momentum, table.rows, out.running_var.dtype());
  for (std::int64_t c = 0; c < table.channels; ++c)
    running.update(mean[c], variance[c], batch.first[c], batch.second[c]);
  write_values(mean, out.running_mean);
  write_values(variance, out.running_var);
}

}  // namespace

void CpuBackend::batch_norm(const Tensor& x, const BatchNorm& norm,
                            const BatchStatistics* statistics, const Tensor& y) {
  produce(y, [&]<class T>(T, const Tensor& out) {
    const Table table(x);
    const Tensor input = widened(x, channels_last(x.shape().size()));
    const T* in = address<T>(input);
    Totals used(0);
    if (statistics != nullptr) {
      used = moments(table, in);
      if (norm.running_mean.defined()) update_running(norm, used, table, *statistics);
    } else {
      used.first = norm.running_mean.to_vector<double>();
      used.second = norm.running_var.to_vector<double>();
    }

    const std::vector<double> weight = values_of(norm.weight, table.channels, 1);
    const std::vector<double> bias = values_of(norm.bias, table.channels, 0);
    const Scratch<T> line(3 * table.channels);
    T* const mean = line.data();
    T* const scale = mean + table.channels;
    T* const shift = scale + table.channels;
    for (std::int64_t c = 0; c < table.channels; ++c) {
      const double inverse_deviation = 1 / std::sqrt(used.second[c] + norm.eps);
      mean[c] = static_cast<T>(used.first[c]);
      scale[c] = static_cast<T>(weight[c] * inverse_deviation);
      shift[c] = static_cast<T>(bias[c]);
      if (statistics == nullptr) continue;
      address<T>(statistics->mean)[c] = mean[c];
      address<T>(statistics->inverse_deviation)[c] = static_cast<T>(inverse_deviation);
    }
    apply_rows(table, address<T>(out), [=](std::int64_t at, std::int64_t c, auto count) {
      return ((load(in + at, count) - load(mean + c, count)) * load(scale + c, count)) +
             load(shift + c, count);
    });
  });
}

// With n rows, s the inverse deviation and d = x - mean:
//   dbias = sum(g),  dweight = s sum(g d),  dx = weight s (g - dbias / n - d s dweight / n)
void CpuBackend::batch_norm_gradient(const Tensor& g, const Tensor& x, const Tensor& weight,
                                     const BatchStatistics& statistics, const Tensor& dx,
                                     const Tensor& dweight, const Tensor& dbias) {
  const Table table(x);
  const Tensor input = widened(x, channels_last(x.shape().size()));
  const Tensor gradient = widened(g, channels_last(x.shape().size()));
  Totals totals(0);
  with_real(x.dtype(), [&]<class T>(T) {
    const auto terms = [in = address<T>(input), dy = address<T>(gradient),
                        mean = address<T>(statistics.mean)](std::int64_t at, std::int64_t c,
                                                            auto count) {
      return std::pair(load(dy + at, count), load(in + at, count) - load(mean + c, count));
    };
    totals = sum_blocks<T>(
        table, [&](std::int64_t begin, std::int64_t end, T* sums, T* products, Running& to) {
          sum_block(table, begin, end, terms, sums, products);
          for (std::int64_t c = 0; c < table.channels; ++c) {
            to.first[c] += sums[c];
            to.second[c] += products[c];
          }
        });
    for (std::int64_t c = 0; c < table.channels; ++c)
      totals.second[c] *= address<T>(statistics.inverse_deviation)[c];
  });
  write_values(totals.first, dbias);
  write_values(totals.second, dweight);
  if (!dx.defined()) return;

  produce(dx, [&]<class T>(T, const Tensor& out) {
    const std::vector<double> weights = values_of(weight, table.channels, 1);
    const Scratch<T> line(3 * table.channels);
    T* const scale = line.data();
    T* const slope = scale + table.channels;
    T* const level = slope + table.channels;
    for (std::int64_t c = 0; c < table.channels; ++c) {
      const double s = address<T>(statistics.inverse_deviation)[c];
      scale[c] = static_cast<T>(weights[c] * s);
      slope[c] = static_cast<T>(s * totals.second[c] / static_cast<double>(table.rows));
      level[c] = static_cast<T>(totals.first[c] / static_cast<double>(table.rows));
    }
    apply_rows(
        table, address<T>(out),
        [=, in = address<T>(input), dy = address<T>(gradient), mean = address<T>(statistics.mean)](
            std::int64_t at, std::int64_t c, auto count) {
          const Packet<T> d = load(in + at, count) - load(mean + c, count);
          return (load(dy + at, count) - load(level + c, count) - (d * load(slope + c, count))) *
                 load(scale + c, count);
        });
  });
}

}  // namespace spool::cpu
