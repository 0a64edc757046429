#pragma once

#include <string_view>

#include "spool/location.hpp"
#include "spool/memory.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// Sets how many threads CPU kernels use, in the whole process. The default is `OMP_NUM_THREADS`,
/// or one for each core that the process may use, within its container's quota and its share among
/// the ranks on the node.
void set_num_threads(int count, Location where = Location::current());
/// How many threads CPU kernels use.
[[nodiscard]] int get_num_threads();

namespace cpu {

/// The state of the host allocator, which `sim` devices share.
[[nodiscard]] MemoryStats memory_stats();
/// Gives all cached memory back to the system.
void empty_cache();
/// What the kernels were compiled for: "AVX-512", "AVX2", "SSE2" or "NEON", for example.
[[nodiscard]] std::string_view instruction_set();

}  // namespace cpu
}  // namespace spool
#pragma GCC visibility pop
