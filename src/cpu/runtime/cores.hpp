#pragma once

#include <filesystem>
#include <optional>

namespace spool::cpu {

/// How many threads this process can keep busy without taking from another rank of its job, or
/// going past its container's quota. `OMP_NUM_THREADS` overrules it.
int default_threads();

/// The cores' worth of time that the control groups of this process allow, if they set a limit.
/// `root` is where to find "proc" and "sys".
std::optional<double> cpu_quota(const std::filesystem::path& root);

}  // namespace spool::cpu
