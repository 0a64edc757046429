#pragma once

// A stand-in for NCCL in the emulator. It queues its work on the stream, like the real one, and
// moves the data with MPI.

#include <atomic>

namespace emulator {

/// Each fault is this rank's alone.
struct NcclState {
  int collectives = 0;
  std::atomic<int> open_communicators = 0;
  bool link_is_down = false;  ///< Collectives then end in an asynchronous error.
  bool is_stalled = false;    ///< Calls then stay in progress, as when another rank has failed.
  bool start_fails = false;
  std::atomic<bool> abort_hangs = false;
};
NcclState& nccl();

}  // namespace emulator
