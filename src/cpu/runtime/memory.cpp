#include "cpu/runtime/memory.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "core/block_cache.hpp"
#include "core/fail.hpp"
#include "core/recycled.hpp"
#include "spool/cpu.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace spool::cpu {
namespace {

using detail::BlockCache;

constexpr std::size_t huge_page = std::size_t{2} << 20;

void* obtain(std::size_t bytes) {
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= huge_page ? huge_page : cache_line, bytes) != 0)
    return nullptr;
#ifdef MADV_HUGEPAGE
  // Fewer faults and TLB misses. Only whole huge pages are asked for, so no memory is added.
  if (bytes >= huge_page) madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return block;
}

BlockCache& cache() {
  // Never destroyed, since static tensors may outlive `main`.
  static auto* const instance = [] {
    const auto installed =
        static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    // A forked child must inherit neither a held lock nor half a change.
    const auto release = [] { cache().mutex().unlock(); };
    pthread_atfork([] { cache().mutex().lock(); }, release, release);
    return new BlockCache({.obtain = obtain,
                           .give_back = [](void* block) { std::free(block); },
                           .most_cached = installed / 2});
  }();
  return *instance;
}

}  // namespace

void* allocate_bytes(std::size_t bytes) {
  void* data = cache().take(bytes);
  if (data == nullptr) {
    detail::fail<MemoryError>(
        fmt::format("the host has no room for {}, with {} in use by tensors",
                    detail::describe_bytes(static_cast<double>(bytes)),
                    detail::describe_bytes(static_cast<double>(memory_stats().allocated_bytes))),
        {.fix = "use a smaller batch or smaller images, and check the shapes"});
  }
  // The cache would otherwise hide overruns and stale pointers from AddressSanitizer.
  ASAN_POISON_MEMORY_REGION(data, BlockCache::rounded(bytes));
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void release_bytes(void* data, std::size_t bytes) noexcept {
  ASAN_POISON_MEMORY_REGION(data, bytes);
  cache().put(data, bytes);
}

MemoryStats memory_stats() { return cache().stats(); }

void empty_cache() {
  cache().empty();
  detail::FreeLists::empty();
}

}  // namespace spool::cpu
