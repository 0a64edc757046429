#pragma once

#include <cstdint>

namespace spool::cpu {

/// Calls `run(job, part)` once for each part, on this thread and on those of the process's one pool
/// that are free to help. It must not throw.
void run_on_pool(std::int64_t parts, void (*run)(void* job, std::int64_t part), void* job);

}  // namespace spool::cpu
