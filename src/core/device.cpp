#include "spool/device.hpp"

#include <charconv>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "spool/cuda.hpp"

namespace spool {

std::string cuda::problem(Device device) {
  try {
    static_cast<void>(device_name(device, Location::unknown()));
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const std::size_t start = text.find(": ") + 2;  // After the name of the call.
    return std::string(text.substr(start, text.find('\n') - start));
  }
  return {};
}

Device Device::best() { return cuda::problem().empty() ? cuda() : cpu(); }

Device Device::parse(std::string_view text, Location where) {
  const detail::Call call("Device::parse", where);
  if (text == "cpu") return cpu();
  if (text == "meta") return meta();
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
                           {.fix = "write cpu, cuda, cuda:N, sim, sim:N or meta"});
}

std::string to_string(Device device) {
  if (device.type() == Device::Type::cpu) return "cpu";
  if (device.type() == Device::Type::meta) return "meta";
  return fmt::format("{}:{}", device.type() == Device::Type::cuda ? "cuda" : "sim", device.index());
}

detail::Backend& detail::find_backend(Device device) {
  if (device.index() < 0) fail<DeviceError>(fmt::format("{} is not a device", device));
  if (device.type() == Device::Type::meta) return meta_backend();
  return device.type() == Device::Type::cuda ? cuda_backend(device) : cpu_backend();
}

}  // namespace spool
