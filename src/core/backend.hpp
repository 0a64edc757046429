#pragma once

// A backend is a device's memory, and a way to run each kernel on it.

#include "core/kernels.hpp"

namespace spool::detail {

class Backend {
 public:
  /// Throws `MemoryError` if there is none.
  virtual void* allocate(Device device, std::size_t bytes) = 0;
  virtual void release(Device device, void* data, std::size_t bytes) noexcept = 0;
  /// Whether the kernels of `device` can read a user's memory.
  virtual bool can_read(Device device, const void* data) = 0;
  /// The order in which it wants a convolution's weight [out, in, kH, kW], or with a kD too.
  [[nodiscard]] virtual Dims filter_order(std::size_t rank) const = 0;

  /// Only `launch` calls this.
  virtual void run(const kernel::Any& kernel) = 0;

 protected:
  /// A backend is never destroyed, since static tensors may outlive `main`.
  ~Backend() = default;
};

/// Throws `DeviceError` for a device that is not usable.
Backend& find_backend(Device device);
/// The same, but quick for the host, which a small op would notice.
inline Backend& backend_for(Device device) {
  static constinit thread_local Backend* host = nullptr;
  if (device != Device::cpu()) return find_backend(device);
  if (host == nullptr) host = &find_backend(device);
  return *host;
}
/// Serves `cpu` and `sim`.
Backend& cpu_backend();
/// Counts memory, and computes nothing.
Backend& meta_backend();
/// Opens the GPU if this is its first use.
Backend& cuda_backend(Device device);

/// The one way into a backend's kernels.
template <class Kernel>
void launch(Device device, const Kernel& kernel) {
  backend_for(device).run(&kernel);
}

/// The same on the device of the kernel's output.
template <class Kernel>
void launch(const Kernel& kernel) {
  launch(kernel.out.device(), kernel);
}

/// Adds `part` in place.
inline void add_into(const Tensor& total, const Tensor& part) {
  const std::array inputs = {Input{&total, {}}, Input{&part, {}}};
  launch(kernel::Map{formula::Add(), total.dtype(), inputs, total});
}

inline Outliers find_outliers(const Tensor& input, const Range& range) {
  require_values(input);
  Outliers found;
  launch(input.device(), kernel::FindOutliers{input, range, found});
  return found;
}

/// The tensors are on one device, and there is at least one.
inline std::optional<std::size_t> find_beyond(std::span<const Tensor> tensors, double most) {
  for (const Tensor& t : tensors) require_values(t);
  std::optional<std::size_t> found;
  launch(tensors.front().device(), kernel::FindBeyond{tensors, most, found});
  return found;
}

}  // namespace spool::detail
