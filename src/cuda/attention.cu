// Attention as cuBLAS products around one kernel, which scales, masks and normalises the scores.
// The gradient computes them again. Scores are in the arithmetic type, and all that is multiplied
// stays in the inputs' own. Long sequences are taken some queries at a time, so that memory is
// linear in the length.

#include "core/exact_weights.hpp"
#include "cuda/probes.hpp"
#include "cuda/products.hpp"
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
        mask(attention.mask.defined() ? Sequence(attention.mask) : Sequence()),
        features(attention.query.shape()[-1]),
        query(attention.query),
        key(attention.key),
        teams(keys) {}

  Divisor queries;
  std::int64_t keys;
  std::int64_t rows;
  std::int64_t diagonal;
  double scale;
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
    return s.mask.array.present() ? s.mask.get<T>((row * s.keys) + position) : 0;
  }

  const Scores& s;
  std::int64_t row;
};

/// Values [..., queries, keys] that a kernel computes and a product then reads.
template <class T>
struct Computed {
  __device__ void set(std::int64_t at, T value) const {
    if (exact != nullptr) exact[at] = value;
    if (rounded.present()) rounded.set(at, value * gain);
  }

  T* plain = nullptr;  ///< What they are computed from.
  T* exact = nullptr;  ///< The same memory, if they are wanted there.
  Array rounded = {};
  T gain = 1;
};

/// Turns this thread's scores of a row into powers, and returns the row's total. The whole block
/// must call it.
template <class T>
__device__ T into_powers(const QueryRow& row, Steps keys, T* own) {
  const Scores& s = row.s;
  const auto hidden = static_cast<T>(-HUGE_VAL);
  const auto larger = [](T a, T b) { return a > b ? a : b; };
  T largest = hidden;
  for (const std::int64_t key : keys) {
    const T shift = row.shift<T>(key);
    const T score = (own[key] * static_cast<T>(s.scale)) + shift;
    // A score that is seen, and is not finite, becomes NaN.
    own[key] = shift == hidden ? hidden : score + (score * 0);
    largest = larger(own[key], largest);
  }
  largest = s.teams.combine(largest, larger);
  Total<T> powers{};
  for (const std::int64_t key : keys)
    powers += own[key] = Math<T>::exp(own[key] - (largest == hidden ? 0 : largest));
  const T total = s.teams.sum(powers);
  if (!formula::IsNan()(total)) return total;
  const ExactWeights<QueryRow> weight(row, s.keys, s.features, s.scale);
  for (const std::int64_t key : keys) own[key] = static_cast<T>(weight(key));
  return 1;
}

/// Turns scores into weights and, if there is one, the weights' gradient into that of the products
/// of queries and keys.
template <class T>
__global__ void weigh_keys(const __grid_constant__ Scores s, Computed<T> weights,
                           Computed<T> slopes) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t r : s.teams.results(s.rows)) {
    const Steps keys = s.teams.share(0, r < s.rows ? s.keys : 0);
    const std::int64_t first = r < s.rows ? r * s.keys : 0;
    T* const own = weights.plain + first;
    const T total = into_powers({s, r}, keys, own);
    const T share = total == 0 ? 0 : 1 / total;
    if (slopes.plain != nullptr) {
      Total<T> weighted{};
      for (const std::int64_t key : keys)
        weighted += times(own[key] * share, slopes.plain[first + key]);
      const T mean = s.teams.sum(weighted);
      for (const std::int64_t key : keys)
        slopes.set(first + key, times(own[key] * share, slopes.plain[first + key] - mean) *
                                    static_cast<T>(s.scale));
    }
    for (const std::int64_t key : keys) weights.set(first + key, own[key] * share);
  }
}

/// The tensors of a `Computed`. For float16, whose range is short, the exact values are kept to
/// mend by, and `gain` keeps small ones from vanishing.
struct Operand {
  Operand() = default;
  Operand(const Tensor& plain, DType dtype, double gain)
      : plain(plain),
        rounded(dtype == plain.dtype() ? Tensor() : allocate_like(plain, dtype)),
        gain(dtype == DType::float16 ? gain : 1) {}

  [[nodiscard]] bool keeps_exact() const {
    return !rounded.defined() || rounded.dtype() == DType::float16;
  }

  template <class T>
  [[nodiscard]] Computed<T> computed() const {
    T* const data = static_cast<T*>(Array(plain).data);
    return {data, keeps_exact() ? data : nullptr, Array(rounded), static_cast<T>(gain)};
  }

  [[nodiscard]] Product times(bool flips, const Tensor& b, const Tensor& out) const {
    const auto turned = [&](const Tensor& t) { return flips ? flipped(t) : t; };
    return {turned(rounded.defined() ? rounded : plain), b, out, {}, Mending::absorbing, 1 / gain,
            keeps_exact() ? turned(plain) : Tensor()};
  }

  Tensor plain;
  Tensor rounded;
  double gain = 1;
};

constexpr double gain_of_weights = 0x1p15;

Tensor room_for_scores(const Attention& a) {
  return allocate(with_size(a.query.shape(), -1, a.key.shape()[-2]),
                  arithmetic_type(a.query.dtype()), a.query.device());
}

void weigh(const Attention& attention, const Operand& weights, const Operand& slopes) {
  const Scores s(attention, weights.plain);
  with_real(weights.plain.dtype(), [&]<class T>(T) {
    enqueue(weights.plain.device(), weigh_keys<T>, s.teams.grid_for(s.rows), s,
            weights.computed<T>(), slopes.computed<T>());
  });
}

/// Calls `run(part, first query)` for some queries at a time, with the keys that they see.
template <class Run>
void in_parts(const Attention& a, const Run& run) {
  constexpr std::int64_t fewest = 16;
  const std::int64_t queries = a.query.shape()[-2];
  const std::int64_t keys = a.key.shape()[-2];
  const std::int64_t heads = a.query.numel() / queries / a.query.shape()[-1];
  const std::int64_t at_once =
      std::max<std::int64_t>(most_scores / heads / keys / fewest, 1) * fewest;
  for (std::int64_t first = 0; first < queries; first += at_once) {
    const std::int64_t count = std::min(at_once, queries - first);
    const std::int64_t seen = std::min(keys, first + count + a.diagonal);
    const Tensor mask =
        a.mask.defined() ? narrowed(narrowed(a.mask, -2, first, count), -1, 0, seen) : Tensor();
    run(Attention{narrowed(a.query, -2, first, count), narrowed(a.key, -2, 0, seen),
                  narrowed(a.value, -2, 0, seen), mask, a.scale, a.diagonal + first},
        first);
  }
}

/// Where a product writes `rows` rows of `whole`: there, if it is all of them, and else apart.
Tensor room_in(const Tensor& whole, const Tensor& rows, bool is_all, DType dtype) {
  return is_all ? whole
                : allocate(with_size(whole.shape(), -2, rows.shape()[-2]), dtype, whole.device());
}

}  // namespace

template <>
void compute(const kernel::AttentionWeights& call) {
  const auto& [attention, out] = call;
  launch(kernel::Matmul{attention.query, flipped(attention.key), {}, out, Mending::none});
  weigh(attention, Operand(out, out.dtype(), 1), {});
}

template <>
void compute(const kernel::Attention& call) {
  const Tensor& out = call.out;
  in_parts(call.attention, [&](const Attention& part, std::int64_t first) {
    const bool is_all = part.query.shape()[-2] == out.shape()[-2];
    const Operand weights(room_for_scores(part), out.dtype(), gain_of_weights);
    make(std::array{Product{part.query, flipped(part.key), weights.plain}});
    weigh(part, weights, {});
    const Tensor mixed = room_in(out, part.query, is_all, out.dtype());
    make(std::array{weights.times(false, part.value, mixed)});
    if (!is_all) launch(kernel::Copy{mixed, narrowed(out, -2, first, mixed.shape()[-2])});
  });
}

template <>
void compute(const kernel::AttentionGradient& call) {
  const AttentionGradients& out = call.gradients;
  const DType dtype = call.g.dtype();
  const DType wide = arithmetic_type(dtype);
  std::array<Tensor, 2> totals;  // Of the keys and the values, over several parts.
  in_parts(call.attention, [&](const Attention& part, std::int64_t first) {
    const bool is_all = part.query.shape()[-2] == out.query.shape()[-2];
    const Tensor g = narrowed(call.g, -2, first, part.query.shape()[-2]);
    const Operand weights(room_for_scores(part), dtype, gain_of_weights);
    const Operand slopes(room_for_scores(part), dtype, 1);
    make(std::array{Product{part.query, flipped(part.key), weights.plain},
                    Product{g, flipped(part.value), slopes.plain, {}, Mending::absorbing}});
    weigh(part, weights, slopes);
    const Tensor dquery = room_in(out.query, g, is_all, dtype);
    const std::array shares = {room_in(out.key, part.key, is_all, wide),
                               room_in(out.value, part.key, is_all, wide)};
    make(std::array{slopes.times(false, part.key, dquery),
                    slopes.times(true, part.query, shares[0]), weights.times(true, g, shares[1])});
    if (is_all) return;
    launch(kernel::Copy{dquery, narrowed(out.query, -2, first, g.shape()[-2])});
    for (const int i : {0, 1}) {
      if (first == 0) totals[i] = allocate_like(i == 0 ? out.key : out.value, wide);
      if (first == 0) launch(kernel::Fill{0, totals[i]});
      add_into(narrowed(totals[i], -2, 0, shares[i].shape()[-2]), shares[i]);
    }
  });
  if (totals[0].defined()) launch(kernel::Copy{totals[0], out.key});
  if (totals[1].defined()) launch(kernel::Copy{totals[1], out.value});
}

}  // namespace spool::cuda
