#pragma once

// Threads that work on one result together: a sum, a row of a softmax, a channel of a norm.

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/total.hpp"
#include "cuda/array.hpp"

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
  [[nodiscard]] __device__ int member() const {
    return static_cast<int>(threadIdx.x) / stride_ % size_;
  }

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
    return {(blockIdx.x * per_block) + team, (count + per_block - 1) & -per_block,
            gridDim.x * per_block};
  }

  /// This thread's share of its team's values from `begin` up to `end`.
  [[nodiscard]] __device__ Steps share(std::int64_t begin, std::int64_t end) const {
    return {begin + member(), end, size_};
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

  template <class T>
  __device__ T sum(Total<T> own) const {
    return combine(own.value(), formula::Add());
  }

 private:
  /// The fewest values that repay giving a team another thread.
  static constexpr std::int64_t least_for_each = 4;

  static int power_of_two(std::int64_t at_least, int at_most) {
    return static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(at_least, at_most))));
  }

  int stride_;
  int size_;
};

/// Teams for `count` results of `length` values each. With too few results to fill a GPU, the
/// values are dealt out to several pieces of the grid, and the block that ends last joins the
/// pieces.
struct Split {
  /// Each result is a pack `width` wide.
  Split(std::int64_t count, std::int64_t length, std::int64_t side_by_side, int width)
      : count(count),
        length(length),
        teams(length, std::min<std::int64_t>(side_by_side, warp_size / width)),
        grid(teams.grid_for(count)) {
    constexpr std::int64_t values_per_thread = 8;
    grid.pieces = static_cast<int>(std::max<std::int64_t>(
        std::min(length / teams.size() / values_per_thread, enough_blocks / grid.blocks), 1));
  }

  /// Memory for `join`, which must be kept until the kernel is queued.
  template <class Values>
  [[nodiscard]] Tensor room(Device device) {
    static_assert(enough_blocks <= Gpu::most_meetings);
    if (grid.pieces == 1) return {};
    Tensor held = scratch<Values>(count * grid.pieces, device);
    partial = address(held);
    arrivals = Gpu::of(device).arrivals;
    return held;
  }

  [[nodiscard]] __device__ Steps results() const { return teams.results(count); }
  /// This thread's share of a result's values.
  [[nodiscard]] __device__ Steps share(std::int64_t result) const {
    const std::int64_t size = teams.size();
    return {(blockIdx.y * size) + teams.member(), result < count ? length : 0, gridDim.y * size};
  }

  /// Joins all threads' `own` in a fixed order, and calls `finish(lane, total)` once for each lane;
  /// or unless the lanes are kept `apart`, once for them all. `Value{}` must stand for no values.
  /// The whole block must call it.
  template <class Value, int Width, class Join, class Finish>
  __device__ void join(std::int64_t result, Pack<Value, Width> own, bool apart, Join join,
                       const Finish& finish) const {
    const int lanes = apart ? Width : 1;
    for (int i = 1; i < Width; ++i) own[0] = apart ? own[0] : join(own[0], own[i]);
    auto* const pieces = static_cast<Pack<Value, Width>*>(partial) + (partial ? result : 0);
    for (bool is_whole = gridDim.y == 1;; is_whole = true) {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        if (i < lanes) own[i] = teams.combine(own[i], join);
      }
      if (is_whole) break;
      if (result < count && teams.leads()) pieces[blockIdx.y * count] = own;
      if (!arrives_last()) return;
      own = {};
      in_flight<2>(
          teams.share(0, result < count ? gridDim.y : 0),
          [&](std::int64_t piece) { return pieces[piece * count]; },
          [&](std::int64_t /*piece*/, const Pack<Value, Width>& other) {
            for (int i = 0; i < Width; ++i) own[i] = join(own[i], other[i]);
          });
    }
    // The lanes move down, since to pick one by its number would take them out of registers.
    for (int lane = teams.member(), front = 0; lane < lanes && result < count;
         lane += teams.size()) {
#pragma unroll 1
      for (; front < lane; ++front) {
        for (int i = 1; i < Width; ++i) own[i - 1] = own[i];
      }
      finish(lane, own[0]);
    }
  }

  std::int64_t count;
  std::int64_t length;
  Teams teams;
  Grid grid;
  void* partial = nullptr;
  unsigned* arrivals = nullptr;

 private:
  /// The fences make what the other pieces wrote visible. The count goes back to 0 by itself.
  [[nodiscard]] __device__ bool arrives_last() const {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0)
      is_last = atomicInc(&arrivals[blockIdx.x], gridDim.y - 1) == gridDim.y - 1;
    __syncthreads();
    __threadfence();
    return is_last;
  }
};

/// Two sums that are taken together.
struct Sums {
  double plain;
  double weighted;
};

struct AddSums {
  __device__ Sums operator()(Sums a, Sums b) const {
    return {a.plain + b.plain, a.weighted + b.weighted};
  }
};

}  // namespace spool::cuda
