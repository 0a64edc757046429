#include "spool/detail/lock.hpp"

#include <pthread.h>

#include <chrono>
#include <thread>

namespace spool::detail {
namespace {

constinit std::atomic<std::uint32_t> generation = 1;
constinit thread_local char this_thread = 0;  ///< Its address names the thread.

}  // namespace

void Lock::lock() noexcept {
  [[maybe_unused]] static const int counts_forks =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  constexpr int most_spins = 200;
  const std::uint32_t own = generation.load(std::memory_order_relaxed);
  for (int tries = 0; held_in_.exchange(own, std::memory_order_acquire) == own;) {
    if (tries < most_spins) {
      ++tries;
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

void RecursiveLock::lock() noexcept {
  if (holder_.load(std::memory_order_relaxed) != &this_thread) {
    lock_.lock();
    holder_.store(&this_thread, std::memory_order_relaxed);
    depth_ = 0;
  }
  ++depth_;
}

void RecursiveLock::unlock() noexcept {
  if (--depth_ > 0) return;
  holder_.store(nullptr, std::memory_order_relaxed);
  lock_.unlock();
}

}  // namespace spool::detail
