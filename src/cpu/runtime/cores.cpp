#include "cpu/runtime/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace spool::cpu {
namespace {

namespace fs = std::filesystem;

/// The number that a variable starts with, or 0.
long leading_number(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::max(std::strtol(value, nullptr, 10), 0L) : 0;
}

/// What Open MPI, MPICH, MVAPICH and Slurm say. Slurm lists nodes as "4(x2),3", the fullest first.
long ranks_on_this_node() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const long count = leading_number(name); count > 0) return count;
  }
  return 1;
}

/// The cores that a process may run on.
int cores_of([[maybe_unused]] pid_t process) {
#ifdef __linux__
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(process, sizeof(sets), sets.data()) == 0)
    return CPU_COUNT_S(sizeof(sets), sets.data());
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

/// One group's limit, in either version of the interface. For none they have "max" and -1.
std::optional<double> quota_in(const fs::path& group) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? std::optional(time / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const fs::path top = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // Every ancestor's limit holds too. A container may see only its own group, as the top.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto own = quota_in(top / group)) least = std::min(least.value_or(*own), *own);
      if (group.empty()) break;
    }
  }
  return least;
}

int default_threads() {
  constexpr long most = 1024;
  if (const long asked = leading_number("OMP_NUM_THREADS"); asked > 0)
    return static_cast<int>(std::min(asked, most));
  const int own = cores_of(0);
  // A launcher may have bound each rank to some of its own cores, and these may still be shared.
  const long ranks = ranks_on_this_node();
  const double shared = std::min<double>(ranks > 1 ? std::max(own, cores_of(getppid())) : own,
                                         cpu_quota("/").value_or(HUGE_VAL));
  return static_cast<int>(std::clamp<long>(std::lround(shared) / ranks, 1, std::max(own, 1)));
}

}  // namespace spool::cpu
