// Plants each fault that the emulator claims to catch, beside the same code without it.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>

#include "emulator/emulator.hpp"
#include "emulator/sanitizer.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("emulated");

namespace {

constexpr int size = 64;

/// A stream and `size` ints of device memory.
struct Bench {
  Bench() {
    cudaStreamCreate(&stream);
    cudaMalloc(reinterpret_cast<void**>(&data), size * sizeof(int));
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    CHECK(emulator::take_fault().empty());
    cudaGetLastError();
    cudaStreamSynchronize(stream);
    cudaFree(data);
  }

  template <class... Parameters>
  cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                     std::type_identity_t<Parameters>... arguments) const {
    void* addresses[] = {static_cast<void*>(&arguments)...};
    return cudaLaunchKernel(kernel, grid, block, addresses, 0, stream);
  }

  [[nodiscard]] std::vector<int> read() const {
    std::vector<int> values(size);
    cudaMemcpyAsync(values.data(), data, size * sizeof(int), cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    return values;
  }

  [[nodiscard]] std::string fault() const {
    cudaStreamSynchronize(stream);
    return emulator::take_fault();
  }

  cudaStream_t stream = nullptr;
  int* data = nullptr;
};

std::vector<int> counting_from(int first) {
  std::vector<int> values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Whether `action` kills a child process.
bool is_fatal(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    std::signal(SIGSEGV, [](int) { _exit(1); });
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status != 0;
}

__global__ void number(int* out, int offset) {
  out[static_cast<int>(threadIdx.x) + offset] = threadIdx.x;
}

/// Each thread reads what the thread `distance` further on wrote.
__global__ void pass_on(int* out, int first, int distance, bool with_barrier) {
  __shared__ int slots[size];
  slots[threadIdx.x] = first + ((threadIdx.x + size - distance) % size);
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = slots[(threadIdx.x + distance) % size];
}

/// Right only if thread 0 runs first.
__global__ void trust_thread_zero(int* out, int first) {
  __shared__ int base;
  if (threadIdx.x == 0) base = first;
  out[threadIdx.x] = base + threadIdx.x;
}

__global__ void wait_below(int limit) {
  if (static_cast<int>(threadIdx.x) < limit) __syncthreads();
}

__global__ void swap_neighbours(int* out, int absent) {
  if (static_cast<int>(threadIdx.x) != absent)
    out[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFFU, threadIdx.x ^ 1U, 1);
}

struct Wrapped {
  char tag;
  int* data;
};
__global__ void number_wrapped(Wrapped out) { out.data[threadIdx.x] = threadIdx.x; }

struct Huge {
  char bytes[5000];
};
__global__ void take_huge(Huge /*huge*/) {}

}  // namespace

TEST_CASE("the emulator catches a missing barrier") {
  const Bench bench;
  bench.launch(pass_on, 1, size, bench.data, 100, 32, true);
  CHECK(bench.read() == counting_from(100));
  bench.launch(pass_on, 1, size, bench.data, 200, 32, false);
  CHECK(bench.read() != counting_from(200));
}

TEST_CASE("the emulator catches code that relies on the order of threads") {
  const Bench bench;
  const std::uint64_t seed = emulator::set_order_seed(0);
  bench.launch(trust_thread_zero, 1, size, bench.data, 100);
  CHECK(bench.read() == counting_from(100));
  emulator::set_order_seed(1);
  bench.launch(trust_thread_zero, 1, size, bench.data, 200);
  CHECK(bench.read() != counting_from(200));
  emulator::set_order_seed(seed);
}

TEST_CASE("the emulator catches a barrier or a shuffle that a thread misses") {
  const Bench bench;
  bench.launch(wait_below, 1, size, size);
  bench.launch(swap_neighbours, 1, size, bench.data, -1);
  CHECK(bench.read() == counting_from(0));
  bench.launch(wait_below, 1, size, size - 1);
  CHECK(has(bench.fault(), "wait at a barrier"));
  bench.launch(swap_neighbours, 1, size, bench.data, 40);
  CHECK(has(bench.fault(), "missing from a shuffle"));
}

TEST_CASE("the emulator catches a write outside an allocation") {
  const auto writes_outside = [](int offset) {
    return is_fatal([offset] {  // AddressSanitizer would end the process before the guard is read.
      const Bench bench;
      bench.launch(number, 1, size, bench.data, offset);
      _exit(has(bench.fault(), offset > 0 ? "past the end" : "before the start") ? 1 : 0);
    });
  };
  CHECK_FALSE(writes_outside(0));
  CHECK(writes_outside(1));
  CHECK(writes_outside(-1));
}

TEST_CASE("the emulator catches a pointer to the host, to another device or to freed memory") {
  const Bench bench;
  std::vector<int> host(size);
  bench.launch(number, 1, size, host.data(), 0);
  CHECK(has(bench.fault(), "host pointer"));
  if (emulator::sees_pointers_in_structs) {
    bench.launch(number_wrapped, 1, size, {'a', host.data()});
    CHECK(has(bench.fault(), "host pointer"));
  }

  int* other = nullptr;
  cudaSetDevice(1);
  cudaMalloc(reinterpret_cast<void**>(&other), size * sizeof(int));
  CHECK(bench.launch(number, 1, size, other, 0) == cudaErrorInvalidResourceHandle);
  cudaSetDevice(0);
  bench.launch(number, 1, size, other, 0);
  CHECK(has(bench.fault(), "another device's pointer"));
  cudaFree(other);
  bench.launch(number, 1, size, other, 0);
  CHECK(has(bench.fault(), "freed memory"));
}

TEST_CASE("the emulator catches memory that is freed while work is queued on it") {
  Bench bench;
  bench.launch(number, 1, size, bench.data, 0);
  cudaFree(std::exchange(bench.data, nullptr));
  CHECK(has(bench.fault(), "freed while queued work"));
}

TEST_CASE("the emulator catches the host reading device memory") {
  const Bench bench;
  CHECK_FALSE(is_fatal([&] { static_cast<void>(bench.read()); }));
  CHECK(is_fatal([&] { _exit(*static_cast<volatile int*>(bench.data) * 0); }));
}

TEST_CASE("the emulator catches a missing synchronisation, and unwritten memory") {
  const Bench bench;
  const Bench other;
  CHECK(bench.read() == std::vector(size, -1));
  bench.launch(number, 1, size, bench.data, 0);
  cudaMemcpyPeerAsync(other.data, 0, bench.data, 0, size * sizeof(int), other.stream);
  CHECK(other.read() != counting_from(0));

  std::vector<int> values(size);
  cudaMemcpyAsync(values.data(), bench.data, size * sizeof(int), cudaMemcpyDeviceToHost,
                  bench.stream);
  CHECK(values != counting_from(0));
  cudaStreamSynchronize(bench.stream);
  CHECK(values == counting_from(0));
}

TEST_CASE("the emulator catches a launch beyond the limits, and a copy past the end") {
  const Bench bench;
  CHECK(bench.launch(wait_below, dim3(1, 2), 1024, 0) == cudaSuccess);
  CHECK(bench.launch(wait_below, 0, size, 0) == cudaErrorInvalidConfiguration);
  CHECK(bench.launch(wait_below, dim3(1, 65536), size, 0) == cudaErrorInvalidConfiguration);
  CHECK(bench.launch(wait_below, 1, 1025, 0) == cudaErrorInvalidConfiguration);
  CHECK(bench.launch(take_huge, 1, 1, {}) == cudaErrorInvalidValue);
  cudaMemsetAsync(bench.data + 1, 0, size * sizeof(int), bench.stream);
  CHECK(has(bench.fault(), "past the end"));
}

#ifdef __SANITIZE_ADDRESS__
namespace {

__global__ void read_at(int* data, int index) { data[0] = data[index]; }

__global__ void share_at(int* data, int index) {
  __shared__ int slots[size];
  slots[index] = 1;
  data[0] = slots[0];
}

struct alignas(16) Four {
  int values[4];
};
__global__ void read_four(int* data, int index) {
  data[0] = reinterpret_cast<Four*>(data + index)->values[0];
}

}  // namespace

TEST_CASE("with the sanitizers, the emulator catches bad reads and shared-memory overruns") {
  const auto fails = [](void (*kernel)(int*, int), int index) {
    return is_fatal([&] {
      const Bench bench;
      bench.launch(kernel, 1, 1, bench.data, index);
      static_cast<void>(bench.read());
    });
  };
  for (const auto kernel : {read_at, share_at, read_four}) CHECK_FALSE(fails(kernel, 4));
  CHECK(fails(read_at, size));
  CHECK(fails(share_at, size));
  CHECK(fails(read_four, 1));
}
#endif

TEST_SUITE_END();
