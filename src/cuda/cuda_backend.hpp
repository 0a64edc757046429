#pragma once

#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/sizes.hpp"
#include "core/storage.hpp"
#include "cuda/gpu.hpp"

namespace spool::cuda {

using namespace detail;

/// Each kernel's is defined in the file of its family, and one that is missing is a link error. It
/// queues its work and returns; only the checks on values, and a transfer to the host, wait.
template <class Kernel>
void compute(const Kernel& call);

class CudaBackend final : public Backend {
 public:
  // memory.cpp
  void* allocate(Device device, std::size_t bytes) override;
  void release(Device device, void* data, std::size_t bytes) noexcept override;
  bool can_read(Device device, const void* data) override;

  [[nodiscard]] Dims filter_order(std::size_t rank) const override { return channels_last(rank); }
  void run(const kernel::Any& kernel) override;
};

/// `t` with no gaps and its dims in `order`, in its own dtype. An undefined tensor stays so.
inline Tensor laid_out(const Tensor& t, const Dims& order) {
  return t.defined() ? packed(t, order, t.dtype()) : t;
}

/// Whether 16 bytes can be loaded from there at once.
SPOOL_SHARED inline bool is_aligned(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % 16 == 0;
}

/// Working memory for `count` values of `T`. It may be dropped as soon as its kernels are queued.
template <class T>
Tensor scratch(std::int64_t count, Device device) {
  return allocate({count * static_cast<std::int64_t>(sizeof(T))}, DType::uint8, device);
}

}  // namespace spool::cuda
