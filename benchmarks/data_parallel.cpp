// Weak scaling: each one-thread rank steps through a workload's whole batch. The efficiency is the
// time of one rank alone, while the others sleep, over the time of all with averaged gradients.
//
//   mpirun -n 2 data_parallel [WORKLOAD]

#include <cstdio>
#include <spool/distributed.hpp>
#include <thread>

#include "workloads.hpp"

namespace {

using namespace spool;
using Clock = std::chrono::steady_clock;

constexpr int rounds = 15;
constexpr int steps = 10;

/// When gradients are averaged.
enum class Way : std::uint8_t { never, after, during };

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(const std::string& name) {
  distributed::Group group;
  set_num_threads(1);
  const benchmark::Workload workload = benchmark::make_workload(name);
  if (!workload.target.defined()) throw std::runtime_error(name + " does not train");
  optim::Adam adam(*workload.model, {.allow_unused = workload.has_unused_bias});
  const auto step_ms = [&](Way way) {
    const auto start = Clock::now();
    for (int step = 0; step < steps; ++step) {
      Tape tape;
      const Tensor loss = workload.loss(tape, workload);
      adam.step(way == Way::during ? group.backward(tape, loss)
                                   : (way == Way::after ? group.average(tape.backward(loss))
                                                        : tape.backward(loss)));
    }
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / steps;
  };

  group.broadcast(*workload.model);
  const std::chrono::duration<double, std::milli> round_time(steps * step_ms(Way::after));
  std::vector<double> alone;
  std::vector<double> apart;
  std::vector<double> after;
  std::vector<double> together;
  for (int round = 0; round < rounds; ++round) {
    group.rank() == 0 ? alone.push_back(step_ms(Way::never))
                      : std::this_thread::sleep_for(round_time);
    group.barrier();
    apart.push_back(step_ms(Way::never));
    group.barrier();
    after.push_back(step_ms(Way::after));
    group.barrier();
    together.push_back(step_ms(Way::during));
  }
  if (group.rank() > 0) return;
  fmt::print(
      "{} on {}: one rank {:.1f} ms; {} ranks, not averaging {:.1f} ms, averaging after backward "
      "{:.1f} ms, and during it {:.1f} ms\n",
      name, cpu::instruction_set(), median_of(alone), group.size(), median_of(apart),
      median_of(after), median_of(together));
  fmt::print("efficiency {:.0f}%\n", 100 * median_of(alone) / median_of(together));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    measure(argc > 1 ? argv[1] : "unet");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
