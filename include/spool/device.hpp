#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// Where a tensor lives. Nothing moves between devices except by `to()`.
class Device {
 public:
  /// The kinds of device.
  enum class Type : std::uint8_t { cpu, cuda, sim, meta };

  /// The CPU.
  constexpr Device() = default;
  /// A copy.
  constexpr Device(const Device&) = default;
  /// Only to a variable: `x.device() = d` would move nothing.
  constexpr Device& operator=(const Device&) & = default;

  /// The host's memory and cores.
  [[nodiscard]] static constexpr Device cpu() { return {}; }
  /// An NVIDIA GPU. Putting a tensor on one that is not usable throws `DeviceError`.
  [[nodiscard]] static constexpr Device cuda(int index = 0) { return {Type::cuda, index}; }
  /// CPU kernels behind a tag whose memory host code may not read. It finds device mistakes
  /// without a GPU.
  [[nodiscard]] static constexpr Device sim(int index = 0) { return {Type::sim, index}; }
  /// No storage and no arithmetic. Ops make their checks of devices, dtypes and shapes, and
  /// `meta::memory_stats()` counts what they would allocate. Reading a value throws `DeviceError`.
  [[nodiscard]] static constexpr Device meta() { return {Type::meta, 0}; }
  /// `cuda(0)` if it is usable, else `cpu()`.
  [[nodiscard]] static Device best();
  /// Reads "cpu", "cuda", "cuda:1", "sim", "sim:1" or "meta".
  [[nodiscard]] static Device parse(std::string_view text, Location where = Location::current());

  /// Which kind of device this is.
  [[nodiscard]] constexpr Type type() const { return type_; }
  /// Which one of its kind this is.
  [[nodiscard]] constexpr int index() const { return index_; }

  /// Devices are equal when both type and index are.
  constexpr bool operator==(const Device&) const = default;

 private:
  constexpr Device(Type type, int index) : type_(type), index_(index) {}

  Type type_ = Type::cpu;
  int index_ = 0;
};

/// "cpu", "cuda:0", "sim:0" or "meta".
[[nodiscard]] std::string to_string(Device device);

}  // namespace spool
#pragma GCC visibility pop
