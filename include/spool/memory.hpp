#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace spool {

/// What a device's allocator holds.
struct MemoryStats {
  std::size_t allocated_bytes = 0;      ///< In use by tensors and kernels.
  std::size_t peak_bytes = 0;           ///< The most in use since the cache was last emptied.
  std::size_t cached_bytes = 0;         ///< Freed, and kept for reuse.
  std::int64_t system_allocations = 0;  ///< How many requests the cache could not serve.
};

}  // namespace spool
#pragma GCC visibility pop
