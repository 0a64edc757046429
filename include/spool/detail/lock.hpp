#pragma once

#include <atomic>
#include <cstdint>

#pragma GCC visibility push(default)
namespace spool::detail {

/// A lock of one word, for what is nearly always free. A copy is a new lock, so its owner can be
/// moved, and in a forked child it is free whichever thread held it.
class Lock {
 public:
  Lock() = default;
  Lock(const Lock& /*other*/) noexcept {}
  Lock& operator=(const Lock& /*other*/) noexcept { return *this; }  // NOLINT: it copies nothing.
  ~Lock() = default;

  void lock() noexcept;
  void unlock() noexcept { held_in_.store(0, std::memory_order_release); }

 private:
  std::atomic<std::uint32_t> held_in_ = 0;  ///< The generation of the process that took it.
};

/// The same, which the thread that holds it may take again.
class RecursiveLock {
 public:
  RecursiveLock() = default;
  RecursiveLock(const RecursiveLock& /*other*/) noexcept {}
  RecursiveLock& operator=(const RecursiveLock& /*other*/) noexcept { return *this; }  // NOLINT
  ~RecursiveLock() = default;

  void lock() noexcept;
  void unlock() noexcept;

 private:
  Lock lock_;
  std::atomic<const void*> holder_ = nullptr;
  int depth_ = 0;
};

}  // namespace spool::detail
#pragma GCC visibility pop
