// A program of its own, since it replaces `operator new` to count the heap and to make it fail.

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "faults.hpp"
#include "scaling.hpp"

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int fewer = 20;  // Each step takes that much longer.
#else
constexpr int fewer = 1;
#endif

std::atomic<std::int64_t> calls_until_failure = -1;
std::atomic<std::size_t> heap_bytes = 0;
std::atomic<std::size_t> requested_bytes = 0;

std::size_t in_use() { return heap_bytes + cpu::memory_stats().allocated_bytes; }

}  // namespace

void* operator new(std::size_t bytes) {
  void* const block = calls_until_failure >= 0 && calls_until_failure.fetch_sub(1) == 0
                          ? nullptr
                          : std::malloc(bytes + 1);
  if (block == nullptr) throw std::bad_alloc();
  heap_bytes += malloc_usable_size(block);
  requested_bytes += bytes;
  return block;
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  try {
    return operator new(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void operator delete(void* block) noexcept {
  heap_bytes -= malloc_usable_size(block);
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

TEST_SUITE_BEGIN("heap");

TEST_CASE("a step whose heap runs out at any point changes nothing, and leaks nothing") {
  const Threads one(1);
  const auto fail_after = [](std::int64_t count) { calls_until_failure = count; };
  // The cache's own lists grow and shrink with what is in them.
  const auto without_cache = [] {
    cpu::empty_cache();
    return in_use();
  };
  CHECK(check_each_failure<std::bad_alloc>(Device::cpu(), 1, fail_after, without_cache) > 100);
}

TEST_CASE("memory is flat over 100,000 steps, and bounded when every step has a new shape") {
  const nn::Sequential net(nn::Linear(2, 4), nn::Tanh(), nn::Linear(4, 1));
  optim::Adam adam(net);
  const auto step = [&](std::int64_t rows) {
    Tape tape;
    adam.step(tape.backward(mean(square(net(ones({rows, 2}))))));
  };
  const auto held = [] { return in_use() + cpu::memory_stats().cached_bytes; };
  for (int i = 0; i < 10; ++i) step(3);
  const std::size_t early = held();
  for (int i = 0; i < 100'000 / fewer; ++i) step(3);
  const std::size_t late = held();
  CHECK(late <= early + 1024);

  for (int i = 1; i <= 500 / fewer; ++i) step(200L * i);
  const double bound = (1.5 * static_cast<double>(cpu::memory_stats().peak_bytes)) + (33 << 20);
  CHECK(static_cast<double>(held() - late) < bound);
}

TEST_CASE("ten times the work asks for at most about ten times the memory") {
  const TempDir dir;
  for (const scaling::Job& job : scaling::jobs) {
    const auto bytes_for = [&](int count) {
      cpu::empty_cache();
      const std::size_t before = requested_bytes;
      job.run(count, dir / "file");
      return static_cast<double>(requested_bytes - before + cpu::memory_stats().peak_bytes);
    };
    INFO(std::string(job.name));
    CHECK(bytes_for(2000) / bytes_for(200) < 12);
  }
}

TEST_SUITE_END();
