#pragma once

// Starting a kernel, and the loop by which its threads share out items. Files that include this are
// compiled by nvcc, which cannot compile fmt.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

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

/// A grid for a loop over `items(count)`.
inline Grid grid_for(std::int64_t count) {
  return {std::min(ceil_div(count, block_size), most_blocks),
          static_cast<int>(std::min<std::int64_t>(round_up(count, warp_size), block_size))};
}

/// Queues a kernel, unless the grid is empty.
template <class... Parameters>
void enqueue(Device device, void (*kernel)(Parameters...), Grid grid,
             std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks == 0) return;
  void* addresses[] = {static_cast<void*>(&arguments)...};
  const Stream stream(device);
  check(cudaLaunchKernel(kernel, dim3(grid.blocks, grid.pieces), dim3(grid.threads), addresses, 0,
                         stream.get()),
        "starting a kernel");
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
};

/// This thread's share of `count` items. Neighbouring threads get neighbouring items.
__device__ inline Steps items(std::int64_t count) {
  const std::int64_t threads = blockDim.x;
  return {(blockIdx.x * threads) + threadIdx.x, count, gridDim.x * threads};
}

}  // namespace spool::cuda
