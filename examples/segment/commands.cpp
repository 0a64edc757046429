// What the commands share.

#include "commands.hpp"

#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "files.hpp"
#include "masks.hpp"

namespace segment {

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

int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name))
      return static_cast<int>(std::strtol(count, nullptr, 10));
  }
  return 1;
}

Device chosen_device(const std::string& name) {
  const Device device = name.empty() ? Device::best() : Device::parse(name);
  try {
    static_cast<void>(zeros({}, {.device = device}).item<double>());
    return device;
  } catch (const DeviceError& error) {
    const std::string message = message_of(error);
    throw std::runtime_error(message.substr(0, message.find('\n')) +
                             "\n  fix  leave --device out, to use the best there is");
  }
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw std::runtime_error(
        fmt::format("cannot write to the folder {}: {}", shown(folder), error.message()));
}

}  // namespace segment
