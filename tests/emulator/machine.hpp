#pragma once

// The emulator's state. Queued work runs as late as CUDA allows: only when the host waits for its
// stream, or when work that has to run waits for it through an event.

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <mutex>

#include "emulator/emulator.hpp"
#include "emulator/memory.hpp"

namespace emulator {

struct Task {
  std::function<void()> run;
  Blocks blocks = {};  ///< The memory that it uses.
};

}  // namespace emulator

struct CUstream_st {
  int device = 0;
  std::deque<emulator::Task> tasks = {};
  std::int64_t finished = 0;
  bool only_uploads = true;

  [[nodiscard]] std::int64_t queued() const { return finished + std::ssize(tasks); }
};

namespace emulator {

inline thread_local int current_device = 0;
inline thread_local cudaError_t last_error = cudaSuccess;

struct Machine {
  static Machine& get();

  void queue(CUstream_st& stream, Task task);
  /// Whether the current device has room for the code of a launch.
  bool can_load();
  /// Runs the tasks of `stream` until `count` of them have finished.
  void run(CUstream_st& stream, std::int64_t count);

  std::recursive_mutex mutex;
  Memory memory;
  std::map<const std::byte*, std::size_t> pinned;
  std::deque<CUstream_st> streams;
  std::array<bool, device_count> has_context{};
  std::array<bool, device_count> has_peer{};
  std::size_t bytes_to_load = 0;
  Counts counts;
  Skipping skipping = Skipping::nothing;
  std::string fault;
  bool is_open = false;
};

/// Runs `call(machine)`, which returns a status, with the runtime's handling of errors.
cudaError_t runtime_call(const std::function<cudaError_t(Machine&)>& call);

}  // namespace emulator
