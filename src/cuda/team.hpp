#pragma once

// Threads that work on one result together: a sum, a row of a softmax, a channel of a norm.

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/total.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {

/// `value` from the lane whose number differs from this one's in the bits of `mask`.
template <class Value>
__device__ Value shuffled(const Value& value, int mask) {
  using Word = std::conditional_t<sizeof(Value) % 8 == 0, unsigned long long, unsigned>;
  static_assert(sizeof(Value) % sizeof(Word) == 0);
  Word words[sizeof(Value) / sizeof(Word)];
  memcpy(words, &value, sizeof(Value));
  for (Word& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, mask);
  Value result;
  memcpy(&result, words, sizeof(Value));
  return result;
}

/// A way to divide a block into teams of `size` threads that are `stride` apart. With a stride of 1
/// a team reads along contiguous memory. With more, neighbouring teams do.
class Teams {
 public:
  /// Teams that each have `length` values to combine, where the values of `side_by_side` results
  /// are interleaved in memory.
  explicit Teams(std::int64_t length, std::int64_t side_by_side = 1)
      : stride_(power_of_two(side_by_side, warp_size)),
        size_(power_of_two(ceil_div(length, least_for_each), block_size / stride_)) {}

  [[nodiscard]] SPOOL_SHARED int size() const { return size_; }

  /// A grid for `count` results.
  [[nodiscard]] Grid grid_for(std::int64_t count) const {
    const int threads =
        std::max({power_of_two(count * size_, block_size), stride_ * size_, warp_size});
    return {std::min(ceil_div(count, threads / size_), most_blocks), threads};
  }

  /// This team's share of `count` results. Every team of a block gets as many, so that all its
  /// threads meet in `combine`; a number of `count` or more stands for no result.
  [[nodiscard]] __device__ Steps results(std::int64_t count) const {
    const std::int64_t per_block = blockDim.x / size_;
    const std::int64_t team = (threadIdx.x / (stride_ * size_) * stride_) + (threadIdx.x % stride_);
    return {(blockIdx.x * per_block) + team, round_up(count, per_block), gridDim.x * per_block};
  }

  /// This thread's share of its team's values from `begin` up to `end`.
  [[nodiscard]] __device__ Steps share(std::int64_t begin, std::int64_t end) const {
    return {begin + member(), end, size_};
  }

  /// The same within this block's piece of `length` values, in a grid that has several pieces.
  [[nodiscard]] __device__ Steps share_of_piece(std::int64_t length) const {
    return share(part_begin(length, gridDim.y, blockIdx.y),
                 part_begin(length, gridDim.y, blockIdx.y + 1));
  }

  [[nodiscard]] __device__ bool leads() const { return member() == 0; }

  /// Gives every member the team's values joined in a fixed order. The whole block must call it.
  template <class Value, class Join>
  __device__ Value combine(Value value, Join join) const {
    const int span = stride_ * size_;
    for (int mask = stride_; mask < span && mask < warp_size; mask *= 2)
      value = join(value, shuffled(value, mask));
    if (span <= warp_size) return value;
    __shared__ Value of_thread[block_size];
    of_thread[threadIdx.x] = value;
    __syncthreads();
    const unsigned first = (threadIdx.x / span * span) + (threadIdx.x % warp_size);
    value = of_thread[first];
    for (int warp = warp_size; warp < span; warp += warp_size)
      value = join(value, of_thread[first + warp]);
    __syncthreads();  // The next call overwrites them.
    return value;
  }

  /// Gives every member the sum of `term(i)` for `i` below `count`. The whole block must call it.
  template <class T, class Term>
  __device__ T sum(std::int64_t count, const Term& term) const {
    Total<T> total{};
    for (const std::int64_t i : share(0, count)) total += term(i);
    return combine(total.value(), formula::Add());
  }

 private:
  /// The fewest values that repay giving a team another thread.
  static constexpr std::int64_t least_for_each = 4;

  static int power_of_two(std::int64_t at_least, int at_most) {
    return static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(at_least, at_most))));
  }
  [[nodiscard]] __device__ int member() const {
    return static_cast<int>(threadIdx.x) / stride_ % size_;
  }

  int stride_;
  int size_;
};

/// Into how many pieces to cut each result's `length` values, so that few results still fill a GPU.
inline int pieces_for(std::int64_t length, const Teams& teams, const Grid& grid,
                      std::int64_t values_per_thread) {
  constexpr std::int64_t enough_blocks = 1024;
  return static_cast<int>(std::max<std::int64_t>(
      std::min(length / teams.size() / values_per_thread, enough_blocks / grid.blocks), 1));
}

}  // namespace spool::cuda
