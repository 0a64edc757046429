// The backend of `Device::meta()`. Checks and shapes are the ops' own work, so all that is left for
// it is to count bytes.

#include <algorithm>
#include <mutex>

#include "core/backend.hpp"
#include "spool/meta.hpp"

namespace spool {

using namespace detail;

namespace {

class MetaBackend final : public Backend {
 public:
  void* allocate(Device, std::size_t bytes) override {
    const std::scoped_lock lock(mutex);
    stats.allocated_bytes += bytes;
    stats.peak_bytes = std::max(stats.peak_bytes, stats.allocated_bytes);
    return nullptr;
  }
  void release(Device, void*, std::size_t bytes) noexcept override {
    const std::scoped_lock lock(mutex);
    stats.allocated_bytes -= bytes;
  }
  bool can_read(Device, const void*) override { return false; }
  [[nodiscard]] Dims filter_order(std::size_t rank) const override {
    return cpu_backend().filter_order(rank);
  }
  void run(const kernel::Any&) override {}

  std::mutex mutex;
  MemoryStats stats;
};

MetaBackend& instance() {
  static auto* const backend = new MetaBackend;
  return *backend;
}

}  // namespace

Backend& detail::meta_backend() { return instance(); }

MemoryStats meta::memory_stats() {
  const std::scoped_lock lock(instance().mutex);
  return instance().stats;
}

void meta::reset_peak_memory_stats() {
  const std::scoped_lock lock(instance().mutex);
  instance().stats.peak_bytes = instance().stats.allocated_bytes;
}

}  // namespace spool
