#pragma once

// NVIDIA GPUs. These functions exist in every build; one without CUDA has no devices.

#include <string>

#include "spool/device.hpp"
#include "spool/memory.hpp"

/// What a `cudaStream_t` points to.
struct CUstream_st;

#pragma GCC visibility push(default)
namespace spool::cuda {

/// Whether there is a GPU, with the driver and cuBLAS. If not, asking for `Device::cuda()` throws a
/// `DeviceError` that says what is missing.
[[nodiscard]] bool is_available();
/// How many GPUs there are, or 0 if CUDA is not available.
[[nodiscard]] int device_count();
/// Why a GPU cannot be used, in one line; or nothing if it can. One that is available may still be
/// full, or be one that this build has no kernels for.
[[nodiscard]] std::string problem(Device device = Device::cuda());
/// Whether a GPU multiplies bfloat16 as it is, as they do from the A100 on. Others widen it first.
[[nodiscard]] bool has_bfloat16(Device device = Device::cuda(),
                                Location where = Location::current());
/// A GPU's model, such as "NVIDIA H100 80GB HBM3".
[[nodiscard]] std::string device_name(Device device = Device::cuda(),
                                      Location where = Location::current());

/// Waits for the work queued on every GPU. Reading a tensor waits by itself, so this is for timing.
void synchronize(Location where = Location::current());
/// Waits for the work queued on one device. The CPU and `sim` never have any.
void synchronize(Device device, Location where = Location::current());

/// The `cudaStream_t` on which all of Spool's work for a GPU runs. Queue your own kernels on it,
/// and a tensor that they read may be destroyed at once.
[[nodiscard]] CUstream_st* stream(Device device = Device::cuda(),
                                  Location where = Location::current());

/// The state of a GPU's allocator.
[[nodiscard]] MemoryStats memory_stats(Device device = Device::cuda(),
                                       Location where = Location::current());
/// A GPU's memory as its driver sees it, so with other processes' and with Spool's cache.
struct MemoryInfo {
  std::size_t free_bytes = 0;   ///< What nothing has taken.
  std::size_t total_bytes = 0;  ///< All that it has.
};
/// Asks the driver for it.
[[nodiscard]] MemoryInfo memory_info(Device device = Device::cuda(),
                                     Location where = Location::current());
/// Gives the cached memory of every GPU back to the driver.
void empty_cache();

/// Lets float32 matrix products and convolutions round their inputs to TF32's 11 significant bits,
/// which is faster from the A100 on. It is off at first, and holds for the whole process.
void set_allow_tf32(bool allow);
/// Whether TF32 is allowed.
[[nodiscard]] bool allow_tf32();

/// Turns cuDNN off or on again, in the whole process. Convolutions without it use cuBLAS.
void set_cudnn_enabled(bool enabled);
/// Whether convolutions use cuDNN: CUDA is available, and cuDNN is installed and not turned off.
[[nodiscard]] bool cudnn_enabled();

}  // namespace spool::cuda
#pragma GCC visibility pop
