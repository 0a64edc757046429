#include "distributed/nccl.hpp"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <future>
#include <thread>
#include <tuple>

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
  SPOOL_LOADED(ncclCommInitRankConfig);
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

/// What it is doing: `ncclInProgress` until a call that returned so has ended.
ncclResult_t state_of(ncclComm_t handle) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = api().ncclCommGetAsyncError(handle, &state);
  return asked == ncclSuccess ? state : asked;
}

/// No call on it blocks, since only then can a rank give up on one.
class Communicator final : public Nccl {
 public:
  Communicator(Link& link, Device device) : link_(link), device_(device) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override { close(); }

  /// NCCL takes the current GPU, and keeps state in the thread that started it. So that is a thread
  /// of its own, which lasts until it aborts, and the caller's GPU stays as it is.
  void join(const ncclUniqueId& id) {
    kernels_ = cuda::stream(device_);
    std::promise<void> started;
    const std::future<void> has_started = started.get_future();
    std::packaged_task life([this, id, started = std::move(started),
                             closing = closing_.get_future()]() mutable {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      if (succeeds(cudaSetDevice(device_.index())) &&
          succeeds(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)) &&
          succeeds(cudaEventCreateWithFlags(&ready_, cudaEventDisableTiming)))
        succeeds(api().ncclCommInitRankConfig(&handle_, link_.size(), id, link_.rank(), &config));
      const auto [handle, stream, event] = std::tuple(handle_, stream_, ready_);
      started.set_value();
      const Parcels held = closing.get();  // From here on, the communicator may be gone.
      if (handle != nullptr) api().ncclCommAbort(handle);
      if (event != nullptr) cudaEventDestroy(event);
      if (stream != nullptr) cudaStreamDestroy(stream);
    });
    aborted_ = life.get_future();
    std::thread(std::move(life)).detach();
    has_started.wait();
    // Another rank's GPU may be waiting for a parcel that this one has yet to send.
    link_.while_waiting = [this] { advance(); };
    wait_together();
  }

  void start(const Tensor& buffer, std::optional<ReduceOp> op) override {
    if (buffer.numel() == 0) return;
    if (succeeds(cudaEventRecord(ready_, kernels_)))
      succeeds(cudaStreamWaitEvent(stream_, ready_, 0));
    parcels_.emplace_back(buffer, op);
    advance();
  }

  void advance() override {
    for (; sent_ < parcels_.size() && is_ready(); ++sent_) {
      const auto& [buffer, op] = parcels_[sent_];
      void* const data = address(buffer);
      const auto count = static_cast<std::size_t>(buffer.numel());
      succeeds(op ? api().ncclAllReduce(data, data, count, nccl_type(buffer.dtype()), nccl_op(*op),
                                        handle_, stream_)
                  : api().ncclBroadcast(data, data, count * element_size(buffer.dtype()), ncclUint8,
                                        0, handle_, stream_));
    }
  }

  void finish() override {
    if (parcels_.empty()) return;
    wait_together();
    parcels_.clear();
    sent_ = 0;
  }

 private:
  using Parcels = std::vector<std::pair<Tensor, std::optional<ReduceOp>>>;

  // The first problem is kept, to be thrown when the ranks next meet.

  bool succeeds(ncclResult_t result) {
    if (problem_.empty() && result != ncclSuccess && result != ncclInProgress)
      problem_ = api().ncclGetErrorString(result);
    return problem_.empty();
  }
  bool succeeds(cudaError_t status) {
    if (problem_.empty() && status != cudaSuccess && status != cudaErrorNotReady)
      problem_ = cudaGetErrorString(status);
    return problem_.empty();
  }

  bool is_ready() {
    if (!problem_.empty()) return false;
    const ncclResult_t state = state_of(handle_);
    return succeeds(state) && state == ncclSuccess;
  }

  /// A wait on the stream would never end if another rank had died.
  bool has_ended() {
    advance();
    const cudaError_t status =
        sent_ == parcels_.size() && is_ready() ? cudaStreamQuery(stream_) : cudaErrorNotReady;
    if (!succeeds(status))
      fail<distributed::GroupError>("NCCL failed: " + problem_,
                                    {.fix = "run with NCCL_DEBUG=WARN to see more"});
    return status == cudaSuccess;
  }

  /// Polls until every rank has ended. Between polls they meet, so that one rank's failure or lack
  /// of time stops all: each must abort its own end, or the others' would wait for it.
  void wait_together() {
    constexpr Seconds between_rounds(0.2);
    const auto start = std::chrono::steady_clock::now();
    const auto poll = [&] {
      const bool has_finished = wait_until([&] { return has_ended(); }, between_rounds);
      if (!has_finished && std::chrono::steady_clock::now() - start > link_.timeout()) {
        fail<distributed::GroupError>(
            fmt::format("NCCL has not finished in {:g} s", link_.timeout().count()),
            {.fix = "run with NCCL_DEBUG=INFO to see where it waits"});
      }
      return Plan{{"a wait for NCCL"}, has_finished ? 1.0 : 0.0};
    };
    try {
      while (std::ranges::min(link_.agree(poll)) == 0) {
      }
    } catch (const std::exception& error) {
      link_.break_up(error.what());
      close();
      throw;
    }
  }

  /// An abort frees the stream of stuck work, but may itself wait for a rank that is stuck. Its
  /// thread is then left behind.
  void close() {
    if (!aborted_.valid()) return;
    link_.while_waiting = nullptr;
    closing_.set_value(std::exchange(parcels_, {}));
    std::exchange(aborted_, {}).wait_for(std::min(link_.timeout(), Seconds(10)));
  }

  Link& link_;
  Device device_;
  cudaStream_t kernels_ = nullptr;  ///< Spool's.
  cudaStream_t stream_ = nullptr;
  cudaEvent_t ready_ = nullptr;
  ncclComm_t handle_ = nullptr;
  Parcels parcels_;
  std::size_t sent_ = 0;
  std::string problem_;
  std::promise<Parcels> closing_;
  std::future<void> aborted_;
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
  link.start_broadcast(id);
  link.finish();
  auto communicator = std::make_unique<Communicator>(link, device);
  communicator->join(*address<ncclUniqueId>(id));
  return communicator;
}

}  // namespace spool::detail
