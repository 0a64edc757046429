#include "cpu/runtime/cores.hpp"

#include <cstdlib>

#include "support.hpp"

TEST_SUITE_BEGIN("core");

TEST_CASE("a container's quota is the least of its control groups', in either version") {
  const TempDir root;
  const auto quota = [&] { return cpu::cpu_quota(root / "."); };
  CHECK(!quota());
  write_file(root / "proc/self/cgroup", "0::/jobs/one\n");
  write_file(root / "sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  CHECK(!quota());
  write_file(root / "sys/fs/cgroup/cpu.max", "400000 100000\n");
  write_file(root / "sys/fs/cgroup/jobs/cpu.max", "150000 100000\n");
  CHECK(quota() == 1.5);

  write_file(root / "proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/hidden/from/it\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(!quota());
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
  CHECK(quota() == 3);
}

TEST_CASE("the ranks on a node share its cores, unless OMP_NUM_THREADS says how many") {
  const auto threads_with = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    const int count = cpu::default_threads();
    unsetenv(name);
    return count;
  };
  const char* const given = std::getenv("OMP_NUM_THREADS");
  const std::string before = given != nullptr ? given : "";
  CHECK(threads_with("OMP_NUM_THREADS", "7,2") == 7);
  CHECK(threads_with("OMPI_COMM_WORLD_LOCAL_SIZE", "4096") == 1);
  CHECK(threads_with("SLURM_STEP_TASKS_PER_NODE", "4096(x2),3") == 1);
  CHECK(threads_with("MPI_LOCALNRANKS", "1") == cpu::default_threads());
  if (!before.empty()) setenv("OMP_NUM_THREADS", before.c_str(), 1);
}

TEST_SUITE_END();
