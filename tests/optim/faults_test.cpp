#include "faults.hpp"

#include <thread>

#include "core/block_cache.hpp"

TEST_SUITE_BEGIN("optim");

TEST_CASE("a step that runs out of memory at any point changes nothing, and leaks nothing") {
  const auto fail_after = [](std::int64_t count) {
    detail::BlockCache::takes_until_failure = count;
  };
  const auto in_use = [] {
    const bool has_gpu = accelerator().type() == Device::Type::cuda;
    return cpu::memory_stats().allocated_bytes +
           (has_gpu ? cuda::memory_stats(accelerator()).allocated_bytes : 0);
  };
  for (const int earlier_steps : {0, 1})
    CHECK(check_each_failure<MemoryError>(accelerator(), earlier_steps, fail_after, in_use) > 40);
}

TEST_CASE("eight threads evaluate one model while others train their own") {
  const Device device = accelerator();
  const FragileRun shared(device);
  const auto evaluate = [&] { return reals(shared.net(shared.x)); };
  const auto train = [&] {
    FragileRun own(device);
    for (int step = 0; step < 5; ++step) own.step();
    return own.state();
  };
  std::vector<Reals> results(11);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    threads.emplace_back([&, i] {
      for (int round = 0; round < (i < 8 ? 20 : 2); ++round)
        results[i] = i < 8 ? evaluate() : train();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (std::size_t i = 0; i < results.size(); ++i)
    CHECK(results[i] == (i < 8 ? evaluate() : train()));
}

TEST_SUITE_END();
