#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "spool/location.hpp"

namespace spool {

/// Sets how many threads CPU kernels use, in the whole process. The default is OpenMP's:
/// `OMP_NUM_THREADS`, or one for each core.
void set_num_threads(int count, Location where = Location::current());
/// How many threads CPU kernels use.
[[nodiscard]] int get_num_threads();

/// What a device's allocator holds.
struct MemoryStats {
  std::size_t allocated_bytes = 0;      ///< In use by tensors and kernels.
  std::size_t peak_bytes = 0;           ///< The most in use since the cache was last emptied.
  std::size_t cached_bytes = 0;         ///< Freed, and kept for reuse.
  std::int64_t system_allocations = 0;  ///< How many requests the cache could not serve.
};

namespace cpu {

/// The state of the host allocator, which `sim` devices share.
[[nodiscard]] MemoryStats memory_stats();
/// Gives all cached memory back to the system.
void empty_cache();
/// What the kernels were compiled for: "AVX-512", "AVX2", "SSE2" or "NEON", for example.
[[nodiscard]] std::string_view instruction_set();

}  // namespace cpu
}  // namespace spool
