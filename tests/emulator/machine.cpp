#include "emulator/machine.hpp"

#include <bit>
#include <cstdlib>
#include <utility>

namespace emulator {

Machine& Machine::get() {
  static auto* const machine = new Machine;
  return *machine;
}

void Machine::queue(CUstream_st& stream, Task task) {
  constexpr std::size_t longest_queue = 4096;
  stream.only_uploads = false;
  stream.tasks.push_back(std::move(task));
  if (stream.tasks.size() == longest_queue) run(stream, stream.queued());
}

bool Machine::can_load() {
  if (bytes_to_load > 0 && memory.used[current_device] + bytes_to_load > memory.capacity)
    return false;
  bytes_to_load = 0;
  return true;
}

void load_next_lazily(std::size_t bytes) { Machine::get().bytes_to_load = bytes; }

void Machine::run(CUstream_st& stream, std::int64_t count) {
  if (stream.finished >= count) return;
  // A task that waits for an event comes back here, with the memory open already.
  const bool opens = !std::exchange(is_open, true);
  const auto close = [opens](Machine* machine) {
    if (!opens) return;
    machine->memory.close();
    machine->is_open = false;
  };
  const std::unique_ptr<Machine, decltype(close)> closer(this, close);
  if (opens) memory.open();
  while (stream.finished < count) {
    const Task task = std::move(stream.tasks.front());
    stream.tasks.pop_front();
    ++stream.finished;
    for (const auto& block : task.blocks) {
      if (block->freed) throw Fault("memory was freed while queued work still needed it");
    }
    task.run();
    for (const auto& block : task.blocks) Memory::check_guards(*block);
  }
}

cudaError_t runtime_call(const std::function<cudaError_t(Machine&)>& call) {
  Machine& machine = Machine::get();
  const std::scoped_lock lock(machine.mutex);
  ++machine.counts.runtime_calls;
  cudaError_t status = cudaErrorLaunchFailure;
  try {
    if (machine.fault.empty()) status = call(machine);
  } catch (const Fault& fault) {
    machine.fault = fault.what();
  }
  if (status != cudaSuccess) last_error = status;
  return status;
}

Counts counts() {
  const std::scoped_lock lock(Machine::get().mutex);
  return Machine::get().counts;
}

Counts during(const std::function<void()>& action) {
  using Each = std::array<std::int64_t, sizeof(Counts) / sizeof(std::int64_t)>;
  const auto before = std::bit_cast<Each>(counts());
  action();
  auto grown = std::bit_cast<Each>(counts());
  for (std::size_t i = 0; i < grown.size(); ++i) grown[i] -= before[i];
  return std::bit_cast<Counts>(grown);
}

void set_skipping(Skipping skipping) { Machine::get().skipping = skipping; }

std::string take_fault() {
  Machine& machine = Machine::get();
  const std::scoped_lock lock(machine.mutex);
  if (machine.fault.empty()) return {};
  for (CUstream_st& stream : machine.streams) {
    stream.finished = stream.queued();
    stream.tasks.clear();
  }
  last_error = cudaSuccess;
  return std::exchange(machine.fault, {});
}

std::size_t set_capacity(std::size_t bytes) {
  return std::exchange(Machine::get().memory.capacity, bytes);
}

std::string missing() {
  const char* what = std::getenv("SPOOL_EMULATOR_MISSING");
  return what != nullptr ? what : "";
}

}  // namespace emulator
