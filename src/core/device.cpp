#include "spool/device.hpp"

#include <charconv>

#include "core/backend.hpp"
#include "core/fail.hpp"

namespace spool {
namespace {

/// The backend that serves `device`, or null if there is none.
detail::Backend* find_backend(Device device) {
  if (device.index() < 0 || device.type() == Device::Type::cuda) return nullptr;
  return &detail::cpu_backend();
}

}  // namespace

Device Device::best() { return find_backend(cuda()) != nullptr ? cuda() : cpu(); }

Device Device::parse(std::string_view text, Location where) {
  const detail::Call call("Device::parse", where);
  if (text == "cpu") return cpu();
  const std::size_t colon = text.find(':');
  const std::string_view name = text.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "0" : text.substr(colon + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), index);
  if (error == std::errc() && end == digits.end() && index >= 0) {
    if (name == "cuda") return cuda(index);
    if (name == "sim") return sim(index);
  }
  detail::fail<ValueError>(fmt::format("\"{}\" is not a device", text),
                           {.fix = "write cpu, cuda, cuda:N, sim or sim:N"});
}

std::string to_string(Device device) {
  if (device.type() == Device::Type::cpu) return "cpu";
  return fmt::format("{}:{}", device.type() == Device::Type::cuda ? "cuda" : "sim", device.index());
}

detail::Backend& detail::backend_for(Device device) {
  if (Backend* backend = find_backend(device)) return *backend;
  if (device.index() < 0) fail<DeviceError>(fmt::format("{} is not a device", device));
  fail<DeviceError>(
      fmt::format("{} is not available: this build of Spool has no CUDA backend", device),
      {.fix = "use Device::best(), or Device::sim() to find device mistakes without a GPU"});
}

}  // namespace spool
