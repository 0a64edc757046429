#include "data/fork_gate.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "spool/cpu.hpp"

namespace spool::detail {
namespace {

constexpr std::chrono::seconds longest_wait(5);

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int busy = 0;
  int forks = 0;  ///< That are waiting or under way.
};

/// Never destroyed, since a static loader's workers may outlive any other static.
constinit Gate* the_gate = nullptr;
constinit std::uint64_t generation = 0;
constinit thread_local bool is_busy = false;

void before_fork() {
  std::unique_lock lock(the_gate->mutex);
  ++the_gate->forks;
  // A source that runs a program must not wait for the other workers, which may do the same.
  if (!is_busy) the_gate->changed.wait_for(lock, longest_wait, [] { return the_gate->busy == 0; });
}

void in_parent() {
  const std::scoped_lock lock(the_gate->mutex);
  --the_gate->forks;
  the_gate->changed.notify_all();
}

void in_child() {
  std::construct_at(the_gate)->busy = is_busy ? 1 : 0;
  ++generation;
}

Gate& gate() {
  static Gate* const made = [] {
    // `fork` runs the later handler first, so the workers can finish before the allocator is
    // locked.
    static_cast<void>(cpu::memory_stats());
    the_gate = new Gate;
    pthread_atfork(before_fork, in_parent, in_child);
    return the_gate;
  }();
  return *made;
}

}  // namespace

std::uint64_t fork_generation() {
  gate();
  return generation;
}

DelaysFork::DelaysFork() {
  Gate& g = gate();
  std::unique_lock lock(g.mutex);
  g.changed.wait(lock, [&] { return g.forks == 0; });
  ++g.busy;
  is_busy = true;
}

DelaysFork::~DelaysFork() {
  Gate& g = gate();
  const std::scoped_lock lock(g.mutex);
  is_busy = false;
  --g.busy;
  g.changed.notify_all();
}

}  // namespace spool::detail
