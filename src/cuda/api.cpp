// The functions of <spool/cuda.hpp>. absent.cpp has those of a build without CUDA.

#include <atomic>

#include "core/fail.hpp"
#include "core/known_values.hpp"
#include "cuda/convolution.hpp"
#include "spool/cuda.hpp"

namespace spool {

void cuda::CudaBackend::run(const kernel::Any& kernel) {
  follow_values(kernel, [](const kernel::Any& any) {
    std::visit([](const auto* call) -> void { compute(*call); }, any);
  });
}

detail::Backend& detail::cuda_backend(Device device) {
  static cuda::CudaBackend backend;  // Trivially destructible, so it lasts as long as the process.
  cuda::Gpu::of(device);
  return backend;
}

namespace cuda {
namespace {

constinit std::atomic<bool> tf32_allowed = false;
constinit std::atomic<bool> cudnn_wanted = true;

Gpu& checked_gpu(Device device) {
  if (device.type() != Device::Type::cuda)
    fail<DeviceError>(fmt::format("{} is not a CUDA device", device));
  return Gpu::of(device);
}

}  // namespace

bool is_available() { return device_count() > 0; }

std::string device_name(Device device, Location where) {
  const Call call("cuda::device_name", where);
  return checked_gpu(device).name;
}

void synchronize(Location where) {
  for (int index = 0; index < most_gpus; ++index) {
    if (opened_gpu(index) != nullptr) synchronize(Device::cuda(index), where);
  }
}

void synchronize(Device device, Location where) {
  const Call call("cuda::synchronize", where);
  if (device.type() == Device::Type::cuda) Stream(device).wait();
}

CUstream_st* stream(Device device, Location where) {
  const Call call("cuda::stream", where);
  return checked_gpu(device).stream;
}

MemoryStats memory_stats(Device device, Location where) {
  const Call call("cuda::memory_stats", where);
  return checked_gpu(device).cache.stats();
}

MemoryInfo memory_info(Device device, Location where) {
  const Call call("cuda::memory_info", where);
  const CurrentGpu current(checked_gpu(device).index);
  MemoryInfo info;
  check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "measuring memory");
  return info;
}

bool has_bfloat16(Device device, Location where) {
  const Call call("cuda::has_bfloat16", where);
  return checked_gpu(device).has_bfloat16;
}

void empty_cache() {
  for (int index = 0; index < most_gpus; ++index) {
    if (Gpu* gpu = opened_gpu(index)) gpu->cache.empty();
  }
}

void set_allow_tf32(bool allow) { tf32_allowed = allow; }
bool allow_tf32() { return tf32_allowed; }

void set_cudnn_enabled(bool enabled) { cudnn_wanted = enabled; }
bool cudnn_enabled() { return cudnn_wanted && is_available() && has_cudnn(); }

}  // namespace cuda
}  // namespace spool
