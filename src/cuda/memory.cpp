// Device memory, and copies to, from and between GPUs.

#include <cstdlib>
#include <memory>
#include <string_view>

#include "core/fail.hpp"
#include "cuda/cuda_backend.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

/// Without the cache every tensor is an allocation of its exact size, as a memory checker needs.
bool cache_is_wanted() {
  const char* setting = std::getenv("SPOOL_CUDA_CACHE");
  return setting == nullptr || std::string_view(setting) != "0";
}

void* obtain(const Gpu& gpu, std::size_t bytes) {
  const CurrentGpu current(gpu.index);
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocating memory");
  return block;
}

/// Runs in destructors, so it cannot report. A failure that matters stays, and the next op meets
/// it.
void give_back(const Gpu& gpu, void* block) noexcept {
  try {
    const CurrentGpu current(gpu.index);
    check(cudaStreamSynchronize(gpu.stream), "running queued work");
    check(cudaFree(block), "freeing memory");
  } catch (const std::exception&) {
    return;
  }
}

/// Makes the later work of `waiter` follow all that is now queued on `first`, with no host wait.
void order_after(Device first, Device waiter) {
  std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> event(nullptr, cudaEventDestroy);
  {
    const Stream stream(first);
    event.reset(make_event());
    check(cudaEventRecord(event.get(), stream.get()), "copying between GPUs");
  }
  check(cudaStreamWaitEvent(Stream(waiter).get(), event.get(), 0), "copying between GPUs");
}

/// Lets `device` reach the memory of `other`. Where it cannot, copies go through the host.
void reach(Device device, Device other) {
  const Stream stream(device);
  if (stream.gpu().peers[other.index()]) return;
  stream.gpu().peers[other.index()] = true;
  if (cudaDeviceEnablePeerAccess(other.index(), 0) != cudaSuccess) cudaGetLastError();
}

}  // namespace

BlockCache::System memory_system(const Gpu& gpu, std::size_t total_bytes) {
  return {.obtain = [&gpu](std::size_t bytes) { return obtain(gpu, bytes); },
          .give_back = [&gpu](void* block) { give_back(gpu, block); },
          .most_cached = cache_is_wanted() ? total_bytes : 0,
          // Giving a block back stalls the GPU, so there is room for workspaces of many sizes.
          .slack = total_bytes / 8};
}

void* CudaBackend::allocate(Device device, std::size_t bytes) {
  Gpu& gpu = Gpu::of(device);
  if (void* data = gpu.cache.take(bytes)) return data;
  const auto [free, total] = memory_info(device, Location::unknown());
  const auto text = [](std::size_t size) { return describe_bytes(static_cast<double>(size)); };
  fail<MemoryError>(
      fmt::format("{} has no room for {}, with {} in use by tensors and {} free of {}", device,
                  text(bytes), text(gpu.cache.stats().allocated_bytes), text(free), text(total)),
      {.fix = "use a smaller batch or smaller images, and check the shapes"});
}

void CudaBackend::release(Device device, void* data, std::size_t bytes) noexcept {
  opened_gpu(device.index())->cache.put(data, bytes);
}

bool CudaBackend::can_read(Device device, const void* data) {
  const CurrentGpu current(device.index());
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "looking up an address");
  return attributes.type == cudaMemoryTypeManaged ||
         (attributes.type == cudaMemoryTypeDevice && attributes.device == device.index());
}

template <>
void compute(const kernel::Transfer& call) {
  const auto& [from, to] = call;
  const std::size_t bytes = static_cast<std::size_t>(to.numel()) * element_size(to.dtype());
  if (bytes == 0) return;
  if (from.device().type() != Device::Type::cuda) {
    Gpu& gpu = Gpu::of(to.device());  // Without its lock, so that other threads go on launching.
    const CurrentGpu current(gpu.index);
    gpu.staging.upload(address(to), address(from), bytes, gpu.stream);
  } else if (to.device().type() != Device::Type::cuda) {
    const Stream stream(from.device());
    check(cudaMemcpyAsync(address(to), address(from), bytes, cudaMemcpyDeviceToHost, stream.get()),
          "copying from the GPU");
    stream.wait();
  } else {
    reach(to.device(), from.device());
    reach(from.device(), to.device());
    order_after(from.device(), to.device());
    check(cudaMemcpyPeerAsync(address(to), to.device().index(), address(from),
                              from.device().index(), bytes, Stream(to.device()).get()),
          "copying between GPUs");
    order_after(to.device(), from.device());  // The source's block may be reused at once.
  }
}

}  // namespace spool::cuda
