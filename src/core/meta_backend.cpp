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
  using T = const Tensor&;
  using Dim = std::int64_t;
  using Ignored = std::optional<std::int64_t>;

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
  Outliers find_outliers(T, const Range&) override { return {}; }
  std::optional<std::size_t> find_beyond(std::span<const Tensor>, double) override { return {}; }
  void add_checksum(T, std::uint64_t, T) override {}
  [[nodiscard]] Dims filter_order() const override { return cpu_backend().filter_order(); }

  void transfer(T, T) override {}
  void copy(T, T) override {}
  void fill(Scalar, T) override {}
  void arange(Scalar, Scalar, T) override {}
  void random(const Draw&, T) override {}
  void elementwise(const formula::Any&, DType, std::span<const Input>, T) override {}
  void reduce(Reducer, T, const Dims&, T) override {}
  void average(T, const Dims&, double, T) override {}
  void gather(T, Dim, T, T) override {}
  void scatter(T, T, Dim, T, Collision, T) override {}
  void sort(T, Dim, bool, T) override {}
  void cumsum(T, const Lines&, T) override {}
  void resample(const Resampling&, T, const Lines&, T) override {}
  void matmul(T, T, T, T) override {}
  void absorbing_matmul(T, T, T) override {}
  void conv(const Convolution&, T, T, T, T) override {}
  void conv_transpose(const Convolution&, T, T, T, T) override {}
  void conv_weight_gradient(const Convolution&, T, T, T) override {}
  void max_pool(const Window&, T, T, T) override {}
  void gather_taps(const Window&, T, T, T) override {}
  void scatter_taps(const Window&, T, T, T) override {}
  void batch_norm(T, const BatchNorm&, const BatchStatistics*, T) override {}
  void batch_norm_gradient(T, T, const BatchNorm&, const BatchStatistics&, T, T, T) override {}
  void group_norm(const GroupNorm&, T, T, T) override {}
  void group_norm_gradient(const GroupNorm&, T, T, T, T, T) override {}
  void softmax(T, const Lines&, bool, T) override {}
  void softmax_gradient(T, T, const Lines&, bool, T) override {}
  void attention(const Attention&, T) override {}
  void attention_gradient(const Attention&, T, const AttentionGradients&) override {}
  void attention_weights(const Attention&, T) override {}
  void lstm_step(const LstmStep&, T, T) override {}
  void lstm_step_gradient(const LstmStep&, T, T, T, T) override {}
  void cross_entropy(T, T, Ignored, double, T) override {}
  void cross_entropy_gradient(T, T, T, Ignored, T) override {}
  void update(std::span<const ParameterUpdate>) override {}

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
