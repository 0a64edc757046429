#include "core/block_cache.hpp"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace spool::detail {
namespace {

constexpr std::size_t smallest_block = 64;

}  // namespace

std::size_t BlockCache::rounded(std::size_t bytes) {
  const std::size_t step = std::max(smallest_block, std::bit_floor(bytes) / classes_per_doubling);
  return std::max(smallest_block, (bytes + step - 1) & ~(step - 1));
}

std::size_t BlockCache::class_of(std::size_t size) {
  const int doubling = std::bit_width(std::max(size, smallest_block)) - 1;
  return (doubling * classes_per_doubling) + ((size >> (doubling - 3)) % classes_per_doubling);
}

std::size_t BlockCache::block_size(std::size_t bytes) const {
  return system_.most_cached == 0 ? std::max<std::size_t>(bytes, 1) : rounded(bytes);
}

void* BlockCache::take(std::size_t bytes) {
  if (takes_until_failure >= 0 && takes_until_failure.fetch_sub(1) == 0) return nullptr;
  const std::size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  const std::size_t in_use = stats_.allocated_bytes + size;
  const std::size_t peak = std::max(stats_.peak_bytes, in_use);
  void* block = nullptr;
  if (std::vector<Idle>& idle = idle_[class_of(size)]; !idle.empty()) {
    block = idle.back().block;
    idle.pop_back();
    stats_.cached_bytes -= size;
  } else {
    trim_to(peak + (peak / 2) + system_.slack - in_use);
    block = system_.obtain(size);
    if (block == nullptr) {
      trim_to(0);
      block = system_.obtain(size);
    }
    if (block == nullptr) return nullptr;
    ++stats_.system_allocations;
  }
  stats_.allocated_bytes = in_use;
  stats_.peak_bytes = peak;
  return block;
}

void BlockCache::put(void* block, std::size_t bytes) noexcept {
  const std::size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  stats_.allocated_bytes -= size;
  if (size > system_.most_cached) {
    system_.give_back(block);
    return;
  }
  try {
    idle_[class_of(size)].push_back({block, size, ++clock_});
    stats_.cached_bytes += size;
  } catch (const std::bad_alloc&) {
    system_.give_back(block);
  }
  trim_to(system_.most_cached);
}

void BlockCache::trim_to(std::size_t cached_bytes) {
  const auto age = [](const auto& blocks) {
    return blocks.empty() ? UINT64_MAX : blocks.front().since;
  };
  while (stats_.cached_bytes > cached_bytes) {
    std::vector<Idle>& blocks = *std::ranges::min_element(idle_, {}, age);
    system_.give_back(blocks.front().block);
    stats_.cached_bytes -= blocks.front().size;
    blocks.erase(blocks.begin());
  }
}

void BlockCache::empty() {
  const std::scoped_lock lock(mutex_);
  for (std::vector<Idle>& blocks : idle_) {
    for (const Idle& idle : std::exchange(blocks, std::vector<Idle>()))
      system_.give_back(idle.block);
  }
  stats_.cached_bytes = 0;
  stats_.peak_bytes = stats_.allocated_bytes;
}

MemoryStats BlockCache::stats() {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

}  // namespace spool::detail
