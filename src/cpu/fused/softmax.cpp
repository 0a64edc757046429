// Softmax and cross-entropy. Where classes are contiguous, rows are taken a block at a time, and
// the exponentials and logarithms of a whole block are computed together, so that packets are full
// even with two classes.

#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet_math.hpp"
#include "cpu/simd/shuffle.hpp"
#include "cpu/windows/bands.hpp"

namespace spool::cpu {
namespace {

/// The longest lines that are taken side by side.
constexpr std::int64_t longest_side_by_side = 512;

/// Calls `run(count)` with a constant, if `count` is so small that the compiler can then vectorise
/// across rows. Returns whether it was.
template <class Run>
bool with_few(std::int64_t count, const Run& run) {
  if (count == 2) run(std::integral_constant<int, 2>());
  if (count == 3) run(std::integral_constant<int, 3>());
  if (count == 4) run(std::integral_constant<int, 4>());
  return count >= 2 && count <= 4;
}

/// A block of rows, with `powers = exp(x - largest)` and each row's `total` of them.
template <class T>
struct Rows {
  std::int64_t first, count, classes;
  const T* x;
  T* powers;
  T* largest;
  T* total;

  void take_log_of_totals() const {
    for_each_packet<T>(count, [&](std::int64_t r, auto n) {
      store(total + r, Math<Packet<T>>::log(load(total + r, n)), n);
    });
  }

  /// Writes `value(row, element of in)` for every element. That may be a number or a packet.
  template <class Value>
  void write(T* __restrict out, const T* in, const Value value) const {
    const std::int64_t width = classes;
    const std::int64_t height = count;
    const auto across_rows = [=](auto size) {
      for (std::int64_t r = 0; r < height; ++r) {
        for (int c = 0; c < size; ++c) out[(r * size) + c] = value(r, in[(r * size) + c]);
      }
    };
    if (with_few(width, across_rows)) return;
    // A short row is written as a whole packet, whose excess the next rows overwrite.
    std::int64_t r = 0;
    for (; width < lanes<T> && (r * width) + lanes<T> <= height * width; ++r)
      store(out + (r * width), value(r, load(in + (r * width))));
    for (; r < height; ++r) {
      for_each_packet<T>(width, [=, first = r * width](std::int64_t c, auto n) {
        store(out + first + c, value(r, load(in + first + c, n)), n);
      });
    }
  }

  /// Multiplies each row of `powers` by what is now in `total`.
  void write_scaled_powers(T* out) const {
    write(out, powers, [scale = total](std::int64_t r, auto power) { return power * scale[r]; });
  }

  /// Combines each row of `values` into one result.
  template <class Combine>
  void combine(const T* values, T* __restrict results) const {
    const auto one_by_one = [=, height = count](auto size) {
      for (std::int64_t r = 0; r < height; ++r) {
        T result = values[r * size];
        for (int c = 1; c < size; ++c) result = Combine()(result, values[(r * size) + c]);
        results[r] = result;
      }
    };
    if (with_few(classes, one_by_one)) return;
    if (classes <= 2 * lanes<T>)
      return combine_short_lines<T, Combine>(values, count, classes, results);
    const std::int64_t whole = classes / lanes<T>;
    for (std::int64_t r = 0; r < count; ++r) {
      const T* row = values + (r * classes);
      const Packet<T> packet = combine_packets<Combine>(row, whole);
      T result = std::is_same_v<Combine, formula::Add> ? Eigen::internal::predux(packet)
                                                       : Eigen::internal::predux_max(packet);
      for (std::int64_t c = whole * lanes<T>; c < classes; ++c) result = Combine()(result, row[c]);
      results[r] = result;
    }
  }

  /// By halves, so that a long sum is pairwise.
  template <class Combine>
  static Packet<T> combine_packets(const T* values, std::int64_t packets) {
    if (packets > 16) {
      const std::int64_t half = packets / 2;
      return Combine()(combine_packets<Combine>(values, half),
                       combine_packets<Combine>(values + (half * lanes<T>), packets - half));
    }
    Packet<T> result = load(values);
    for (std::int64_t i = 1; i < packets; ++i)
      result = Combine()(result, load(values + (i * lanes<T>)));
    return result;
  }
};

/// A maximum that may drop a NaN: it still reaches the row's total through its own power.
struct Larger {
  template <class T>
  T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

template <class T, class Finish>
void for_each_block(const Tensor& x, std::int64_t classes, const Finish& finish) {
  const std::int64_t step = std::max<std::int64_t>(block_size / classes, 1);
  parallel_for(
      x.numel() / classes, grain_for(4 * classes), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> powers(step * classes);
        Block<T> largest;
        Block<T> total;
        for (std::int64_t first = begin; first < end; first += step) {
          const Rows<T> rows = {first,         std::min(step, end - first),
                                classes,       address<T>(x) + (first * classes),
                                powers.data(), largest.data(),
                                total.data()};
          rows.template combine<Larger>(rows.x, rows.largest);
          rows.write(rows.powers, rows.x,
                     [rows](std::int64_t r, auto value) { return value - rows.largest[r]; });
          for_each_packet<T>(rows.count * classes, [&](std::int64_t at, auto count) {
            store(rows.powers + at, Math<Packet<T>>::exp(load(rows.powers + at, count)), count);
          });
          rows.template combine<formula::Add>(rows.powers, rows.total);
          finish(rows);
        }
      });
}

/// The sum of `term(offset)` over `length` offsets that are `pitch` apart, by halves.
template <class Term>
auto sum_down(std::int64_t first, std::int64_t length, std::int64_t pitch, const Term& term)
    -> decltype(term(0)) {
  if (length > 16) {
    const std::int64_t half = length / 2;
    const auto top = sum_down(first, half, pitch, term);
    return top + sum_down(first + (half * pitch), length - half, pitch, term);
  }
  auto total = term(first);
  for (std::int64_t i = 1; i < length; ++i) total += term(first + (i * pitch));
  return total;
}

/// Calls `visit(first offset, end offset, count)` for each packet of lines that lie side by side.
template <class T, class Visit>
void for_each_column(const Lines& lines, const Visit& visit) {
  for_each_band(lines, [&] {
    return [&](Band band) {
      for_each_packet<T>(band.width, [&](std::int64_t c, auto count) {
        const std::int64_t first = (band.outer * lines.length * lines.inner) + band.first + c;
        visit(first, first + (lines.length * lines.inner), count);
      });
    };
  });
}

template <class T>
void softmax_columns(const T* x, const Lines lines, bool logarithm, T* y) {
  using M = Math<Packet<T>>;
  for_each_column<T>(lines, [=](std::int64_t first, std::int64_t end, auto count) {
    // The powers wait in a buffer of their own, since lines far apart may share a set of the cache.
    std::array<Packet<T>, longest_side_by_side> powers;
    Packet<T> largest = load(x + first, count);
    for (std::int64_t i = 0; i < lines.length; ++i) {
      prefetch(
          x, first + (i * lines.inner) + (2 * lanes<T>));  // There may be too many rows to foresee.
      powers[i] = load(x + first + (i * lines.inner), count);
      largest = Larger()(powers[i], largest);
    }
    const Packet<T> total = sum_down(0, lines.length, 1, [&](std::int64_t i) {
      prefetch(y, first + (i * lines.inner) + lanes<T>);
      const Packet<T> power = M::exp(powers[i] - largest);
      if (!logarithm) powers[i] = power;
      return power;
    });
    const Packet<T> scale = logarithm ? M::log(total) : 1 / total;
    for (std::int64_t at = first, i = 0; at < end; at += lines.inner, ++i)
      store(y + at, logarithm ? powers[i] - largest - scale : powers[i] * scale, count);
  });
}

/// `y (g - sum(g y))`, or for the logarithm `g - exp(y) sum(g)`.
template <class T, bool Logarithm>
void softmax_gradients(const T* g, const T* y, const Lines lines, T* dx) {
  const auto term = [=](std::int64_t at, auto count) {
    return Logarithm ? load(g + at, count)
                     : formula::AbsorbingMultiply()(load(g + at, count), load(y + at, count));
  };
  const auto finish = [=](std::int64_t at, Packet<T> total, auto count) {
    const Packet<T> own = load(y + at, count);
    store(dx + at,
          Logarithm
              ? load(g + at, count) - formula::AbsorbingMultiply()(total, Math<Packet<T>>::exp(own))
              : formula::AbsorbingMultiply()(load(g + at, count) - total, own),
          count);
  };
  if (lines.inner > 1) {
    return for_each_column<T>(lines, [=](std::int64_t first, std::int64_t end, auto count) {
      const Packet<T> total = sum_down(first, lines.length, lines.inner,
                                       [=](std::int64_t at) { return term(at, count); });
      for (std::int64_t at = first; at < end; at += lines.inner) finish(at, total, count);
    });
  }
  parallel_for(lines.outer, grain_for(lines.length), [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * lines.length; first < end * lines.length;
         first += lines.length) {
      const Packet<T> total =
          broadcast(Eigen::internal::predux(sum_of_packets<T>(first, first + lines.length, term)));
      for_each_packet<T>(lines.length,
                         [=](std::int64_t i, auto count) { finish(first + i, total, count); });
    }
  });
}

/// `t`, which `lines` describes, as [outer, inner, length].
Tensor turned(const Tensor& t, const Lines& lines) {
  return view_of(t, {lines.outer, lines.inner, lines.length},
                 {lines.length * lines.inner, 1, lines.inner});
}

/// Lines that lie side by side are made contiguous, unless they are short and there are many.
bool is_better_turned(const Lines& lines) {
  return lines.inner > 1 && (lines.inner < 16 || lines.length > longest_side_by_side);
}

Tensor by_classes(const Tensor& logits) {
  return widened(logits, channels_last(logits.shape().size()));
}

}  // namespace

template <>
void compute(const kernel::SoftmaxGradient& call) {
  const auto& [g, y, lines, logarithm, dx] = call;
  produce(dx, [&]<class T>(T, const Tensor& out) {
    const auto run = logarithm ? softmax_gradients<T, true> : softmax_gradients<T, false>;
    run(address<T>(widened(g)), address<T>(widened(y)), lines, address<T>(out));
  });
}

template <>
void compute(const kernel::Softmax& call) {
  const auto& [x, lines, logarithm, y] = call;
  if (is_better_turned(lines)) {
    const Tensor rows = widened(turned(x, lines), row_major(3));
    const Tensor result = allocate_like(rows, rows.dtype());
    launch(kernel::Softmax{rows, {lines.outer * lines.inner, lines.length, 1}, logarithm, result});
    launch(kernel::Copy{result, turned(y, lines)});
    return;
  }
  produce(y, [&]<class T>(T, const Tensor& out) {
    if (lines.inner > 1)
      return softmax_columns(address<T>(widened(x)), lines, logarithm, address<T>(out));
    for_each_block<T>(widened(x), lines.length, [&](const Rows<T>& rows) {
      T* const to = address<T>(out) + (rows.first * rows.classes);
      if (logarithm) {
        rows.take_log_of_totals();
        rows.write(to, rows.x, [rows](std::int64_t r, auto value) {
          return value - rows.largest[r] - rows.total[r];
        });
      } else {
        for (std::int64_t r = 0; r < rows.count; ++r) rows.total[r] = 1 / rows.total[r];
        rows.write_scaled_powers(to);
      }
    });
  });
}

template <>
void compute(const kernel::CrossEntropy& call) {
  const auto& [logits, labels, ignored, unit, losses] = call;
  const Walk label_walk(labels, row_major(labels.shape().size()));
  produce(losses, [&]<class T>(T, const Tensor& out) {
    for_each_block<T>(by_classes(logits), logits.shape()[1], [&](const Rows<T>& rows) {
      Block<std::int64_t> buffer;
      const std::int64_t* label = label_walk.fetch(rows.first, rows.count, buffer.data());
      rows.take_log_of_totals();
      const auto by = static_cast<T>(unit);
      T* const loss = address<T>(out) + rows.first;
      for (std::int64_t r = 0; r < rows.count; ++r) {
        loss[r] = label[r] == ignored
                      ? 0
                      : (rows.largest[r] * by) - (rows.x[(r * rows.classes) + label[r]] * by) +
                            (rows.total[r] * by);
      }
    });
  });
}

template <>
void compute(const kernel::CrossEntropyGradient& call) {
  const auto& [g, logits, labels, ignored, dlogits] = call;
  const Walk label_walk(labels, row_major(labels.shape().size()));
  const Walk gradient_walk(g, row_major(g.shape().size()));
  produce(dlogits, [&]<class T>(T, const Tensor& out) {
    for_each_block<T>(by_classes(logits), logits.shape()[1], [&](const Rows<T>& rows) {
      Block<std::int64_t> buffer;
      Block<T> weight;
      const std::int64_t* label = label_walk.fetch(rows.first, rows.count, buffer.data());
      gradient_walk.read(rows.first, rows.count, dtype_of<T>, weight.data());
      for (std::int64_t r = 0; r < rows.count; ++r) rows.total[r] = weight[r] / rows.total[r];
      T* const to = address<T>(out) + (rows.first * rows.classes);
      rows.write_scaled_powers(to);
      for (std::int64_t r = 0; r < rows.count; ++r) {
        if (label[r] == ignored || weight[r] == 0) {
          std::fill_n(to + (r * rows.classes), rows.classes, T{0});
        } else {
          to[(r * rows.classes) + label[r]] -= weight[r];
        }
      }
    });
  });
}

}  // namespace spool::cpu
