// Attention as cuBLAS products around one kernel, which scales, masks and normalises the scores in
// place. The gradient computes them again.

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
        teams(keys) {}

  std::int64_t queries;
  std::int64_t keys;
  std::int64_t rows;
  std::int64_t diagonal;
  double scale;
  bool has_mask;
  Sequence mask;
  Teams teams;
};

template <class T>
__global__ void weigh_keys(const __grid_constant__ Scores s, T* scores) {
  const auto hidden = static_cast<T>(-HUGE_VAL);
  const auto larger = [](T a, T b) { return a > b ? a : b; };
  for (const std::int64_t r : s.teams.results(s.rows)) {
    const std::int64_t keys = r < s.rows ? s.keys : 0;
    const std::int64_t first = r * s.keys;
    T largest = hidden;
    for (const std::int64_t key : s.teams.share(0, keys)) {
      const T shift = s.has_mask ? s.mask.get<T>(first + key) : 0;
      const bool is_seen = shift != hidden && key <= (r % s.queries) + s.diagonal;
      scores[first + key] =
          is_seen ? (scores[first + key] * static_cast<T>(s.scale)) + shift : hidden;
      largest = larger(scores[first + key], largest);
    }
    largest = s.teams.combine(largest, larger);
    const auto power = [&](std::int64_t key) {
      return Math<T>::exp(scores[first + key] - (largest == hidden ? 0 : largest));
    };
    const T total = s.teams.sum<T>(keys, power);
    for (const std::int64_t key : s.teams.share(0, keys))
      scores[first + key] = total == 0 ? 0 : power(key) / total;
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
  backend_for(a.device()).matmul(a, b, {}, out);
  return out;
}

void write_product(const Tensor& a, const Tensor& b, const Tensor& out) {
  Backend& backend = backend_for(out.device());
  out.is_contiguous() ? backend.matmul(a, b, {}, out) : backend.copy(product_of(a, b), out);
}

Tensor weights_of(const Attention& attention) {
  Tensor scores = product_of(attention.query, flipped(attention.key));
  const Scores s(attention, scores);
  with_real(scores.dtype(), [&]<class T>(T) {
    launch(scores.device(), weigh_keys<T>, s.teams.grid_for(s.rows), s, address<T>(scores));
  });
  return scores;
}

}  // namespace

void CudaBackend::attention(const Attention& attention, const Tensor& out) {
  write_product(weights_of(attention), attention.value, out);
}

void CudaBackend::attention_gradient(const Attention& attention, const Tensor& g,
                                     const AttentionGradients& out) {
  const Tensor weights = weights_of(attention);
  const Tensor dscores = product_of(g, flipped(attention.value));
  softmax_gradient(dscores, weights, lines_along(weights.shape(), weights.dim() - 1), false,
                   dscores);
  elementwise(formula::Multiply(), g.dtype(),
              std::array<Input, 2>{{{&dscores, {}}, {nullptr, attention.scale}}}, dscores);
  write_product(dscores, attention.key, out.query);
  write_product(flipped(dscores), attention.query, out.key);
  write_product(flipped(weights), g, out.value);
}

}  // namespace spool::cuda
