// Runs a grid. Blocks run one at a time. Within one, a warp runs as far as it can before the next
// starts, and a lane as far as it can before the next, so that a missing barrier shows.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>

#include "emulator/device_code.hpp"
#include "emulator/fiber.hpp"
#include "emulator/machine.hpp"
#include "emulator/traffic.hpp"

namespace emulator {
namespace {

constexpr unsigned warp_size = 32;

struct Thread {
  enum class State : std::uint8_t { ready, at_shuffle, at_barrier, ended };

  State state = State::ready;
  std::unique_ptr<Fiber> fiber = nullptr;
  unsigned lanes = 0;  // These describe a shuffle.
  unsigned source = 0;
  std::uint64_t offered = 0;
  std::uint64_t received = 0;
};
using State = Thread::State;

Thread* running = nullptr;

struct Order {
  Order() {
    const char* text = std::getenv("SPOOL_EMULATOR_SEED");
    seed = text != nullptr ? std::stoull(text) : 0;
    random.seed(seed);
  }

  std::vector<unsigned> of(unsigned count) {
    std::vector<unsigned> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    if (seed != 0) std::shuffle(numbers.begin(), numbers.end(), random);
    return numbers;
  }

  std::uint64_t seed;
  std::minstd_rand random;
};

Order& order() {
  static Order instance;
  return instance;
}

std::vector<std::unique_ptr<Fiber>>& idle_fibers() {
  static auto* const fibers = new std::vector<std::unique_ptr<Fiber>>;
  return *fibers;
}

uint3 position_in(dim3 sizes, unsigned number) {
  if (number < sizes.x) return {number, 0, 0};
  return {number % sizes.x, number / sizes.x % sizes.y, number / sizes.x / sizes.y};
}

class BlockRunner {
 public:
  explicit BlockRunner(const Launch& launch)
      : launch_(launch),
        threads_(std::size_t{launch.block.x} * launch.block.y * launch.block.z),
        warps_(order().of((threads_.size() + warp_size - 1) / warp_size)),
        lanes_(order().of(warp_size)) {}

  void run() {
    do {
      for (Thread& thread : threads_) thread.state = State::ready;
      at_barrier_ = 0;
      for (const unsigned warp : warps_) run_warp(warp * warp_size);
    } while (at_barrier_ == threads_.size());
    if (at_barrier_ > 0)
      throw Fault("some threads of a block ended while others wait at a barrier");
  }

 private:
  void run_warp(unsigned first) {
    do {
      at_shuffle_ = 0;
      for (const unsigned lane : lanes_) {
        if (first + lane < threads_.size() && threads_[first + lane].state == State::ready)
          advance(first + lane);
      }
      if (at_shuffle_ != 0) complete_shuffle(first);
    } while (at_shuffle_ != 0);
  }

  void advance(unsigned number) {
    Thread& thread = threads_[number];
    threadIdx = position_in(launch_.block, number);
    running = &thread;
    const bool is_new = thread.fiber == nullptr;
    if (is_new) {
      if (idle_.empty()) idle_.push_back(std::make_unique<Fiber>());
      thread.fiber = std::move(idle_.back());
      idle_.pop_back();
    }
    if (is_new ? thread.fiber->start(launch_.thread) : thread.fiber->resume()) {
      thread.state = State::ended;
      idle_.push_back(std::move(thread.fiber));
    }
    if (thread.state == State::at_barrier) ++at_barrier_;
    if (thread.state == State::at_shuffle) at_shuffle_ |= 1U << (number % warp_size);
  }

  void complete_shuffle(unsigned first) {
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      if ((at_shuffle_ >> lane & 1U) == 0) continue;
      Thread& thread = threads_[first + lane];
      const unsigned needed = thread.lanes | (1U << thread.source);
      if ((needed & ~at_shuffle_) != 0) throw Fault("a lane is missing from a shuffle");
      thread.received = threads_[first + thread.source].offered;
      thread.state = State::ready;
    }
  }

  const Launch& launch_;
  std::vector<Thread> threads_;
  std::vector<unsigned> warps_;
  std::vector<unsigned> lanes_;
  std::vector<std::unique_ptr<Fiber>>& idle_ = idle_fibers();
  std::size_t at_barrier_ = 0;
  unsigned at_shuffle_ = 0;  // One bit for each lane.
};

void run_grid(const Launch& launch) {
  Machine& machine = Machine::get();
  if (machine.skipping == Skipping::kernels_too) return;
  if (traffic != nullptr) traffic->start(machine.memory.extent());
  gridDim = launch.grid;
  blockDim = launch.block;
  BlockRunner runner(launch);
  for (const unsigned block : order().of(gridDim.x * gridDim.y * gridDim.z)) {
    blockIdx = position_in(gridDim, block);
    runner.run();
  }
  if (traffic != nullptr) machine.counts.bytes_moved += traffic->stop();
}

bool is_within_limits(dim3 grid, dim3 block) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  return threads >= 1 && threads <= 1024 && block.z <= 64 && grid.x >= 1 && grid.x <= INT32_MAX &&
         grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535;
}

}  // namespace

void wait_for_block() {
  running->state = State::at_barrier;
  running->fiber->pause();
}

std::uint64_t exchange(unsigned lanes, std::uint64_t value, int lane_mask) {
  Thread& self = *running;
  const unsigned number = threadIdx.x + (blockDim.x * (threadIdx.y + (blockDim.y * threadIdx.z)));
  self.state = State::at_shuffle;
  self.lanes = lanes;
  self.source = (number ^ static_cast<unsigned>(lane_mask)) % warp_size;
  self.offered = value;
  self.fiber->pause();
  return self.received;
}

cudaError_t enqueue(Launch launch, cudaStream_t stream) {
  return runtime_call([&](Machine& machine) {
    if (!is_within_limits(launch.grid, launch.block)) return cudaErrorInvalidConfiguration;
    if (launch.parameter_bytes > 4096) return cudaErrorInvalidValue;
    if (stream == nullptr || stream->device != current_device)
      return cudaErrorInvalidResourceHandle;
    if (!machine.can_load()) return cudaErrorMemoryAllocation;
    ++machine.counts.launches;
    Blocks blocks;
    for (const std::uintptr_t word : launch.words) {
      if (auto block = machine.memory.pointed_to(word, stream->device))
        blocks.push_back(std::move(block));
    }
    for (const std::uintptr_t word : launch.doubtful_words) {
      auto block = machine.memory.find(std::bit_cast<const void*>(word));
      if (block != nullptr && block->device == stream->device) blocks.push_back(std::move(block));
    }
    machine.queue(*stream, {[launch = std::move(launch)] { run_grid(launch); }, std::move(blocks)});
    return cudaSuccess;
  });
}

std::uint64_t set_order_seed(std::uint64_t seed) {
  order().random.seed(seed);
  return std::exchange(order().seed, seed);
}

}  // namespace emulator
