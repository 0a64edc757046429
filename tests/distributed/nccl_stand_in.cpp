#include "distributed/nccl_stand_in.hpp"

#include <mpi.h>
#include <nccl.h>

#include <cstring>
#include <thread>
#include <utility>

#include "emulator/libraries.hpp"

struct ncclComm {
  int device = emulator::current_device;
  ncclResult_t error = ncclSuccess;
  bool is_busy = true;  ///< Until it has been asked once, after each call.
};

namespace emulator {

NcclState& nccl() {
  static NcclState state;
  return state;
}

namespace {

constexpr const char* id_text = "the root's id";

ncclResult_t get_unique_id(ncclUniqueId* id) {
  std::memcpy(id->internal, id_text, std::strlen(id_text) + 1);
  return ncclSuccess;
}

ncclResult_t init_rank(ncclComm_t* made, int /*ranks*/, ncclUniqueId id, int /*rank*/,
                       ncclConfig_t* config) {
  if (config->blocking != 0 || std::strcmp(id.internal, id_text) != 0) return ncclInvalidArgument;
  *made = new ncclComm;
  if (nccl().start_fails) (*made)->error = ncclSystemError;
  ++nccl().open_communicators;
  return ncclInProgress;
}

ncclResult_t abort_communicator(ncclComm_t communicator) {
  while (nccl().abort_hangs) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  delete communicator;
  --nccl().open_communicators;
  return ncclSuccess;
}

ncclResult_t get_async_error(ncclComm_t communicator, ncclResult_t* error) {
  const bool is_busy = std::exchange(communicator->is_busy, false) || nccl().is_stalled;
  *error = is_busy && communicator->error == ncclSuccess ? ncclInProgress : communicator->error;
  return ncclSuccess;
}

ncclResult_t queue(const void* from, void* to, std::size_t bytes, ncclComm_t communicator,
                   cudaStream_t stream, const std::function<void()>& in_place) {
  if (std::exchange(communicator->is_busy, true)) return ncclInvalidUsage;
  ++nccl().collectives;
  if (nccl().link_is_down) {
    communicator->error = ncclRemoteError;
    return ncclSuccess;
  }
  const cudaError_t status = runtime_call([&](Machine& machine) {
    const int device = communicator->device;
    if (stream->device != device) throw Fault("NCCL was given a stream of another device");
    const auto run = [=] {
      std::memmove(to, from, bytes);
      in_place();
    };
    machine.queue(*stream, {run,
                            {machine.memory.holding(from, bytes, device),
                             machine.memory.holding(to, bytes, device)}});
    return cudaSuccess;
  });
  return status == cudaSuccess ? ncclInProgress : ncclUnhandledCudaError;
}

ncclResult_t all_reduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  const std::map<int, MPI_Datatype> types = {
      {ncclFloat32, MPI_FLOAT}, {ncclFloat64, MPI_DOUBLE}, {ncclInt64, MPI_INT64_T}};
  const std::map<int, MPI_Op> ops = {{ncclSum, MPI_SUM}, {ncclMin, MPI_MIN}, {ncclMax, MPI_MAX}};
  if (!types.contains(type) || !ops.contains(op)) return ncclInvalidArgument;
  return queue(from, to, count * (type == ncclFloat32 ? 4 : 8), communicator, stream, [=] {
    MPI_Allreduce(MPI_IN_PLACE, to, static_cast<int>(count), types.at(type), ops.at(op),
                  MPI_COMM_WORLD);
  });
}

ncclResult_t broadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return queue(from, to, count, communicator, stream,
               [=] { MPI_Bcast(to, static_cast<int>(count), MPI_BYTE, root, MPI_COMM_WORLD); });
}

const bool is_registered = [] {
  more_stand_ins() = {
      STAND_IN(ncclGetUniqueId, get_unique_id),    STAND_IN(ncclCommInitRankConfig, init_rank),
      STAND_IN(ncclCommAbort, abort_communicator), STAND_IN(ncclCommGetAsyncError, get_async_error),
      STAND_IN(ncclAllReduce, all_reduce),         STAND_IN(ncclBroadcast, broadcast)};
  return true;
}();

}  // namespace
}  // namespace emulator
