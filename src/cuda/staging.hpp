#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

namespace spool::cuda {

/// A ring of pinned host memory that uploads pass through. An upload is then asynchronous, and yet
/// its source may change at once. It waits only if the GPU is a whole ring behind.
class Staging {
 public:
  void upload(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream);

 private:
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t slot_bytes = std::size_t{4} << 20;

  void prepare();

  std::byte* ring_ = nullptr;
  std::array<cudaEvent_t, slots> slot_read_{};
  std::size_t position_ = 0;
};

}  // namespace spool::cuda
