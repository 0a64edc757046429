#pragma once

#include <array>
#include <cstdint>
#include <numeric>

#include "cuda/array.hpp"

namespace spool::cuda {

/// Where the positions of one shape lie in `N` tensors. Dims are innermost first, and neighbours
/// are merged where every tensor allows it, so contiguous tensors have one dim and need no
/// division.
template <int N>
struct Strides {
  struct Offsets {
    std::int64_t of[N];
  };

  /// Adds a dim outside those so far.
  void add(std::int64_t size, const std::array<std::int64_t, N>& steps) {
    if (size == 1) return;
    bool merges = count > 1;
    for (int n = 0; n < N; ++n)
      merges = merges && steps[n] == strides[n][rank - 1] * sizes[rank - 1];
    if (!merges) {
      if (count > 1) ++rank;
      for (int n = 0; n < N; ++n) strides[n][rank - 1] = steps[n];
    }
    sizes[rank - 1] = sizes[rank - 1] * size;
    count *= size;
  }

  [[nodiscard]] __device__ Offsets offsets(std::int64_t position) const {
    Offsets at{};
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      const std::int64_t outer = d + 1 < rank ? position / sizes[d] : 0;
      for (int n = 0; n < N; ++n) at.of[n] += (position - (outer * sizes[d])) * strides[n][d];
      position = outer;
    }
    return at;
  }

  /// What the strides of tensor `n` are all multiples of, from `first_dim` outwards.
  [[nodiscard]] std::int64_t common_step(int n, int first_dim = 0) const {
    return std::reduce(strides[n] + first_dim, strides[n] + rank, std::int64_t{0},
                       std::gcd<std::int64_t, std::int64_t>);
  }
  /// What the length and the starts of its contiguous runs are all multiples of.
  [[nodiscard]] std::int64_t run(int n) const {
    return strides[n][0] == 1 ? std::gcd<std::int64_t>(std::int64_t{sizes[0]}, common_step(n, 1))
                              : 1;
  }

  std::int64_t count = 1;
  int rank = 1;
  Divisor sizes[Shape::max_rank] = {};
  std::int64_t strides[N][Shape::max_rank] = {};
};

/// The elements of a tensor that is not empty, as one sequence.
struct Sequence {
  Sequence() = default;
  /// The last dim of `order` changes fastest.
  Sequence(const Tensor& t, const Dims& order) : array(t) {
    for (std::size_t i = order.size(); i-- > 0;)
      strides.add(t.shape()[order[i]], {t.strides()[order[i]]});
  }
  explicit Sequence(const Tensor& t) : Sequence(t, row_major(t.shape().size())) {}

  template <class T>
  [[nodiscard]] __device__ T get(std::int64_t position) const {
    return array.get<T>(strides.offsets(position).of[0]);
  }

  Array array;
  Strides<1> strides;
};

}  // namespace spool::cuda
