// A reduction sees its input as [outer, rows, inner] and combines the rows. `inner` holds the kept
// dims that lie inside every reduced dim in memory, so reading is sequential in any layout.
// Rows are combined by halves, which makes a sum pairwise, and the split does not depend on the
// thread count.

#include <algorithm>

#include "cpu/cpu_backend.hpp"
#include "cpu/parallel.hpp"
#include "cpu/walk.hpp"

namespace spool::cpu {
namespace {

/// How many running results are kept side by side.
constexpr std::int64_t most_columns = 256;
/// How many rows are combined one after another.
constexpr std::int64_t short_run = 16;
/// How many pieces a long reduction with few results is cut into, to give threads work.
constexpr std::int64_t long_pieces = 16;

struct Problem {
  Walk input;
  Walk output;
  std::int64_t outer = 1;
  std::int64_t rows = 1;
  std::int64_t inner = 1;
};

template <class T, class Combine>
void combine_into(T* __restrict results, const T* __restrict values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) results[i] = Combine()(results[i], values[i]);
}

/// Combines the runs of `width` elements that start at `begin`, `begin + pitch`, ... before `end`.
/// The last may be cut short by `end`, but the first is whole.
template <class T, class Combine>
void combine_runs(const Walk& input, std::int64_t begin, std::int64_t end, std::int64_t pitch,
                  std::int64_t width, T* results) {
  std::array<T, most_columns> buffer;
  const std::int64_t runs = ceil_div(end - begin, pitch);
  if (runs > short_run) {
    const std::int64_t middle = begin + (runs / 2 * pitch);
    combine_runs<T, Combine>(input, begin, middle, pitch, width, results);
    combine_runs<T, Combine>(input, middle, end, pitch, width, buffer.data());
    combine_into<T, Combine>(results, buffer.data(), width);
    return;
  }
  input.read(begin, width, dtype_of<T>, results);
  for (std::int64_t at = begin + pitch; at < end; at += pitch) {
    const std::int64_t count = std::min(width, end - at);
    combine_into<T, Combine>(results, input.fetch(at, count, buffer.data()), count);
  }
}

/// For few rows of few columns: many results from one block.
template <class T, class Combine>
void reduce_short(const Problem& p) {
  const std::int64_t slab = p.rows * p.inner;
  parallel_for(p.outer, grain_for(slab), [&](std::int64_t begin, std::int64_t end) {
    Block<T> buffer;
    Block<T> results;
    for (std::int64_t at = begin; at < end; at += block_size / slab) {
      const std::int64_t count = std::min(block_size / slab, end - at);
      const T* values = p.input.fetch(at * slab, count * slab, buffer.data());
      for (std::int64_t c = 0; c < p.inner; ++c) {
        for (std::int64_t o = 0; o < count; ++o)
          results[(o * p.inner) + c] = values[(o * slab) + c];
        for (std::int64_t r = 1; r < p.rows; ++r) {
          for (std::int64_t o = 0; o < count; ++o) {
            T& result = results[(o * p.inner) + c];
            result = Combine()(result, values[(o * slab) + (r * p.inner) + c]);
          }
        }
      }
      p.output.write(at * p.inner, count * p.inner, dtype_of<T>, results.data());
    }
  });
}

/// Writes [outer, pieces, inner]: one result for each piece of the rows.
template <class T, class Combine>
void reduce_pieces(const Problem& p, std::int64_t pieces) {
  const std::int64_t bands = ceil_div(p.inner, most_columns);
  const std::int64_t cost = p.rows / pieces * std::min(p.inner, most_columns);
  parallel_for(
      p.outer * pieces * bands, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
        std::array<T, most_columns> results;
        for (std::int64_t task = begin; task < end; ++task) {
          const std::int64_t column = task % bands * most_columns;
          const std::int64_t piece = task / bands % pieces;
          const std::int64_t first =
              (task / bands / pieces * p.rows) + part_begin(p.rows, pieces, piece);
          const std::int64_t rows =
              part_begin(p.rows, pieces, piece + 1) - part_begin(p.rows, pieces, piece);
          const std::int64_t width = std::min(most_columns, p.inner - column);
          // Narrow rows are taken several at a time, and the results folded together afterwards.
          std::int64_t fold = std::clamp<std::int64_t>(most_columns / p.inner, 1, rows);
          combine_runs<T, Combine>(p.input, (first * p.inner) + column, (first + rows) * p.inner,
                                   fold * p.inner, fold * width, results.data());
          for (; fold > 1; fold -= fold / 2) {
            combine_into<T, Combine>(results.data(), results.data() + ((fold - (fold / 2)) * width),
                                     fold / 2 * width);
          }
          p.output.write((task / bands * p.inner) + column, width, dtype_of<T>, results.data());
        }
      });
}

template <class T, class Combine>
void reduce_rows(const Problem& p) {
  const bool few_tasks = p.outer * ceil_div(p.inner, most_columns) < long_pieces;
  if (p.rows <= short_run && p.inner <= short_run / 2) {
    reduce_short<T, Combine>(p);
  } else if (few_tasks && p.rows * std::min(p.inner, most_columns) >= 2 * elements_per_thread) {
    const Tensor partial = allocate({p.outer * long_pieces * p.inner}, dtype_of<T>, Device::cpu());
    const Walk between(partial, row_major(1));
    reduce_pieces<T, Combine>({p.input, between, p.outer, p.rows, p.inner}, long_pieces);
    reduce_pieces<T, Combine>({between, p.output, p.outer, long_pieces, p.inner}, 1);
  } else {
    reduce_pieces<T, Combine>(p, 1);
  }
}

/// The first NaN, or else the first extreme value, of each row of [outer, rows].
template <class T>
void find_extremes(const Problem& p, bool largest) {
  parallel_for(p.outer, grain_for(p.rows), [&](std::int64_t begin, std::int64_t end) {
    Block<T> buffer;
    Block<std::int64_t> results;
    T best{};
    std::int64_t row = 0;
    std::int64_t best_row = 0;
    for (std::int64_t at = begin * p.rows; at < end * p.rows; at += block_size) {
      const std::int64_t count = std::min(block_size, (end * p.rows) - at);
      const T* values = p.input.fetch(at, count, buffer.data());
      std::int64_t found = 0;
      for (std::int64_t i = 0; i < count; ++i) {
        const T value = values[i];
        if (row == 0 || (best == best && !(largest ? value <= best : value >= best))) {
          best = value;
          best_row = row;
        }
        if (++row < p.rows) continue;
        results[found++] = best_row;
        row = 0;
      }
      p.output.write(at / p.rows, found, DType::int64, results.data());
    }
  });
}

Problem arrange(const Tensor& input, const Dims& dims, const Tensor& out, bool counts_positions) {
  Problem p;
  Dims order;
  Dims reduced;
  Dims inner;  // The kept dims since the last reduced one.
  const auto move_inner_out = [&] {
    for (const std::int64_t dim : std::exchange(inner, {})) order.push_back(dim);
    p.outer *= std::exchange(p.inner, 1);
  };
  for (const std::int64_t dim : memory_order(input)) {
    const std::int64_t size = input.shape()[dim];
    if (size == 1 || std::ranges::find(dims, dim) == dims.end()) {
      inner.push_back(dim);
      p.inner *= size;
    } else {
      move_inner_out();
      reduced.push_back(dim);
      p.rows *= size;
    }
  }
  if (counts_positions) {
    move_inner_out();
    std::ranges::sort(reduced);
  }
  for (const std::int64_t dim : reduced) order.push_back(dim);
  for (const std::int64_t dim : inner) order.push_back(dim);
  p.input = Walk(input, order);
  p.output = Walk(out, order);
  return p;
}

}  // namespace

void CpuBackend::reduce(Reducer reducer, const Tensor& input, const Dims& dims, const Tensor& out) {
  if (input.numel() == 0) {
    fill(0, out);
    return;
  }
  const Problem p =
      arrange(input, dims, out, reducer == Reducer::argmax || reducer == Reducer::argmin);
  with_number(input.dtype(), [&]<class T>(T) {
    switch (reducer) {
      case Reducer::sum: return reduce_rows<T, formula::Add>(p);
      case Reducer::max: return reduce_rows<T, formula::Maximum>(p);
      case Reducer::min: return reduce_rows<T, formula::Minimum>(p);
      default: return find_extremes<T>(p, reducer == Reducer::argmax);
    }
  });
}

}  // namespace spool::cpu
