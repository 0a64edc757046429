#include "distributed/session.hpp"

#include <cstdlib>

#include "core/fail.hpp"
#include "distributed/link.hpp"

namespace spool::detail {

using distributed::GroupError;

Session& Session::get() {
  static auto* const session = new Session;
  return *session;
}

bool Session::has_started() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

bool Session::has_ended() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

void Session::start() {
  const std::scoped_lock lock(get().mutex_);
  if (has_ended()) fail<GroupError>("MPI has been finalised, and cannot start again");
  if (!has_started()) {
    int provided = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS)
      fail<GroupError>("MPI could not start");
    std::atexit(end);
  }
  require_thread();

  // Under another MPI's launcher, each process thinks that it is alone, and would train alone.
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    if (size > 1 || std::strtol(value, nullptr, 10) <= 1) return;
    fail<GroupError>(fmt::format("{} is {}, but MPI sees only this process", name, value),
                     {.fix = "use the mpirun of the MPI that the program was built with, or pass "
                             "srun its --mpi"});
  }
}

void Session::require_thread() {
  int level = 0;
  int is_main = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  if (level >= MPI_THREAD_SERIALIZED || is_main != 0) return;
  fail<ValueError>("MPI lets only the thread that started it call it, and this is another",
                   {.fix = "use the group on that thread, or start MPI with MPI_Init_thread and "
                           "MPI_THREAD_SERIALIZED"});
}

std::mutex& Session::calls() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

void Session::end() {
  Session& session = get();
  const std::scoped_lock lock(session.mutex_);
  while (!session.links_.empty()) session.links_.back()->leave(true);
  if (!has_ended() && !session.is_stuck()) MPI_Finalize();
}

void Session::add(Link* link) {
  const std::scoped_lock lock(mutex_);
  links_.push_back(link);
}

bool Session::remove(Link* link) {
  const std::scoped_lock lock(mutex_);
  return std::erase(links_, link) > 0;
}

void Session::abandon(const Tensor& buffer) {
  const std::scoped_lock lock(mutex_);
  abandoned_.push_back(buffer);
}

bool Session::is_stuck() {
  const std::scoped_lock lock(mutex_);
  return !abandoned_.empty();
}

}  // namespace spool::detail
