// Softmax and cross-entropy, each in one kernel. A team takes one row of classes, which stays in
// the cache between its passes. With few classes the team is one thread.

#include <cmath>

#include "cuda/strides.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// The rows of x, and of a gradient `g` and a result `out` if those are present. A row need not
/// start or end with a pack: its neighbours' lanes are loaded too, and left alone.
template <class Access, class T = typename Access::Real>
struct Rows {
  static constexpr int width = Access::width;

  /// A row's largest value, and its total of `exp(x - largest)`.
  struct Summary {
    T largest;
    T total;
  };

  [[nodiscard]] __device__ std::int64_t first_of(std::int64_t r) const {
    return (r / inner * classes * inner) + (r % inner);
  }

  /// Calls `visit(class, x, g)` for this thread's share of a row, and writes any results to `out`.
  template <class Visit>
  __device__ void each(std::int64_t r, const Visit& visit) const {
    constexpr bool writes = !std::is_void_v<decltype(visit(0, T(), T()))>;
    const std::int64_t first = first_of(r);
    const std::int64_t before = first % width;
    const auto at = [&](std::int64_t c) { return first + (c * inner); };
    const std::int64_t packs = r < count ? (before + classes + width - 1) / width : 0;
    const auto use = [&](std::int64_t c, const Both<Access>& loaded) {
      auto values = loaded.first.values();
      const auto slopes = loaded.second.values();
      const bool is_whole = c >= 0 && c + width <= classes;
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (!is_whole && (c + i < 0 || c + i >= classes)) continue;
        if constexpr (writes) {
          values[i] = visit(c + i, values[i], slopes[i]);
          if (!is_whole) Access::set(out, at(c + i), values[i]);
        } else {
          visit(c + i, values[i], slopes[i]);
        }
      }
      if (writes && is_whole) Access::store(out, at(c), values);
    };
    in_flight(
        teams.share(0, packs).times(width, -before),
        [&](std::int64_t c) { return Both<Access>::load(x, g, at(c)); }, use);
  }

  /// The whole block must call it. A NaN that the maximum drops still reaches the total.
  [[nodiscard]] __device__ Summary summarize(std::int64_t r) const {
    const auto larger = [](T a, T b) { return a > b ? a : b; };
    auto largest = static_cast<T>(-HUGE_VAL);
    each(r, [&](std::int64_t, T value, T) { largest = larger(value, largest); });
    largest = teams.combine(largest, larger);
    Total<T> total{};
    each(r, [&](std::int64_t, T value, T) { total += Math<T>::exp(value - largest); });
    return {largest, teams.sum(total)};
  }

  [[nodiscard]] Grid grid() const { return teams.grid_for(count); }

  Array x, g, out;
  std::int64_t classes;
  Divisor inner;
  std::int64_t count;
  Teams teams;
};

struct Labels {
  Labels(const Tensor& labels, std::optional<std::int64_t> ignored)
      : sequence(labels), ignores(ignored.has_value()), ignored(ignored.value_or(0)) {}

  /// The label of a row, or -1 if it is ignored.
  [[nodiscard]] __device__ std::int64_t of(std::int64_t r) const {
    const auto label = sequence.get<std::int64_t>(r);
    return ignores && label == ignored ? -1 : label;
  }

  Sequence sequence;
  bool ignores;
  std::int64_t ignored;
};

template <class Access, class T = typename Access::Real>
__global__ void softmax_rows(const __grid_constant__ Rows<Access> rows, bool logarithm) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const auto row = rows.summarize(r);
    const T scale = logarithm ? Math<T>::log(row.total) : 1 / row.total;
    rows.each(r, [&](std::int64_t, T x, T) {
      return logarithm ? x - row.largest - scale : Math<T>::exp(x - row.largest) * scale;
    });
  }
}

/// The rows are those of the output.
template <class Access, class T = typename Access::Real>
__global__ void softmax_gradient_rows(const __grid_constant__ Rows<Access> rows, bool logarithm) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    Total<T> own{};
    rows.each(r, [&](std::int64_t, T y, T dy) { own += times(dy, logarithm ? T{1} : y); });
    const T total = rows.teams.sum(own);
    rows.each(r, [&](std::int64_t, T y, T dy) {
      return logarithm ? dy - times(total, Math<T>::exp(y)) : times(dy - total, y);
    });
  }
}

template <class Access, class T = typename Access::Real>
__global__ void cross_entropy_rows(const __grid_constant__ Rows<Access> rows,
                                   const __grid_constant__ Labels labels, T unit, T* losses) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const auto row = rows.summarize(r);
    if (r >= rows.count || !rows.teams.leads()) continue;
    const std::int64_t label = labels.of(r);
    const T chosen = label < 0 ? 0 : Access::get(rows.x, rows.first_of(r) + label);
    losses[r] =
        label < 0 ? 0 : (Math<T>::log(row.total) * unit) - ((chosen * unit) - (row.largest * unit));
  }
}

template <class Access, class T = typename Access::Real>
__global__ void cross_entropy_gradient_rows(const __grid_constant__ Rows<Access> rows,
                                            const __grid_constant__ Labels labels,
                                            const __grid_constant__ Sequence g) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const auto row = rows.summarize(r);
    if (r >= rows.count) continue;
    const std::int64_t label = labels.of(r);
    const T weight = label < 0 ? 0 : g.get<T>(r);
    const T scale = weight / row.total;
    rows.each(r, [&](std::int64_t c, T x, T) {
      const T slope = (Math<T>::exp(x - row.largest) * scale) - (c == label ? weight : 0);
      return weight == 0 ? T{0} : slope;
    });
  }
}

/// Calls `run(rows)`, unless there are none. `g` and `out` may be undefined.
template <class Run>
void with_rows(const Tensor& x, const Tensor& g, const Tensor& out, Lines lines, const Run& run) {
  if (x.numel() == 0) return;
  with_access(lines.inner == 1 ? x.numel() : 1, arrays_of(x, g, out), [&]<class Access>(Access) {
    run(Rows<Access>{Array(x), Array(g), Array(out), lines.length, lines.inner,
                     lines.outer * lines.inner,
                     Teams(ceil_div(lines.length, Access::width), lines.inner)});
  });
}

template <class Run>
void with_logits(const Tensor& logits, const Tensor& out, const Run& run) {
  const Dims order = channels_last(logits.shape().size());
  with_rows(laid_out(logits, order), {}, out, lines_along(logits.shape(), 1, order), run);
}

}  // namespace

template <>
void compute(const kernel::Softmax& call) {
  with_rows(call.x, {}, call.out, call.lines, [&]<class Access>(const Rows<Access>& rows) {
    enqueue(call.out.device(), softmax_rows<Access>, rows.grid(), rows, call.logarithm);
  });
}

template <>
void compute(const kernel::SoftmaxGradient& call) {
  with_rows(call.y, call.g, call.out, call.lines, [&]<class Access>(const Rows<Access>& rows) {
    enqueue(call.out.device(), softmax_gradient_rows<Access>, rows.grid(), rows, call.logarithm);
  });
}

template <>
void compute(const kernel::CrossEntropy& call) {
  with_logits(call.logits, {}, [&]<class Access>(const Rows<Access>& rows) {
    using T = typename Access::Real;
    enqueue(call.out.device(), cross_entropy_rows<Access>, rows.grid(), rows,
            Labels(call.labels, call.ignored), static_cast<T>(call.unit), address<T>(call.out));
  });
}

template <>
void compute(const kernel::CrossEntropyGradient& call) {
  with_logits(call.logits, call.out, [&]<class Access>(const Rows<Access>& rows) {
    enqueue(call.out.device(), cross_entropy_gradient_rows<Access>, rows.grid(), rows,
            Labels(call.labels, call.ignored), Sequence(call.g));
  });
}

}  // namespace spool::cuda
