#pragma once

#include "spool/memory.hpp"

#pragma GCC visibility push(default)
namespace spool::meta {

/// What the tensors on `Device::meta()` would take on a real device, without its kernels' own
/// working memory. Nothing is cached.
[[nodiscard]] MemoryStats memory_stats();
/// Starts the peak again from what is in use now.
void reset_peak_memory_stats();

}  // namespace spool::meta
#pragma GCC visibility pop
