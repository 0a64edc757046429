// All that a build without the CUDA Toolkit has of this folder.

#include <atomic>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "spool/cuda.hpp"

namespace spool {
namespace {

using namespace detail;

constinit std::atomic<bool> tf32_allowed = false;

[[noreturn]] void refuse(Device device) {
  if (device.type() != Device::Type::cuda)
    fail<DeviceError>(fmt::format("{} is not a CUDA device", device));
  fail<DeviceError>(
      fmt::format("{} is not available: this build of Spool has no CUDA backend", device),
      {.fix = "build with the CUDA Toolkit; or use Device::best(), or Device::sim() to find device "
              "mistakes without a GPU"});
}

[[noreturn]] void refuse(const char* name, Device device, Location where) {
  const Call call(name, where);
  refuse(device);
}

}  // namespace

Backend& detail::cuda_backend(Device device) { refuse(device); }

namespace cuda {

bool is_available() { return false; }
int device_count() { return 0; }
std::string device_name(Device device, Location where) {
  refuse("cuda::device_name", device, where);
}

void synchronize(Location /*where*/) {}
void synchronize(Device device, Location where) {
  if (device.type() == Device::Type::cuda) refuse("cuda::synchronize", device, where);
}
CUstream_st* stream(Device device, Location where) { refuse("cuda::stream", device, where); }

MemoryStats memory_stats(Device device, Location where) {
  refuse("cuda::memory_stats", device, where);
}
MemoryInfo memory_info(Device device, Location where) {
  refuse("cuda::memory_info", device, where);
}
bool has_bfloat16(Device device, Location where) { refuse("cuda::has_bfloat16", device, where); }
void empty_cache() {}

void set_allow_tf32(bool allow) { tf32_allowed = allow; }
bool allow_tf32() { return tf32_allowed; }

void set_cudnn_enabled(bool /*enabled*/) {}
bool cudnn_enabled() { return false; }

}  // namespace cuda
}  // namespace spool
