// Counts what a steady step of each benchmark workload asks of a GPU, and prints the manual's
// table. It fails if the manual has other figures.
//
//   gpu_counts [WORKLOAD...]

#include <fstream>
#include <sstream>

#include "emulator/emulator.hpp"
#include "emulator/traffic.hpp"
#include "workloads.hpp"

namespace {

using namespace spool;

emulator::Counts steady_step(const std::string& name) {
  const Device gpu = Device::cuda();
  manual_seed(0);
  benchmark::Trainer trainer(name, gpu);
  // No count depends on the values, so only the kernels of the step that is counted need run.
  const auto step = [&](emulator::Skipping skipping) {
    emulator::set_skipping(skipping);
    std::int64_t waits = 0;
    emulator::Counts counts = emulator::during([&] {
      waits = emulator::during([&] { trainer.step(); }).waits;
      cuda::synchronize(gpu);
    });
    counts.waits = waits;
    return counts;
  };
  step(emulator::Skipping::kernels_too);
  return step(emulator::Skipping::libraries);
}

/// Compilers may merge loads a little differently.
bool is_in(const std::string& manual, const std::string& start, double megabytes) {
  const std::size_t at = manual.find(start);
  return at != std::string::npos && std::abs(std::stod(manual.substr(at + start.size())) -
                                             megabytes) <= 0.05 + (0.005 * megabytes);
}

}  // namespace

int main(int argc, char** argv) try {
  if (!cuda::cudnn_enabled()) return 77;
  emulator::traffic = new emulator::Traffic;
  std::ostringstream manual;
  manual << std::ifstream(SPOOL_SOURCE_DIR "/docs/cuda.md").rdbuf();
  bool agrees = true;
  for (const std::string& name :
       argc > 1 ? std::vector<std::string>(argv + 1, argv + argc) : benchmark::workload_names()) {
    const emulator::Counts counts = steady_step(name);
    const std::string start = fmt::format("| `{}` | {} | {} | {} | ", name, counts.waits,
                                          counts.products + counts.convolutions, counts.launches);
    const double megabytes = static_cast<double>(counts.bytes_moved) / 1e6;
    const bool holds = is_in(manual.str(), start, megabytes);
    fmt::print("{}{:.1f} |{}\n", start, megabytes, holds ? "" : "  is not in docs/cuda.md");
    agrees = agrees && holds;
  }
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
