#include "distributed/nccl.hpp"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <future>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "cuda/library.hpp"
#include "spool/cuda.hpp"

namespace spool::detail {

using distributed::ReduceOp;

namespace {

struct Api {
  cuda::Library library{"libnccl.so.2", SPOOL_NCCL_FOLDER};
  SPOOL_LOADED(ncclGetUniqueId);
  SPOOL_LOADED(ncclCommInitRank);
  SPOOL_LOADED(ncclCommAbort);
  SPOOL_LOADED(ncclCommGetAsyncError);
  SPOOL_LOADED(ncclGetErrorString);
  SPOOL_LOADED(ncclAllReduce);
  SPOOL_LOADED(ncclBroadcast);
};

const Api& api() {
  static const auto* const loaded = new Api;
  return *loaded;
}

/// A number that only this GPU of this machine has, or -1 if NCCL cannot be used on it.
double identity_of(Device device) {
  std::array<char, MPI_MAX_PROCESSOR_NAME> machine{};
  std::array<char, 32> bus{};
  int length = 0;
  MPI_Get_processor_name(machine.data(), &length);
  if (!api().library.problem().empty() ||
      cudaDeviceGetPCIBusId(bus.data(), bus.size(), device.index()) != cudaSuccess)
    return -1;
  return static_cast<double>(hash_of(fmt::format("{} {}", machine.data(), bus.data())) >> 11);
}

ncclDataType_t nccl_type(DType dtype) {
  if (dtype == DType::int64) return ncclInt64;
  return dtype == DType::float64 ? ncclFloat64 : ncclFloat32;
}

ncclRedOp_t nccl_op(ReduceOp op) {
  if (op == ReduceOp::min) return ncclMin;
  return op == ReduceOp::max ? ncclMax : ncclSum;
}

class Communicator final : public Nccl {
 public:
  Communicator(Link& link, Device device, const ncclUniqueId& id)
      : link_(link), stream_(cuda::stream(device)) {
    // NCCL takes the current GPU. On a thread of its own, the caller's stays as it is.
    const auto join = [&] {
      if (cudaSetDevice(device.index()) != cudaSuccess) return ncclUnhandledCudaError;
      return api().ncclCommInitRank(&handle_, link.size(), id, link.rank());
    };
    check(std::async(std::launch::async, join).get());
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override { close(); }

  void exchange(const Tensors& buffers, std::optional<ReduceOp> op) override {
    for (const Tensor& buffer : buffers) {
      require_values(buffer);
      void* const data = address(buffer);
      const auto count = static_cast<std::size_t>(buffer.numel());
      if (count == 0) continue;
      check(op ? api().ncclAllReduce(data, data, count, nccl_type(buffer.dtype()), nccl_op(*op),
                                     handle_, stream_)
               : api().ncclBroadcast(data, data, count * element_size(buffer.dtype()), ncclUint8, 0,
                                     handle_, stream_));
    }
    // A wait on the stream would never end if another rank had died.
    const auto has_ended = [&] {
      ncclResult_t state = ncclSuccess;
      check(api().ncclCommGetAsyncError(handle_, &state));
      check(state);
      const cudaError_t status = cudaStreamQuery(stream_);
      if (status != cudaSuccess && status != cudaErrorNotReady) give_up(cudaGetErrorString(status));
      return status == cudaSuccess;
    };
    if (!wait_until(has_ended, link_.timeout()))
      give_up(fmt::format("another rank has not answered in {:g} s", link_.timeout().count()));
  }

 private:
  /// Unlike ncclCommDestroy, this waits for no other rank, and it frees the stream of stuck work.
  void close() {
    if (handle_ != nullptr) api().ncclCommAbort(std::exchange(handle_, nullptr));
  }

  [[noreturn]] void give_up(const std::string& reason) {
    close();
    link_.give_up("NCCL failed: " + reason, "run with NCCL_DEBUG=WARN to see more");
  }

  void check(ncclResult_t result) {
    if (result != ncclSuccess) give_up(api().ncclGetErrorString(result));
  }

  Link& link_;
  cudaStream_t stream_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Nccl> Nccl::open(Link& link, Device device) {
  Tensor id;
  std::vector<double> gpus = link.agree([&] {
    id = zeros({sizeof(ncclUniqueId)}, {.dtype = DType::uint8});
    const double gpu = identity_of(device);
    const bool makes_id = gpu >= 0 && link.rank() == 0;
    const ncclResult_t made =
        makes_id ? api().ncclGetUniqueId(address<ncclUniqueId>(id)) : ncclSuccess;
    if (made != ncclSuccess)
      fail<DeviceError>(fmt::format("NCCL failed: {}", api().ncclGetErrorString(made)));
    return Plan{{"the start of NCCL"}, gpu};
  });
  std::ranges::sort(gpus);
  if (gpus.front() < 0 || std::ranges::adjacent_find(gpus) != gpus.end()) return nullptr;
  link.broadcast(id);
  return std::make_unique<Communicator>(link, device, *address<ncclUniqueId>(id));
}

}  // namespace spool::detail
