// The CUDA runtime's functions, as far as the backend uses them. Where CUDA leaves a choice, they
// take the one that is hardest on the caller.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "emulator/machine.hpp"

using namespace emulator;

struct CUevent_st {
  int device = 0;
  CUstream_st* stream = nullptr;  ///< Null until it is recorded.
  std::int64_t after = 0;
};

namespace {

bool is_device(int device) { return device >= 0 && device < device_count; }

bool is_pinned(const Machine& machine, const void* data, std::size_t bytes) {
  const auto* const first = static_cast<const std::byte*>(data);
  const auto after = machine.pinned.upper_bound(first);
  if (after == machine.pinned.begin()) return false;
  return first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void upload(Machine& machine, void* to, const void* from, std::size_t bytes, CUstream_st& stream) {
  const Blocks blocks = {machine.memory.holding(to, bytes, stream.device)};
  machine.counts.bytes_uploaded += static_cast<std::int64_t>(bytes);
  const bool is_free = stream.only_uploads;
  machine.queue(stream, {[=] { std::memcpy(to, from, bytes); }, blocks});
  stream.only_uploads = is_free;
  if (is_free) machine.counts.bytes_overlapped += static_cast<std::int64_t>(bytes);
  if (is_pinned(machine, from, bytes)) return;
  ++machine.counts.waits;  // A copy from pageable memory may block.
  machine.run(stream, stream.queued());
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// Errors

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return Machine::get().fault.c_str();
  static thread_local std::string text;
  text = "emulated error " + std::to_string(error);
  return text.c_str();
}

// Devices

cudaError_t cudaDriverGetVersion(int* version) {
  *version = missing() == "driver" ? 0 : (missing() == "new-driver" ? 11040 : CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&](Machine&) {
    if (missing() == "driver" || missing() == "new-driver") return cudaErrorInsufficientDriver;
    if (missing() == "gpu") return cudaErrorNoDevice;
    *count = device_count;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call([&](Machine& machine) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    *properties = {};
    std::snprintf(properties->name, sizeof(properties->name), "emulator");
    properties->major = missing() == "bfloat16" || missing() == "volta" ? 7 : 9;
    properties->minor = missing() == "bfloat16" ? 5 : 0;
    properties->totalGlobalMem = machine.memory.capacity;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  std::snprintf(text, length, "0000:%02x:00.0", device);
  return is_device(device) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!is_device(device)) return last_error = cudaErrorInvalidDevice;
  const std::scoped_lock lock(Machine::get().mutex);
  Machine::get().has_context[device] = true;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return runtime_call([&](Machine& machine) {
    if (!is_device(peer) || peer == current_device || missing() == "peers")
      return cudaErrorInvalidDevice;
    return std::exchange(machine.has_peer[current_device], true) ? cudaErrorPeerAccessAlreadyEnabled
                                                                 : cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return runtime_call([](Machine&) {
    return missing() == "kernels" ? cudaErrorNoKernelImageForDevice : cudaSuccess;
  });
}

// Streams and events

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return runtime_call([&](Machine& machine) {
    *stream = &machine.streams.emplace_back(CUstream_st{current_device});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&](Machine& machine) {
    ++machine.counts.waits;
    machine.run(*stream, stream->queued());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream == nullptr) return runtime_call([](Machine&) { return cudaSuccess; });
  if (stream->tasks.empty()) return cudaSuccess;
  const cudaError_t status = runtime_call([&](Machine& machine) {
    machine.run(*stream, stream->finished + 1);
    return cudaSuccess;
  });
  return status == cudaSuccess ? cudaErrorNotReady : status;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{current_device};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&](Machine&) {
    if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
    *event = {event->device, stream, stream->queued()};
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&](Machine& machine) {
    if (event->stream == nullptr || event->stream->finished >= event->after) return cudaSuccess;
    ++machine.counts.waits;
    machine.run(*event->stream, event->after);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call([&](Machine& machine) {
    if (event->stream == nullptr) return cudaSuccess;
    machine.queue(*stream, {[&machine, seen = *event] { machine.run(*seen.stream, seen.after); }});
    return cudaSuccess;
  });
}

// Memory

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  return runtime_call([&](Machine& machine) {
    ++machine.counts.allocations;
    *data = machine.memory.allocate(bytes, current_device);
    return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* data) {
  return runtime_call([&](Machine& machine) {
    if (data != nullptr && !machine.memory.free(data))
      throw Fault("cudaFree was given a bad pointer");
    return cudaSuccess;
  });
}

cudaError_t cudaMallocHost(void** data, std::size_t bytes) {
  return runtime_call([&](Machine& machine) {
    ++machine.counts.allocations;
    *data = std::malloc(bytes);
    machine.pinned[static_cast<std::byte*>(*data)] = bytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call([&](Machine& machine) {
    *total = machine.memory.capacity;
    *free = *total - std::min(*total, machine.memory.used[current_device]);
    return cudaSuccess;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  return runtime_call([&](Machine& machine) {
    const std::shared_ptr<Block> block = machine.memory.find(data);
    *attributes = {};
    attributes->type = block != nullptr ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    attributes->device = block != nullptr ? block->device : -2;
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&](Machine& machine) {
    machine.queue(*stream, {[=] { std::memset(data, value, bytes); },
                            {machine.memory.holding(data, bytes, stream->device)}});
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&](Machine& machine) {
    if (kind == cudaMemcpyDeviceToDevice) {
      machine.queue(*stream, {[=] { std::memcpy(to, from, bytes); },
                              {machine.memory.holding(to, bytes, stream->device),
                               machine.memory.holding(from, bytes, stream->device)}});
      return cudaSuccess;
    }
    if (kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToHost)
      return cudaErrorNotSupported;
    if (machine.memory.find(kind == cudaMemcpyHostToDevice ? from : to) != nullptr)
      throw Fault("the host side of a copy is in device memory");
    if (kind == cudaMemcpyHostToDevice) {
      upload(machine, to, from, bytes, *stream);
      return cudaSuccess;
    }
    machine.counts.bytes_downloaded += static_cast<std::int64_t>(bytes);
    machine.queue(*stream, {[=] { std::memcpy(to, from, bytes); },
                            {machine.memory.holding(from, bytes, stream->device)}});
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&](Machine& machine) {
    if (!machine.has_peer[stream->device])
      machine.counts.bytes_by_host += static_cast<std::int64_t>(bytes);
    machine.queue(*stream, {[=] { std::memcpy(to, from, bytes); },
                            {machine.memory.holding(to, bytes, to_device),
                             machine.memory.holding(from, bytes, from_device)}});
    return cudaSuccess;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
