// Prints what a busy machine costs a training run, as its time over that of a fair share of the
// cores.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>

#include "workloads.hpp"

using namespace spool;

namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds length(700);
constexpr int rounds = 5;

/// The mean time of a step, which unlike the median counts the stalls.
double seconds_a_step(const std::string& name) {
  const benchmark::Workload workload = benchmark::make_workload(name);
  optim::Adam adam(*workload.model);
  const auto step = [&] {
    Tape tape;
    adam.step(tape.backward(workload.loss(tape, workload)));
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  int steps = 0;
  const auto start = Clock::now();
  for (; Clock::now() - start < length; ++steps) step();
  return std::chrono::duration<double>(Clock::now() - start).count() / steps;
}

/// The time of the slowest of several trainings, each a process, beside processes that only spin.
double slowest_of(const std::string& name, int trainings, int spinners) {
  const std::size_t bytes = trainings * sizeof(double);
  void* const shared =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  const std::span times(static_cast<double*>(shared), trainings);
  std::vector<pid_t> children;
  children.reserve(trainings + spinners);
  for (int i = 0; i < trainings + spinners; ++i) {
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error("a process could not be started");
    children.push_back(child);
    if (child != 0) continue;
    if (i < trainings) {
      times[i] = seconds_a_step(name);
    } else {
      for (const auto end = Clock::now() + (100 * length); Clock::now() < end;) continue;
    }
    _exit(0);
  }
  for (int i = 0; i < trainings + spinners; ++i) {
    if (i >= trainings) kill(children[i], SIGKILL);
    waitpid(children[i], nullptr, 0);
  }
  const double slowest = std::ranges::max(times);
  munmap(shared, bytes);
  return slowest;
}

}  // namespace

int main() {
  try {
    const int cores = get_num_threads();
    fmt::print("{:6} {:>9} {:>14} {:>12} {:>20}\n", "", "alone, ms", "two trainings", "one spinner",
               "a spinner each core");
    for (const char* name : {"mlp", "cnn", "lstm", "gpt", "unet"}) {
      std::array<std::array<double, rounds>, 4> found{};
      for (int round = 0; round < rounds; ++round) {
        const double alone = slowest_of(name, 1, 0);
        found[0][round] = 1e3 * alone;
        found[1][round] = slowest_of(name, 2, 0) / (2 * alone);
        found[2][round] = slowest_of(name, 1, 1) * cores / ((cores + 1) * alone);
        found[3][round] = slowest_of(name, 1, cores) / (2 * alone);
      }
      for (auto& column : found) std::ranges::sort(column);
      constexpr int median = rounds / 2;
      fmt::print("{:6} {:9.2f} {:14.2f} {:12.2f} {:20.2f}\n", name, found[0][median],
                 found[1][median], found[2][median], found[3][median]);
      std::fflush(stdout);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
