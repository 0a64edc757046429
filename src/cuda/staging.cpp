#include "cuda/staging.hpp"

#include <algorithm>
#include <cstring>

#include "core/sizes.hpp"
#include "cuda/gpu.hpp"

namespace spool::cuda {
namespace {

constexpr const char* uploading = "copying to the GPU";

}  // namespace

void Staging::prepare() {
  for (cudaEvent_t& event : slot_read_) event = make_event();
  landed_ = make_event();
  check(cudaStreamCreateWithFlags(&beside_, cudaStreamNonBlocking), "making a stream");
  check(cudaMallocHost(reinterpret_cast<void**>(&pinned_), slots * slot_bytes),
        "pinning host memory");
}

/// A GPU that is nearly full does without.
bool Staging::can_land() {
  if (landing_ == nullptr &&
      cudaMalloc(reinterpret_cast<void**>(&landing_), slots * slot_bytes) != cudaSuccess) {
    cudaGetLastError();
    landing_ = nullptr;
  }
  return landing_ != nullptr;
}

/// Each piece travels while the next is pinned, so `stream` never waits for more than the last.
void Staging::send(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream) {
  constexpr std::size_t piece = std::size_t{1} << 20;
  const bool lands = bytes >= piece / 8 && can_land();
  for (std::size_t done = 0; done < bytes; done += piece) {
    const std::size_t count = std::min(piece, bytes - done);
    std::memcpy(pinned_ + position_ + done, from + done, count);
    check(cudaMemcpyAsync((lands ? landing_ + position_ : to) + done, pinned_ + position_ + done,
                          count, cudaMemcpyHostToDevice, lands ? beside_ : stream),
          uploading);
  }
  if (!lands) return;
  check(cudaEventRecord(landed_, beside_), uploading);
  check(cudaStreamWaitEvent(stream, landed_, 0), uploading);
  check(cudaMemcpyAsync(to, landing_ + position_, bytes, cudaMemcpyDeviceToDevice, stream),
        uploading);
}

void Staging::upload(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream) {
  constexpr std::int64_t alignment = 256;
  for (std::size_t done = 0; done < bytes;) {
    const std::scoped_lock lock(mutex_);
    if (pinned_ == nullptr) prepare();
    cudaEvent_t read = slot_read_[position_ / slot_bytes];
    // An event that was never recorded counts as reached.
    if (position_ % slot_bytes == 0) check(cudaEventSynchronize(read), "running queued work");
    const std::size_t count = std::min(bytes - done, slot_bytes - (position_ % slot_bytes));
    send(to + done, from + done, count, stream);
    done += count;
    position_ = (position_ + detail::round_up(count, alignment)) % (slots * slot_bytes);
    if (position_ % slot_bytes == 0) check(cudaEventRecord(read, stream), uploading);
  }
}

}  // namespace spool::cuda
