#include <cstdlib>

#include "core/block_cache.hpp"
#include "support.hpp"
#include "unet/unet.hpp"

TEST_SUITE_BEGIN("core");

namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

/// A system with room for a few blocks. They are never touched, so each is really one byte.
int blocks_left = 0;

detail::BlockCache::System limited_system(int blocks, std::size_t most_cached) {
  blocks_left = blocks;
  const auto obtain = [](std::size_t) -> void* {
    if (blocks_left == 0) return nullptr;
    --blocks_left;
    return std::malloc(1);
  };
  const auto give_back = [](void* block) {
    ++blocks_left;
    std::free(block);
  };
  return {obtain, give_back, most_cached};
}

}  // namespace

TEST_CASE("the cache stays bounded when every request has a new size") {
  detail::BlockCache cache(limited_system(1000, SIZE_MAX));
  for (std::size_t size = mib; size < 400 * mib; size += size / 7) {
    cache.put(cache.take(size), size);
    CHECK(cache.stats().cached_bytes <= (detail::BlockCache::rounded(size) * 3 / 2) + (32 * mib));
  }
  cache.empty();
  CHECK(blocks_left == 1000);
}

TEST_CASE("the cache keeps no more than its fixed limit") {
  detail::BlockCache cache(limited_system(10, 3 * mib));
  void* first = cache.take(2 * mib);
  void* second = cache.take(2 * mib);
  cache.put(first, 2 * mib);
  cache.put(second, 2 * mib);
  CHECK(cache.stats().cached_bytes == 2 * mib);
  CHECK(blocks_left == 9);
}

TEST_CASE("the cache is emptied before memory is declared exhausted") {
  detail::BlockCache cache(limited_system(1, SIZE_MAX));
  cache.put(cache.take(100), 100);
  void* other_size = cache.take(5000);
  REQUIRE(other_size != nullptr);
  CHECK(cache.take(100) == nullptr);
  cache.put(other_size, 5000);
  CHECK(cache.stats().allocated_bytes == 0);
}

TEST_CASE("a steady training step takes nothing from the system, and leaks nothing") {
  const Threads one(1);
  const std::size_t before = cpu::memory_stats().allocated_bytes;
  {
    const unet::UNet net(1, 2, 8, 2);
    optim::Adam adam(net);
    const auto step = [&] {
      Tape tape;
      adam.step(
          tape.backward(cross_entropy(net(randn({2, 1, 32, 32})), randint(0, 2, {2, 32, 32}))));
      return cpu::memory_stats();
    };
    cpu::empty_cache();
    step();
    const MemoryStats warm = step();
    const MemoryStats later = step();
    CHECK(later.system_allocations == warm.system_allocations);
    CHECK(later.allocated_bytes == warm.allocated_bytes);
  }
  CHECK(cpu::memory_stats().allocated_bytes == before);
  cpu::empty_cache();
  CHECK(cpu::memory_stats().cached_bytes == 0);
}

TEST_SUITE_END();
