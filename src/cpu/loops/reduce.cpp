// A reduction sees its input as [outer, rows, inner] and combines the rows. `inner` holds the kept
// dims that lie inside every reduced dim in memory, so reading is sequential in any layout.
// Rows are combined by halves, which makes a sum pairwise, and the split does not depend on the
// thread count.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"
#include "cpu/simd/shuffle.hpp"

namespace spool::cpu {
namespace {

/// How many running results are kept side by side.
constexpr std::int64_t most_columns = 1024;
/// How many rows are combined one after another.
constexpr std::int64_t short_run = 16;
/// How many pieces a long reduction with few results is cut into, to give threads work.
constexpr std::int64_t long_pieces = 16;

template <class T>
bool are_finite(const T* values, std::int64_t count) {
  Packet<T> poison{};
  for_each_packet<T>(count, [&](std::int64_t i, auto n) { poison += load(values + i, n) * 0; });
  return Eigen::internal::predux(poison) == 0;
}

struct Problem {
  template <class T>
  void write(std::int64_t begin, std::int64_t count, const T* results) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (overflowed != nullptr && !are_finite(results, count)) *overflowed = true;
    }
    output.write(begin, count, dtype_of<T>, results);
  }

  Walk input;
  Walk output;
  std::int64_t outer = 1;
  std::int64_t rows = 1;
  std::int64_t inner = 1;
  std::atomic<bool>* overflowed = nullptr;  ///< If given, it is set by a result that is not finite.
};

template <class T, class Combine>
void combine_into(T* __restrict results, const T* __restrict values, std::int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    for_each_packet<T>(count, [=](std::int64_t i, auto n) {
      store(results + i, Combine()(load(results + i, n), load(values + i, n)), n);
    });
  } else {
    for (std::int64_t i = 0; i < count; ++i) results[i] = Combine()(results[i], values[i]);
  }
}

/// Combines eight runs that are `pitch` apart into `results`, or with `is_first`, in their place.
template <class T, class Combine>
void combine_eight(T* results, bool is_first, const T* values, std::int64_t pitch,
                   std::int64_t size) {
  const Combine both;
  for_each_packet<T>(size, [=](std::int64_t i, auto count) {
    const auto two = [&](int run) {
      return both(load(values + (run * pitch) + i, count),
                  load(values + ((run + 1) * pitch) + i, count));
    };
    const Packet<T> all = both(both(two(0), two(2)), both(two(4), two(6)));
    store(results + i, is_first ? all : both(load(results + i, count), all), count);
  });
}

/// For an extreme, which may see a value twice, there must be at least a packet.
template <class T, class Combine>
T combine_by_packets(const T* values, std::int64_t count) {
  const Combine both;
  constexpr bool is_sum = std::is_same_v<Combine, formula::Add>;
  std::array<Packet<T>, 4> parts;
  parts.fill(is_sum ? Packet<T>{} : load(values + count - lanes<T>));
  std::int64_t i = 0;
  for (; i + (4 * lanes<T>) <= count; i += 4 * lanes<T>) {
    for (int k = 0; k < 4; ++k) parts[k] = both(parts[k], load(values + i + (k * lanes<T>)));
  }
  for (; i + lanes<T> <= count; i += lanes<T>) parts[0] = both(parts[0], load(values + i));
  if (is_sum && i < count) parts[1] += load(values + i, count - i);
  const Packet<T> all = both(both(parts[0], parts[1]), both(parts[2], parts[3]));
  if (is_sum) return Eigen::internal::predux(all);
  const T poison = Eigen::internal::predux(all != all ? all : Packet<T>{});
  if (poison != poison) return poison;
  return std::is_same_v<Combine, formula::Maximum> ? Eigen::internal::predux_max(all)
                                                   : Eigen::internal::predux_min(all);
}

/// One result from an array of at most a block.
template <class T, class Combine>
T combine_array(const T* values, std::int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::is_same_v<Combine, formula::Add> || count >= lanes<T>)
      return combine_by_packets<T, Combine>(values, count);
  }
  const Combine both;
  T result = values[0];
  for (std::int64_t i = 1; i < count; ++i) result = both(result, values[i]);
  return result;
}

/// `fetch(begin, count)` gives a part of the line as an array.
template <class T, class Combine, class Fetch>
T combine_line(const Fetch& fetch, std::int64_t begin, std::int64_t count) {
  constexpr std::int64_t short_line =
      4 * short_run * lanes<std::conditional_t<sizeof(T) == 4, float, double>>;
  static_assert(short_line <= block_size);
  if (count <= short_line) return combine_array<T, Combine>(fetch(begin, count), count);
  const std::int64_t half = round_up(count / 2, short_line);
  const T first = combine_line<T, Combine>(fetch, begin, half);
  return Combine()(first, combine_line<T, Combine>(fetch, begin + half, count - half));
}

/// Combines the runs of `width` elements that start at `begin`, `begin + pitch`, ... before `end`.
/// The last may be cut short by `end`, but the first is whole.
template <class T, class Combine>
void combine_runs(const Walk& input, std::int64_t begin, std::int64_t end, std::int64_t pitch,
                  std::int64_t width, T* results) {
  std::array<T, most_columns> buffer;
  const std::int64_t runs = ceil_div(end - begin, pitch);
  const auto* const direct = static_cast<const T*>(input.in_place(begin, end - begin, dtype_of<T>));
  if (runs > (direct != nullptr && std::is_floating_point_v<T> ? 4 : 1) * short_run) {
    const std::int64_t middle = begin + (round_up(runs / 2, 8) * pitch);
    combine_runs<T, Combine>(input, begin, middle, pitch, width, results);
    combine_runs<T, Combine>(input, middle, end, pitch, width, buffer.data());
    combine_into<T, Combine>(results, buffer.data(), width);
    return;
  }
  std::int64_t at = begin;
  if constexpr (std::is_floating_point_v<T>) {
    for (; direct != nullptr && at + (7 * pitch) + width <= end; at += 8 * pitch)
      combine_eight<T, Combine>(results, at == begin, direct + (at - begin), pitch, width);
  }
  if (at == begin) input.read(std::exchange(at, at + pitch), width, dtype_of<T>, results);
  for (; at < end; at += pitch) {
    const std::int64_t count = std::min(width, end - at);
    combine_into<T, Combine>(results, input.fetch(at, count, buffer.data()), count);
  }
}

/// For lines of up to `short_run` packets: a packet of results at a time.
template <class T, class Combine>
void reduce_short_lines(const Problem& p) {
  constexpr std::int64_t room = std::max(short_run * lanes<T> * lanes<T>, block_size);
  const std::int64_t step = std::min(room / p.rows, block_size) / lanes<T> * lanes<T>;
  parallel_for(p.outer, grain_for(p.rows), [&](std::int64_t begin, std::int64_t end) {
    std::array<T, room> buffer;
    Block<T> results;
    for (std::int64_t at = begin; at < end; at += step) {
      const std::int64_t count = std::min(step, end - at);
      combine_short_lines<T, Combine>(p.input.fetch(at * p.rows, count * p.rows, buffer.data()),
                                      count, p.rows, results.data());
      p.write(at, count, results.data());
    }
  });
}

/// Writes `result_of(task, buffer)` for each of `tasks`.
template <class T, class ResultOf>
void for_each_result(const Problem& p, std::int64_t tasks, std::int64_t cost,
                     const ResultOf& result_of) {
  parallel_for(tasks, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
    Block<T> buffer;
    using Result = decltype(result_of(0, buffer.data()));
    Block<Result> results;
    for (std::int64_t first = begin; first < end; first += block_size) {
      const std::int64_t count = std::min(block_size, end - first);
      for (std::int64_t i = 0; i < count; ++i) results[i] = result_of(first + i, buffer.data());
      p.write(first, count, results.data());
    }
  });
}

/// Writes [outer, pieces, inner]: one result for each piece of the rows.
template <class T, class Combine>
void reduce_pieces(const Problem& p, std::int64_t pieces) {
  if (p.inner == 1) {
    const auto* const direct =
        static_cast<const T*>(p.input.in_place(0, p.outer * p.rows, dtype_of<T>));
    return for_each_result<T>(
        p, p.outer * pieces, p.rows / pieces, [&](std::int64_t task, T* buffer) {
          const auto fetch = [&](std::int64_t begin, std::int64_t count) -> const T* {
            return direct != nullptr ? direct + begin : p.input.fetch(begin, count, buffer);
          };
          if (pieces == 1) return combine_line<T, Combine>(fetch, task * p.rows, p.rows);
          const std::int64_t first = part_begin(p.rows, pieces, task % pieces);
          return combine_line<T, Combine>(fetch, (task / pieces * p.rows) + first,
                                          part_begin(p.rows, pieces, (task % pieces) + 1) - first);
        });
  }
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
          std::int64_t fold = p.inner >= lanes<float> && rows <= 4 * short_run
                                  ? 1
                                  : std::clamp<std::int64_t>(most_columns / 4 / p.inner, 1, rows);
          combine_runs<T, Combine>(p.input, (first * p.inner) + column, (first + rows) * p.inner,
                                   fold * p.inner, fold * width, results.data());
          for (; fold > 1; fold -= fold / 2) {
            combine_into<T, Combine>(results.data(), results.data() + ((fold - (fold / 2)) * width),
                                     fold / 2 * width);
          }
          p.write((task / bands * p.inner) + column, width, results.data());
        }
      });
}

template <class T, class Combine>
void reduce_rows(const Problem& p) {
  const bool few_tasks = p.outer * ceil_div(p.inner, most_columns) < long_pieces;
  if constexpr (std::is_floating_point_v<T>) {
    if (p.inner == 1 && p.rows > 1 && p.rows <= short_run * lanes<T>)
      return reduce_short_lines<T, Combine>(p);
  }
  if (few_tasks && p.rows >= 64 * long_pieces &&
      p.rows * std::min(p.inner, most_columns) >= 2 * elements_per_thread) {
    const Tensor partial = allocate({p.outer * long_pieces * p.inner}, dtype_of<T>, Device::cpu());
    const Walk between(partial, row_major(1));
    reduce_pieces<T, Combine>({p.input, between, p.outer, p.rows, p.inner}, long_pieces);
    reduce_pieces<T, Combine>({between, p.output, p.outer, long_pieces, p.inner, p.overflowed}, 1);
  } else {
    reduce_pieces<T, Combine>(p, 1);
  }
}

/// Whether `value` takes the place of an earlier `best`. The first NaN keeps it.
template <class Combine, class T>
bool beats(T value, T best) {
  const bool is_no_better =
      std::is_same_v<Combine, formula::Maximum> ? value <= best : value >= best;
  return static_cast<int>(best == best) > static_cast<int>(is_no_better);  // With no branch.
}

template <class T, class Combine>
std::int64_t find_in_line(const Walk& input, std::int64_t begin, std::int64_t length, T* buffer) {
  T best{};
  std::int64_t place = 0;
  for (std::int64_t first = 0; first < length; first += block_size) {
    const auto count = static_cast<int>(std::min(block_size, length - first));
    const T* values = input.fetch(begin + first, count, buffer);
    const T extreme = combine_array<T, Combine>(values, count);
    if (first > 0 && !beats<Combine>(extreme, best)) continue;
    int found = count;
    if (extreme != extreme)
      found = static_cast<int>(std::find_if(values, values + count, formula::IsNan()) - values);
    for (int i = 0; i < count; ++i) {
      const int own = values[i] == extreme ? i : count;
      found = own < found ? own : found;
    }
    best = extreme;
    place = first + found;
  }
  return place;
}

/// The row of each extreme.
template <class T, class Combine>
void find_extremes(const Problem& p) {
  if (p.inner == 1) {
    return for_each_result<T>(p, p.outer, p.rows, [&](std::int64_t line, T* buffer) {
      return find_in_line<T, Combine>(p.input, line * p.rows, p.rows, buffer);
    });
  }
  const std::int64_t bands = ceil_div(p.inner, block_size);
  parallel_for(p.outer * bands, grain_for(p.rows * std::min(p.inner, block_size)),
               [&](std::int64_t begin, std::int64_t end) {
                 Block<T> buffer;
                 Block<T> best;
                 Block<std::int64_t> places;
                 for (std::int64_t task = begin; task < end; ++task) {
                   const std::int64_t column = task % bands * block_size;
                   const std::int64_t width = std::min(block_size, p.inner - column);
                   const std::int64_t first = (task / bands * p.rows * p.inner) + column;
                   p.input.read(first, width, dtype_of<T>, best.data());
                   std::fill_n(places.data(), width, 0);
                   for (std::int64_t row = 1; row < p.rows; ++row) {
                     const T* values = p.input.fetch(first + (row * p.inner), width, buffer.data());
                     for (std::int64_t c = 0; c < width; ++c) {
                       const bool wins = beats<Combine>(values[c], best[c]);
                       best[c] = wins ? values[c] : best[c];
                       places[c] = wins ? row : places[c];
                     }
                   }
                   p.output.write((task / bands * p.inner) + column, width, DType::int64,
                                  places.data());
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
    // Short lines are searched side by side, and long ones that lie close together one by one.
    if (p.inner < short_run && p.rows >= short_run) move_inner_out();
    if (p.rows < short_run && p.inner < short_run) {
      for (const std::int64_t dim : inner) order.push_back(dim);
      inner = std::exchange(order, {});
      p.inner *= std::exchange(p.outer, 1);
    }
    std::ranges::sort(reduced);
  }
  for (const std::int64_t dim : reduced) order.push_back(dim);
  for (const std::int64_t dim : inner) order.push_back(dim);
  p.input = Walk(input, order);
  p.output = Walk(out, order);
  return p;
}

/// The plain sum. Returns whether every result was finite.
bool add_up(const Tensor& input, const Dims& dims, const Tensor& out) {
  std::atomic<bool> overflowed = false;
  Problem p = arrange(input, dims, out, false);
  p.overflowed = &overflowed;
  with_number(input.dtype(), [&]<class T>(T) { reduce_rows<T, formula::Add>(p); });
  return !overflowed;
}

}  // namespace

/// If a plain sum is not finite, it adds again in a unit so small that no partial sum can overflow.
template <>
void compute(const kernel::Average& call) {
  const auto& [input, dims, divisor, out] = call;
  const DType dtype = arithmetic_type(input.dtype());
  const auto apply = [&](const formula::Any& formula, std::initializer_list<Input> inputs,
                         const Tensor& to) { launch(kernel::Map{formula, dtype, inputs, to}); };
  const Tensor plain = out.dtype() == dtype ? out : allocate_like(out, dtype);
  const bool fits = add_up(input, dims, plain);
  apply(formula::Divide(), {{&plain, {}}, {nullptr, divisor}}, fits ? out : plain);
  if (fits) return;

  const double unit = std::ldexp(1, -2 - std::ilogb(input.numel() / out.numel()));
  const Tensor shrunk = allocate_like(input, dtype);
  apply(formula::Multiply(), {{&input, {}}, {nullptr, unit}}, shrunk);
  const Tensor careful = allocate_like(out, dtype);
  add_up(shrunk, dims, careful);
  apply(formula::Divide(), {{&careful, {}}, {nullptr, divisor * unit}}, careful);
  const Tensor is_finite = allocate_like(out, DType::boolean);
  apply(formula::IsFinite(), {{&plain, {}}}, is_finite);
  apply(formula::Where(), {{&is_finite, {}}, {&plain, {}}, {&careful, {}}}, out);
}

template <>
void compute(const kernel::Reduce& call) {
  const auto& [reducer, input, dims, out] = call;
  if (input.numel() == 0) {
    launch(kernel::Fill{0, out});
    return;
  }
  if (reducer == Reducer::sum) {
    if (!add_up(input, dims, out)) launch(kernel::Average{input, dims, 1, out});
    return;
  }
  const Problem p =
      arrange(input, dims, out, reducer == Reducer::argmax || reducer == Reducer::argmin);
  with_number(input.dtype(), [&]<class T>(T) {
    switch (reducer) {
      case Reducer::max: return reduce_rows<T, formula::Maximum>(p);
      case Reducer::min: return reduce_rows<T, formula::Minimum>(p);
      case Reducer::argmax: return find_extremes<T, formula::Maximum>(p);
      default: return find_extremes<T, formula::Minimum>(p);
    }
  });
}

}  // namespace spool::cpu
