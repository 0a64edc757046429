#include "cpu/cpu_backend.hpp"

#include "cpu/memory.hpp"
#include "cpu/packet.hpp"
#include "spool/cpu.hpp"

namespace spool {

detail::Backend& detail::cpu_backend() {
  static cpu::CpuBackend backend;  // Trivially destructible, so it lasts as long as the process.
  return backend;
}

namespace cpu {

void* CpuBackend::allocate(Device /*device*/, std::size_t bytes) { return allocate_bytes(bytes); }

void CpuBackend::release(Device /*device*/, void* data, std::size_t bytes) noexcept {
  release_bytes(data, bytes);
}

bool CpuBackend::can_read(Device /*device*/, const void* /*data*/) { return true; }

void CpuBackend::transfer(const Tensor& from, const Tensor& to) { copy(from, to); }

std::string_view instruction_set() {
#if defined(EIGEN_VECTORIZE_AVX512)
  return "AVX-512";
#elif defined(EIGEN_VECTORIZE_AVX2)
  return "AVX2";
#elif defined(EIGEN_VECTORIZE_AVX)
  return "AVX";
#elif defined(EIGEN_VECTORIZE_SSE2)
  return "SSE2";
#elif defined(EIGEN_VECTORIZE_NEON)
  return "NEON";
#else
  return Eigen::SimdInstructionSetsInUse();
#endif
}

}  // namespace cpu
}  // namespace spool
