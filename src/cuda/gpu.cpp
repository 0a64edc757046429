// Finding and opening GPUs. Nothing here runs until a program asks about CUDA.

#include "cuda/gpu.hpp"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "core/fail.hpp"
#include "cuda/library.hpp"
#include "cuda/products.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

using namespace detail;

/// What the machine offers. With no GPUs, `missing` says why.
struct Survey {
  int count = 0;
  std::string missing = {};
  std::string fix = {};
};

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

Survey take_survey() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) {
    const std::string problem = cublas_problem();
    if (problem.empty()) return {std::min(count, most_gpus)};
    return {0, "cuBLAS cannot be loaded: " + problem,
            "install cuBLAS, or add its folder to LD_LIBRARY_PATH"};
  }
  cudaGetLastError();
  int version = 0;
  cudaDriverGetVersion(&version);
  const char* otherwise =
      "use Device::best(), or Device::sim() to find device mistakes without one";
  if (version == 0)
    return {0, "there is no NVIDIA driver", fmt::format("install one; or {}", otherwise)};
  if (status == cudaErrorInsufficientDriver) {
    return {0,
            fmt::format("the NVIDIA driver is for CUDA {}, but Spool was built with CUDA {}",
                        version_text(version), version_text(CUDART_VERSION)),
            "update the driver, or build with an older CUDA Toolkit"};
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    return {0, "the driver finds no GPU",
            fmt::format("check CUDA_VISIBLE_DEVICES; or {}", otherwise)};
  return {0, fmt::format("CUDA does not start: {}", cudaGetErrorString(status)),
          "see whether nvidia-smi works"};
}

const Survey& survey() {
  static const auto* const taken = new Survey(take_survey());
  return *taken;
}

constinit std::array<std::atomic<Gpu*>, most_gpus> gpus{};
constinit std::mutex opening;

/// The one question that only the driver's own API can answer.
struct Driver {
  [[nodiscard]] bool is_unused(int index) const {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    return library.problem().empty() && cuDeviceGet(&device, index) == CUDA_SUCCESS &&
           cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active == 0;
  }

  Library library{"libcuda.so.1"};
  SPOOL_LOADED(cuDeviceGet);
  SPOOL_LOADED(cuDevicePrimaryCtxGetState);
};

const Driver& driver() {
  static const auto* const loaded = new Driver;
  return *loaded;
}

void require_present(Device device) {
  const Survey& found = survey();
  if (found.count == 0)
    fail<DeviceError>(fmt::format("{} is not available: {}", device, found.missing),
                      {.fix = found.fix});
  if (device.index() < 0 || device.index() >= found.count) {
    fail<DeviceError>(
        fmt::format("{} is not available: there {} only {} GPU{}", device,
                    found.count == 1 ? "is" : "are", found.count, found.count == 1 ? "" : "s"),
        {.fix = "GPUs count from 0, among those in CUDA_VISIBLE_DEVICES"});
  }
}

void require_kernels(Device device, const cudaDeviceProp& properties) {
  const cudaError_t status = probe_kernels();
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    fail<DeviceError>(
        fmt::format("{} is not available: this build of Spool has no kernels for the {}", device,
                    properties.name),
        {.fix = fmt::format("build with -DCMAKE_CUDA_ARCHITECTURES={}{}", properties.major,
                            properties.minor)});
  }
  check(status, "loading kernels");
}

/// After one of these, every call of CUDA in the process fails.
constexpr std::array fatal_errors = {cudaErrorIllegalAddress,     cudaErrorLaunchFailure,
                                     cudaErrorLaunchTimeout,      cudaErrorAssert,
                                     cudaErrorHardwareStackError, cudaErrorIllegalInstruction,
                                     cudaErrorMisalignedAddress,  cudaErrorInvalidAddressSpace,
                                     cudaErrorInvalidPc,          cudaErrorECCUncorrectable,
                                     cudaErrorExternalDevice,     cudaErrorMpsClientTerminated};

constexpr const char* fix_for_memory = "free some tensors, and call cuda::empty_cache()";

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  const std::string message =
      fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
  cudaGetLastError();  // Otherwise a host program that checks its own launch would find it.
  if (status == cudaErrorMemoryAllocation) fail<MemoryError>(message, {.fix = fix_for_memory});
  if (std::ranges::count(fatal_errors, status) == 0) fail<DeviceError>(message);
  fail<DeviceError>(message, {.fix = "restart the process, which cannot use a GPU again; with "
                                     "CUDA_LAUNCH_BLOCKING=1, the call that caused it will throw"});
}

void fail_in(const char* library, const char* doing, const char* reason, bool lacks_memory,
             const char* fix) {
  if (const cudaError_t status = cudaStreamQuery(nullptr); status != cudaErrorNotReady)
    check(status, doing);
  cudaGetLastError();
  const std::string message = fmt::format("{} failed while {}: {}", library, doing, reason);
  if (lacks_memory) fail<MemoryError>(message, {.fix = fix_for_memory});
  fail<DeviceError>(message, {.fix = fix});
}

cudaEvent_t make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return event;
}

CurrentGpu::CurrentGpu(int index) : index_(index) {
  check(cudaGetDevice(&before_), "finding the current GPU");
  // A new thread reports GPU 0 before it has a context, which cuBLAS and cuDNN may need.
  thread_local bool has_context = false;
  if (before_ != index_ || !has_context) check(cudaSetDevice(index_), "choosing a GPU");
  has_context = true;
  if (before_ != index_ && driver().is_unused(before_)) before_ = index_;
}

CurrentGpu::~CurrentGpu() {
  if (before_ != index_ && cudaSetDevice(before_) != cudaSuccess) cudaGetLastError();
}

Gpu::Gpu(int index, const cudaDeviceProp& properties)
    : index(index),
      name(properties.name),
      capability((10 * properties.major) + properties.minor),
      has_bfloat16(properties.major >= 8),
      cache(memory_system(*this, properties.totalGlobalMem)) {
  // A blocking stream, so that it sees what a host program has done on the default one.
  check(cudaStreamCreate(&stream), "making a stream");
  check(cudaMalloc(reinterpret_cast<void**>(&findings), sizeof(Findings)), "opening the GPU");
  constexpr std::size_t bytes = most_meetings * sizeof(unsigned);
  check(cudaMalloc(reinterpret_cast<void**>(&arrivals), bytes), "opening the GPU");
  check(cudaMemsetAsync(arrivals, 0, bytes, stream), "opening the GPU");
  check(cudaMallocHost(reinterpret_cast<void**>(&host_findings), sizeof(Findings)),
        "pinning host memory");
}

Gpu& Gpu::of(Device device) {
  if (Gpu* gpu = opened_gpu(device.index())) return *gpu;
  require_present(device);
  const std::scoped_lock lock(opening);
  std::atomic<Gpu*>& slot = gpus[device.index()];
  if (slot == nullptr) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device.index()), "opening the GPU");
    const CurrentGpu current(device.index());
    require_kernels(device, properties);
    slot = new Gpu(device.index(), properties);
  }
  return *slot;
}

Gpu* opened_gpu(int index) {
  return index >= 0 && index < most_gpus ? gpus[index].load() : nullptr;
}

int device_count() { return survey().count; }

}  // namespace spool::cuda
