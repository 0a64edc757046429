#pragma once

// A stand-in for NCCL in the emulator. It queues its work on the stream, like the real one, and
// moves the data with MPI.

namespace emulator {

struct NcclState {
  int collectives = 0;
  int open_communicators = 0;
  bool link_is_down = false;  ///< Collectives then end in an asynchronous error.
};
NcclState& nccl();

}  // namespace emulator
