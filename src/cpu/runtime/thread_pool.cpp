// One pool of workers for the whole process. A job's parts are fixed by its caller, so its result
// does not depend on who runs them, and the pool is free to use fewer threads:
//
// - Worker i is offered part i, so that it finds its data in its own cache from one op to the next.
//   The caller takes back each part that has not been started, so it never waits for a worker that
//   has no core.
// - One caller at a time has the workers. Another runs its parts by itself.
// - Between jobs a worker spins, since waking it takes longer than a small op. If the system then
//   gives its core to something else, the machine is busy, and the worker stays away for a while.

#include "cpu/runtime/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "core/pinned.hpp"
#include "cpu/runtime/memory.hpp"

namespace spool::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How long a thread spins before it sleeps.
constexpr auto longest_spin = 1ms;
/// A spinning thread that finds this much time gone has lost its core to another.
constexpr auto lost_turn = 500us;
/// After so many of those, each soon after the last, a worker rests for longer and longer.
constexpr int losses_before_rest = 2;
constexpr auto soon = 20ms;
constexpr auto shortest_rest = 4ms;
constexpr auto longest_rest = 256ms;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Worker : detail::Pinned {
 public:
  Worker() : thread_([this] { work(); }) {}
  ~Worker() {
    change(State::stopping);
    thread_.join();
  }

  struct Task {
    void (*run)(void*, std::int64_t);
    void* job;
    std::int64_t part;
  };

  void offer(const Task& task) {
    task_ = task;
    change(State::offered);
  }

  /// Runs the task on this thread, unless the worker has started it.
  void take_back() {
    if (claim(State::idle)) task_.run(task_.job, task_.part);
  }

  void wait() {
    const auto is_done = [&] { return state_ == State::idle; };
    for (const auto end = Clock::now() + longest_spin; Clock::now() < end;) {
      if (spin_briefly(is_done)) return;
    }
    sleep_until(is_done);
  }

 private:
  enum class State : std::uint8_t { idle, offered, running, stopping };

  bool claim(State next) {
    State expected = State::offered;
    return state_ == expected && state_.compare_exchange_strong(expected, next);
  }

  void change(State next) {
    state_ = next;
    if (sleepers_ == 0 && next != State::stopping) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

  template <class Test>
  static bool spin_briefly(const Test& test) {
    constexpr int turns = 128;
    for (int i = 0; i < turns; ++i, relax()) {
      if (test()) return true;
    }
    return false;
  }

  template <class Test>
  void sleep_until(const Test& test) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, test);
    --sleepers_;
  }

  void work() {
    const auto is_wanted = [&] { return state_ != State::idle; };
    for (auto last_job = Clock::now(), last_look = last_job; state_ != State::stopping;) {
      if (spin_briefly(is_wanted) && claim(State::running)) {
        task_.run(task_.job, task_.part);
        change(State::idle);
        last_job = last_look = Clock::now();
        continue;
      }
      std::this_thread::yield();
      const auto now = Clock::now();
      if (now - last_look > lost_turn) {
        note_loss(now);
        last_job = Clock::now();
      } else if (now - last_job > longest_spin) {
        sleep_until(is_wanted);
        last_job = Clock::now();
      }
      last_look = Clock::now();
    }
  }

  void note_loss(Clock::time_point now) {
    losses_ = now - last_loss_ < soon ? losses_ + 1 : 1;
    if (losses_ >= losses_before_rest) {
      rest_ = losses_ == losses_before_rest ? shortest_rest : std::min(2 * rest_, longest_rest);
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, rest_, [&] { return state_ == State::stopping; });
    }
    last_loss_ = Clock::now();
  }

  alignas(cache_line) std::atomic<State> state_ = State::idle;
  std::atomic<int> sleepers_ = 0;
  Task task_{};
  alignas(cache_line) std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point last_loss_;
  int losses_ = 0;
  std::chrono::milliseconds rest_ = shortest_rest;
  std::thread thread_;
};

/// Whoever sets `is_taken` may use the workers.
constinit std::atomic<bool> is_taken = false;
constinit std::deque<Worker>* workers = nullptr;

/// Stops the workers before their code is unloaded. Any later job runs on its caller.
struct Closer : private detail::Pinned {
  Closer() {
    // A forked child has none of the threads, so it forgets them, and starts its own.
    pthread_atfork(nullptr, nullptr, [] {
      workers = nullptr;
      is_taken = false;
    });
  }
  ~Closer() {
    if (!is_taken.exchange(true)) delete workers;
  }
};

/// Starts up to `count` workers, and returns how many of those there are.
std::int64_t hire(std::int64_t count) noexcept {
  try {
    if (workers == nullptr) workers = new std::deque<Worker>;
    while (std::ssize(*workers) < count) workers->emplace_back();
    return count;
  } catch (const std::exception&) {
    return workers != nullptr ? std::ssize(*workers) : 0;
  }
}

}  // namespace

void run_on_pool(std::int64_t parts, void (*run)(void*, std::int64_t), void* job) {
  static const Closer closer;
  const bool has_pool = !is_taken.exchange(true, std::memory_order_acquire);
  const std::int64_t helpers = has_pool ? hire(parts - 1) : 0;
  for (std::int64_t i = 0; i < helpers; ++i) (*workers)[i].offer({run, job, i + 1});
  run(job, 0);
  for (std::int64_t part = helpers + 1; part < parts; ++part) run(job, part);
  for (std::int64_t i = helpers; i-- > 0;) (*workers)[i].take_back();
  for (std::int64_t i = 0; i < helpers; ++i) (*workers)[i].wait();
  if (has_pool) is_taken.store(false, std::memory_order_release);
}

}  // namespace spool::cpu
