// How a step would divide among more threads than this machine has. The kernels are told that there
// are 16, and their parts are run one after another, each with its own time.
//
//   division [--batch N] [NAME...]

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "cpu/runtime/parallel.hpp"
#include "workloads.hpp"

using namespace spool;

namespace {

constexpr int threads = 16;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The seconds of each part of each job of a step.
std::vector<std::vector<double>> jobs;

void run_in_turn(std::int64_t parts, void (*run)(void*, std::int64_t), void* job) {
  std::vector<double>& times = jobs.emplace_back(parts);
  for (std::int64_t part = 0; part < parts; ++part)
    times[part] = seconds_of([&] { run(job, part); });
}

void report(const std::string& name, std::int64_t batch) {
  benchmark::Trainer trainer(name, Device::cpu(), DType::float32);
  for (Tensor* t : {&trainer.workload.input, &trainer.workload.target}) {
    if (t->defined()) *t = t->slice(0, 0, std::min(batch, t->size(0))).contiguous();
  }
  for (int i = 0; i < 3; ++i) trainer.step();
  // Every steady step has the same jobs, so each takes the least of its times.
  std::vector<std::vector<double>> least;
  double serial = HUGE_VAL;
  for (int i = 0; i < 5; ++i) {
    jobs.clear();
    double rest = seconds_of([&] { trainer.step(); });
    if (least.empty()) least = jobs;
    for (std::size_t j = 0; j < jobs.size(); ++j) {
      for (std::size_t part = 0; part < jobs[j].size(); ++part) {
        rest -= jobs[j][part];
        least.at(j).at(part) = std::min(least.at(j).at(part), jobs[j][part]);
      }
    }
    serial = std::min(serial, rest);
  }
  double total = serial;
  double longest = serial;
  for (const std::vector<double>& parts : least) {
    total += std::reduce(parts.begin(), parts.end());
    longest += std::ranges::max(parts);
  }
  std::size_t fewest = threads;
  for (const std::vector<double>& parts : least) {
    if (std::reduce(parts.begin(), parts.end()) > total / 100)
      fewest = std::min(fewest, parts.size());
  }
  fmt::print("| `{}` | {} | {:.1f}% | {} | {:.1f} |\n", name, trainer.workload.input.size(0),
             100 * serial / total, fewest, total / longest);
  std::fflush(stdout);
}

int run(int argc, char** argv) {
  std::vector<std::string> names = {"unet", "unet64", "unet3d", "resnet18", "resnet18_train"};
  std::int64_t batch = 2;
  CLI::App app("Says how a step of each workload on images would divide among 16 threads.",
               "division");
  app.add_option("NAME", names, "The workloads")->check(CLI::IsMember(names));
  app.add_option("--batch", batch, "The most samples in a step")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  set_num_threads(threads);
  cpu::run_parts = run_in_turn;
  fmt::print(
      "| Workload | Batch | Serial share | Fewest pieces | Best speed-up "
      "|\n|---|---|---|---|---|\n");
  for (const std::string& name : names) report(name, batch);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "division: %s\n", error.what());
    return 1;
  }
}
