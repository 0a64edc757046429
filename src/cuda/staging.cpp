#include "cuda/staging.hpp"

#include <algorithm>
#include <cstring>

#include "core/sizes.hpp"
#include "cuda/gpu.hpp"

namespace spool::cuda {

void Staging::prepare() {
  for (cudaEvent_t& event : slot_read_) {
    if (event == nullptr)
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  }
  void* ring = nullptr;
  check(cudaMallocHost(&ring, slots * slot_bytes), "pinning host memory");
  ring_ = static_cast<std::byte*>(ring);
}

void Staging::upload(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream) {
  constexpr std::int64_t alignment = 256;
  if (ring_ == nullptr) prepare();
  for (std::size_t done = 0; done < bytes;) {
    cudaEvent_t read = slot_read_[position_ / slot_bytes];
    // An event that was never recorded counts as reached.
    if (position_ % slot_bytes == 0) check(cudaEventSynchronize(read), "running queued work");
    const std::size_t count = std::min(bytes - done, slot_bytes - (position_ % slot_bytes));
    std::memcpy(ring_ + position_, from + done, count);
    check(cudaMemcpyAsync(to + done, ring_ + position_, count, cudaMemcpyHostToDevice, stream),
          "copying to the GPU");
    done += count;
    position_ = (position_ + detail::round_up(count, alignment)) % (slots * slot_bytes);
    if (position_ % slot_bytes == 0) check(cudaEventRecord(read, stream), "copying to the GPU");
  }
}

}  // namespace spool::cuda
