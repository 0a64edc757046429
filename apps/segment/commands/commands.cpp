// What the commands share.

#include "commands/commands.hpp"

#include <filesystem>
#include <spool/cuda.hpp>
#include <spool/error.hpp>
#include <spool/ops/creation.hpp>
#include <sstream>

#include "model/text.hpp"

namespace spool::segment {

std::string message_of(const std::exception& error) {
  const auto* refusal = dynamic_cast<const Error*>(&error);
  if (refusal == nullptr) return error.what();
  std::istringstream lines(std::string(error.what()).substr(refusal->op().size() + 2));
  std::string message;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("  at  ")) message += (message.empty() ? "" : "\n") + line;
  }
  return message;
}

Device chosen_device(const std::string& name, Device gpu) {
  const std::string problem = name.empty() ? cuda::problem(gpu) : "";
  if (!problem.empty()) {
    // NVIDIA's driver makes one of these, so a machine with no GPU is told nothing.
    if (cuda::is_available() || std::filesystem::exists("/dev/nvidiactl") ||
        std::filesystem::exists("/dev/dxg"))
      fmt::print(stderr, "Running on the CPU, since {}.\n", problem);
    return Device::cpu();
  }
  const Device device = name.empty() || name == "cuda" ? gpu : Device::parse(name);
  try {
    static_cast<void>(zeros({}, {.device = device}).item<double>());
    return device;
  } catch (const DeviceError& error) {
    const std::string message = message_of(error);
    refuse(message.substr(0, message.find('\n')), "leave --device out, to use the best there is");
  }
}

}  // namespace spool::segment
