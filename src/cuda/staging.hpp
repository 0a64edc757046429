#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <mutex>

namespace spool::cuda {

/// A ring of pinned host memory that uploads pass through. An upload is then asynchronous, and yet
/// its source may change at once. It waits only if the GPU is a whole ring behind.
///
/// Queued kernels may still be using the memory that an upload is for. So a large one goes by a
/// stream of its own to a second ring on the GPU, beside those kernels, and only a quick copy from
/// there takes its turn among them.
class Staging {
 public:
  /// The GPU of `stream` must be the current one.
  void upload(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream);

 private:
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t slot_bytes = std::size_t{8} << 20;

  void prepare();
  bool can_land();
  void send(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream);

  std::mutex mutex_;
  std::byte* pinned_ = nullptr;
  std::byte* landing_ = nullptr;
  cudaStream_t beside_ = nullptr;
  cudaEvent_t landed_ = nullptr;
  std::array<cudaEvent_t, slots> slot_read_{};
  std::size_t position_ = 0;
};

}  // namespace spool::cuda
