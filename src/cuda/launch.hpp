#pragma once

// Starting a kernel, and the loop by which its threads share out items. Files that include this are
// compiled by nvcc, which cannot compile fmt.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/divisor.hpp"
#include "cuda/cuda_backend.hpp"

namespace spool::cuda {

constexpr int warp_size = 32;
constexpr int block_size = 256;
/// Enough to fill any GPU several times. Grids never depend on the GPU, so neither do sums.
constexpr std::int64_t most_blocks = 4096;

struct Grid {
  std::int64_t blocks = 1;
  int threads = block_size;
  int pieces = 1;  ///< Its second dimension, at most 65,535.
};

/// Enough that a GPU's memory is kept busy.
constexpr std::int64_t enough_blocks = 512;

/// A grid for a loop over `items(count)`. Once it has enough blocks, each thread gets `each` items.
inline Grid grid_for(std::int64_t count, int each = 1) {
  const std::int64_t blocks = ceil_div(count, block_size);
  return {std::clamp(ceil_div(blocks, each), std::min(blocks, enough_blocks), most_blocks),
          static_cast<int>(std::min<std::int64_t>(round_up(count, warp_size), block_size))};
}

/// Queues a kernel, unless the grid is empty.
template <class... Parameters>
void enqueue(Device device, void (*kernel)(Parameters...), Grid grid,
             std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks == 0) return;
  void* addresses[] = {static_cast<void*>(&arguments)...};
  const Stream stream(device);
  const auto start = [&] {
    return cudaLaunchKernel(kernel, dim3(grid.blocks, grid.pieces), dim3(grid.threads), addresses,
                            0, stream.get());
  };
  const auto lacks_memory = [](cudaError_t status) { return status == cudaErrorMemoryAllocation; };
  check(stream.gpu().with_room(start, lacks_memory), "starting a kernel");
}

/// The numbers `first`, `first + step`, ... below `limit`, for a range-based loop.
struct Steps {
  std::int64_t first;
  std::int64_t limit;
  std::int64_t step;

  [[nodiscard]] __device__ Steps begin() const { return *this; }
  [[nodiscard]] __device__ std::int64_t end() const { return limit; }
  __device__ bool operator!=(std::int64_t bound) const { return first < bound; }
  __device__ std::int64_t operator*() const { return first; }
  __device__ void operator++() { first += step; }

  /// Each number times `width`, plus `start`: from the numbers of packs to their first elements.
  [[nodiscard]] __device__ Steps times(int width, std::int64_t start = 0) const {
    return {(first * width) + start, (limit * width) + start, step * width};
  }
};

/// This thread's share of `count` items. Neighbouring threads get neighbouring items.
__device__ inline Steps items(std::int64_t count) {
  const std::int64_t threads = blockDim.x;
  return {(blockIdx.x * threads) + threadIdx.x, count, gridDim.x * threads};
}

/// Calls `use(i, load(i))` for each of `steps`, but starts `Depth` loads before it uses the first.
/// One load a thread would leave the memory idle for most of the time that it takes.
template <int Depth = 4, class Load, class Use>
__device__ void in_flight(Steps steps, const Load& load, const Use& use) {
  for (std::int64_t i = steps.first; i < steps.limit;) {
    decltype(load(i)) queue[Depth] = {};
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      if (i + (k * steps.step) < steps.limit) queue[k] = load(i + (k * steps.step));
    }
    // The queue moves up, so that it stays in registers with only one copy of `use`.
#pragma unroll 1
    for (int k = 0; k < Depth && i < steps.limit; ++k, i += steps.step) {
      use(i, queue[0]);
      for (int j = 1; j < Depth; ++j) queue[j - 1] = queue[j];
    }
  }
}

}  // namespace spool::cuda
