// Memory on a GPU, and copies to, from and between GPUs.

#include <thread>

#include "support.hpp"
#include "unet/unet.hpp"

TEST_SUITE_BEGIN("gpu");

namespace {

constexpr Device gpu = Device::cuda();

}  // namespace

TEST_CASE("an upload may be larger than the staging ring, and its source may change at once") {
  std::vector<std::int32_t> values(17'000'019);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::int32_t>(i);
  const Tensor there = borrow(std::span(values), {values.size()}).to(gpu);
  const std::vector<std::int32_t> expected = values;
  std::ranges::fill(values, 0);
  CHECK((there.to_vector<std::int32_t>() == expected));
}

TEST_CASE("tensors move between GPUs and sim, and the source's memory is reused safely") {
  std::vector<Device> others = {Device::sim()};
  if (cuda::device_count() > 1) others.push_back(Device::cuda(1));
  for (const Device other : others) {
    const Tensor moved = (arange(5, {.device = gpu}) * 2).to(other);
    const Tensor overwriter = full({5}, 7, {.device = gpu});
    const Tensor second_overwriter = full({5}, 7, {.device = gpu});
    cuda::synchronize(gpu);
    CHECK(integers(moved) == Integers{0, 2, 4, 6, 8});
    CHECK(integers((moved + 1).to(gpu)) == Integers{1, 3, 5, 7, 9});
    REFUSES(DeviceError, "is on " + to_string(other), moved + overwriter);

    Tape tape;
    const Tensor x = tape.watch(pattern({3, 4}).to(gpu));
    const Tensor gradient = tape.backward(sum(square(x.transpose(0, 1).to(other))))[x];
    CHECK(gradient.device() == gpu);
    CHECK(error_of(gradient, 2 * pattern({3, 4})) == 0);
  }
  REFUSES(DeviceError, "is not available: there",
          zeros({1}, {.device = Device::cuda(cuda::device_count())}));
}

TEST_CASE("memory is counted, cached and given back") {
  cuda::empty_cache();
  const MemoryStats before = cuda::memory_stats();
  CHECK(before.cached_bytes == 0);
  {
    const Tensor t = zeros({1 << 18}, {.device = gpu});
    CHECK(cuda::memory_stats().allocated_bytes == before.allocated_bytes + (1 << 20));
  }
  static_cast<void>(ones({1 << 18}, {.device = gpu}));
  CHECK(cuda::memory_stats().cached_bytes == 1 << 20);
  CHECK(cuda::memory_stats().system_allocations == before.system_allocations + 1);
  cuda::empty_cache();
  CHECK(cuda::memory_stats().cached_bytes == 0);
  CHECK(cuda::stream() != nullptr);
  REFUSES(DeviceError, "cpu is not a CUDA device", cuda::memory_stats(Device::cpu()));
}

TEST_CASE("the GPU works on after it has run out of memory") {
  const Tensor x = ones({2, 2}, {.device = gpu});
  REFUSES(MemoryError, "zeros: cuda:0 has no room for 4.0 TiB, with",
          zeros({std::int64_t{1} << 40}, {.device = gpu}));
  CHECK(reals(matmul(x, x)) == Reals(4, 2));
}

TEST_CASE("device memory can be borrowed, and host memory cannot pass for it") {
  const Tensor owner = arange(6, {DType::float32, gpu});
  const std::span memory(owner.device_data<float>(), 6);
  CHECK(reals(borrow(memory.subspan(1), {5}, {.device = gpu}) * 2) == Reals{2, 4, 6, 8, 10});
  const std::vector<float> host(6);
  REFUSES(DeviceError, "not in the memory of cuda:0",
          borrow(std::span(host), {6}, {.device = gpu}));
  REFUSES(DeviceError, "host code may not read", owner.data<float>());
}

TEST_CASE("many threads can share a GPU") {
  unet::UNet net(1, 2, 4, 1);
  net.to(gpu);
  const auto loss_for = [&](int salt) {
    const Tensor images = noise({1, 1, 8, 8}, salt).to(DType::float32).to(gpu);
    return cross_entropy(net(images), images.select(1, 0) > 0).item<double>();
  };
  Reals together(12);
  {
    std::vector<std::jthread> threads;
    threads.reserve(together.size());
    for (int i = 0; i < std::ssize(together); ++i)
      threads.emplace_back([&, i] { together[i] = loss_for(i); });
  }
  for (int i = 0; i < std::ssize(together); ++i) CHECK(together[i] == loss_for(i));
}

TEST_SUITE_END();
