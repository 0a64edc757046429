// Softmax and cross-entropy, each in one kernel. A team takes one row of classes, which
// stays in the cache between its passes. With few classes the team is one thread.

#include <cmath>

#include "cuda/strides.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// One row, with its largest value and its total of `exp(x - largest)`.
template <class T>
struct Row {
  [[nodiscard]] __device__ std::int64_t at(std::int64_t c) const { return first + (c * step); }
  [[nodiscard]] __device__ T shifted(std::int64_t c) const { return x.get<T>(at(c)) - largest; }

  Array x;
  std::int64_t first;
  std::int64_t step;
  std::int64_t classes;  ///< 0 for a team that has no row.
  T largest;
  T total;
};

struct Rows {
  Rows(const Tensor& dense, const Lines& lines)
      : x(dense),
        classes(lines.length),
        inner(lines.inner),
        count(lines.outer * inner),
        teams(classes, inner) {}

  template <class T>
  [[nodiscard]] __device__ Row<T> row_at(std::int64_t r) const {
    return {x,
            (r / inner * classes * inner) + (r % inner),
            inner,
            r < count ? classes : 0,
            static_cast<T>(-HUGE_VAL),
            0};
  }

  /// The whole block must call it. A NaN that the maximum drops still reaches the total.
  template <class T>
  [[nodiscard]] __device__ Row<T> summarize(std::int64_t r) const {
    const auto larger = [](T a, T b) { return a > b ? a : b; };
    Row<T> row = row_at<T>(r);
    for (const std::int64_t c : teams.share(0, row.classes))
      row.largest = larger(x.get<T>(row.at(c)), row.largest);
    row.largest = teams.combine(row.largest, larger);
    row.total =
        teams.sum<T>(row.classes, [&](std::int64_t c) { return Math<T>::exp(row.shifted(c)); });
    return row;
  }

  [[nodiscard]] Grid grid() const { return teams.grid_for(count); }

  Array x;
  std::int64_t classes;
  std::int64_t inner;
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

template <class T>
__global__ void softmax_rows(Rows rows, bool logarithm, Array y) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const Row<T> row = rows.summarize<T>(r);
    const T scale = logarithm ? Math<T>::log(row.total) : 1 / row.total;
    for (const std::int64_t c : rows.teams.share(0, row.classes)) {
      const T shifted = row.shifted(c);
      y.set(row.at(c), logarithm ? shifted - scale : Math<T>::exp(shifted) * scale);
    }
  }
}

/// The rows are those of the output.
template <class T>
__global__ void softmax_gradient_rows(Rows rows, bool logarithm, Array g, Array dx) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const Row<T> row = rows.row_at<T>(r);
    const T total = rows.teams.sum<T>(row.classes, [&](std::int64_t c) {
      return times(g.get<T>(row.at(c)), logarithm ? T{1} : rows.x.get<T>(row.at(c)));
    });
    for (const std::int64_t c : rows.teams.share(0, row.classes)) {
      const T y = rows.x.get<T>(row.at(c));
      const T dy = g.get<T>(row.at(c));
      dx.set(row.at(c), logarithm ? dy - times(total, Math<T>::exp(y)) : times(dy - total, y));
    }
  }
}

template <class T>
__global__ void cross_entropy_rows(Rows rows, const __grid_constant__ Labels labels, T unit,
                                   Array losses) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const Row<T> row = rows.summarize<T>(r);
    if (row.classes == 0 || !rows.teams.leads()) continue;
    const std::int64_t label = labels.of(r);
    losses.set(r, label < 0
                      ? T{0}
                      : (Math<T>::log(row.total) * unit) -
                            ((row.x.template get<T>(row.at(label)) * unit) - (row.largest * unit)));
  }
}

template <class T>
__global__ void cross_entropy_gradient_rows(Rows rows, const __grid_constant__ Labels labels,
                                            const __grid_constant__ Sequence g, Array out) {
  for (const std::int64_t r : rows.teams.results(rows.count)) {
    const Row<T> row = rows.summarize<T>(r);
    if (row.classes == 0) continue;
    const std::int64_t label = labels.of(r);
    const T weight = label < 0 ? 0 : g.get<T>(r);
    const T scale = weight / row.total;
    for (const std::int64_t c : rows.teams.share(0, row.classes)) {
      const T slope = (Math<T>::exp(row.shifted(c)) * scale) - (c == label ? weight : 0);
      out.set(row.at(c), weight == 0 ? T{0} : slope);
    }
  }
}

/// Calls `run(T(), rows)`, unless there are no logits.
template <class Run>
void with_rows(const Tensor& logits, const Run& run) {
  if (logits.numel() == 0) return;
  const Tensor dense = laid_out(logits, channels_last(logits.shape().size()));
  const std::int64_t classes = logits.shape()[1];
  with_real(logits.dtype(),
            [&](auto zero) { run(zero, Rows(dense, {logits.numel() / classes, classes, 1})); });
}

}  // namespace

template <>
void compute(const kernel::Softmax& call) {
  const auto& [x, lines, logarithm, y] = call;
  if (x.numel() == 0) return;
  const Rows rows(x, lines);
  with_real(x.dtype(), [&]<class T>(T) {
    enqueue(x.device(), softmax_rows<T>, rows.grid(), rows, logarithm, Array(y));
  });
}

template <>
void compute(const kernel::SoftmaxGradient& call) {
  const auto& [g, y, lines, logarithm, dx] = call;
  if (y.numel() == 0) return;
  const Rows rows(y, lines);
  with_real(y.dtype(), [&]<class T>(T) {
    enqueue(y.device(), softmax_gradient_rows<T>, rows.grid(), rows, logarithm, Array(g),
            Array(dx));
  });
}

template <>
void compute(const kernel::CrossEntropy& call) {
  const auto& [logits, labels, ignored, unit, losses] = call;
  with_rows(logits, [&]<class T>(T, const Rows& rows) {
    enqueue(logits.device(), cross_entropy_rows<T>, rows.grid(), rows, Labels(labels, ignored),
            static_cast<T>(unit), Array(losses));
  });
}

template <>
void compute(const kernel::CrossEntropyGradient& call) {
  const auto& [g, logits, labels, ignored, dlogits] = call;
  with_rows(logits, [&]<class T>(T, const Rows& rows) {
    enqueue(logits.device(), cross_entropy_gradient_rows<T>, rows.grid(), rows,
            Labels(labels, ignored), Sequence(g), Array(dlogits));
  });
}

}  // namespace spool::cuda
