// Attention as cuBLAS products around one kernel, which scales, masks and normalises the scores in
// place. The gradient computes them again.

#include "core/exact_weights.hpp"
#include "cuda/cuda_backend.hpp"
#include "cuda/strides.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {

namespace {

struct Scores {
  Scores(const Attention& attention, const Tensor& scores)
      : queries(scores.shape()[-2]),
        keys(scores.shape()[-1]),
        rows(scores.numel() / keys),
        diagonal(attention.diagonal),
        scale(attention.scale),
        has_mask(attention.mask.defined()),
        mask(has_mask ? attention.mask : scores),
        features(attention.query.shape()[-1]),
        query(attention.query),
        key(attention.key),
        teams(keys) {}

  std::int64_t queries;
  std::int64_t keys;
  std::int64_t rows;
  std::int64_t diagonal;
  double scale;
  bool has_mask;
  Sequence mask;
  std::int64_t features;
  Sequence query;
  Sequence key;
  Teams teams;
};

/// One query, as `ExactWeights` takes it.
struct QueryRow {
  [[nodiscard]] __device__ double query(std::int64_t i) const {
    return s.query.get<double>((row * s.features) + i);
  }
  [[nodiscard]] __device__ double key(std::int64_t position, std::int64_t i) const {
    return s.key.get<double>((((row / s.queries * s.keys) + position) * s.features) + i);
  }
  template <class T = double>
  [[nodiscard]] __device__ T shift(std::int64_t position) const {
    if (position > (row % s.queries) + s.diagonal) return static_cast<T>(-HUGE_VAL);
    return s.has_mask ? s.mask.get<T>((row * s.keys) + position) : 0;
  }

  const Scores& s;
  std::int64_t row;
};

template <class T>
__global__ void weigh_keys(const __grid_constant__ Scores s, T* scores) {
  const auto hidden = static_cast<T>(-HUGE_VAL);
  const auto larger = [](T a, T b) { return a > b ? a : b; };
  for (const std::int64_t r : s.teams.results(s.rows)) {
    const std::int64_t keys = r < s.rows ? s.keys : 0;
    const std::int64_t first = r * s.keys;
    const QueryRow row = {s, r};
    T largest = hidden;
    for (const std::int64_t key : s.teams.share(0, keys)) {
      const T shift = row.shift<T>(key);
      const T score = (scores[first + key] * static_cast<T>(s.scale)) + shift;
      // A score that is seen, and is not finite, becomes NaN.
      scores[first + key] = shift == hidden ? hidden : score + (score * 0);
      largest = larger(scores[first + key], largest);
    }
    largest = s.teams.combine(largest, larger);
    const auto power = [&](std::int64_t key) {
      return Math<T>::exp(scores[first + key] - (largest == hidden ? 0 : largest));
    };
    const T total = s.teams.sum<T>(keys, power);
    if (formula::IsNan()(total)) {
      const ExactWeights<QueryRow> weight(row, keys, s.features, s.scale);
      for (const std::int64_t key : s.teams.share(0, keys))
        scores[first + key] = static_cast<T>(weight(key));
      continue;
    }
    for (const std::int64_t key : s.teams.share(0, keys))
      scores[first + key] = total == 0 ? 0 : power(key) / total;
  }
}

/// Turns the weights' gradient into that of the products of queries and keys.
template <class T>
__global__ void through_weights(const __grid_constant__ Scores s, const T* weights, T* g) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t r : s.teams.results(s.rows)) {
    const std::int64_t keys = r < s.rows ? s.keys : 0;
    const std::int64_t first = r * s.keys;
    const T mean = s.teams.sum<T>(
        keys, [&](std::int64_t key) { return times(weights[first + key], g[first + key]); });
    for (const std::int64_t key : s.teams.share(0, keys))
      g[first + key] = times(weights[first + key], g[first + key] - mean) * static_cast<T>(s.scale);
  }
}

Tensor flipped(const Tensor& t) {
  Shape shape = t.shape();
  Shape strides = t.strides();
  std::swap(shape[-1], shape[-2]);
  std::swap(strides[-1], strides[-2]);
  return view_of(t, shape, strides);
}

Tensor product_of(const Tensor& a, const Tensor& b) {
  Tensor out = allocate(with_size(a.shape(), -1, b.shape()[-1]), a.dtype(), a.device());
  launch(kernel::Matmul{a, b, {}, out, Mending::absorbing});
  return out;
}

void write_product(const Tensor& a, const Tensor& b, const Tensor& out) {
  out.is_contiguous() ? launch(kernel::Matmul{a, b, {}, out, Mending::absorbing})
                      : launch(kernel::Copy{product_of(a, b), out});
}

Tensor weights_of(const Attention& attention) {
  const Tensor& query = attention.query;
  Tensor out = allocate(with_size(query.shape(), -1, attention.key.shape()[-2]), query.dtype(),
                        query.device());
  launch(kernel::AttentionWeights{attention, out});
  return out;
}

}  // namespace

template <>
void compute(const kernel::AttentionWeights& call) {
  const auto& [attention, out] = call;
  launch(kernel::Matmul{attention.query, flipped(attention.key), {}, out, Mending::none});
  const Scores s(attention, out);
  with_real(out.dtype(), [&]<class T>(T) {
    enqueue(out.device(), weigh_keys<T>, s.teams.grid_for(s.rows), s, address<T>(out));
  });
}

template <>
void compute(const kernel::Attention& call) {
  const auto& [attention, out] = call;
  write_product(weights_of(attention), attention.value, out);
}

template <>
void compute(const kernel::AttentionGradient& call) {
  const auto& [attention, g, out] = call;
  const Tensor weights = weights_of(attention);
  const Tensor dscores = product_of(g, flipped(attention.value));
  const Scores s(attention, weights);
  with_real(g.dtype(), [&]<class T>(T) {
    enqueue(g.device(), through_weights<T>, s.teams.grid_for(s.rows), s, address<T>(weights),
            address<T>(dscores));
  });
  write_product(dscores, attention.key, out.query);
  write_product(flipped(dscores), attention.query, out.key);
  write_product(flipped(weights), g, out.value);
}

}  // namespace spool::cuda
