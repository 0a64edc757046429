#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "spool/tensor.hpp"

namespace spool::detail {

/// Calls `make(0)` to `make(count - 1)` on threads, and hands the results over in that order.
class Prefetcher {
 public:
  /// At most `ahead` results are being made or waiting. With no workers, `take` makes each.
  Prefetcher(std::function<Tensors(std::int64_t)> make, std::int64_t count, int workers,
             std::int64_t ahead);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  /// Waits for the calls that have begun.
  ~Prefetcher() { stop(); }

  /// The next result, or what its call threw.
  Tensors take();

 private:
  struct Outcome {
    Tensors result;
    std::exception_ptr failure;
  };

  void work();
  void stop();

  std::function<Tensors(std::int64_t)> make_;
  std::int64_t ahead_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;  ///< Guards all below.
  std::condition_variable changed_;
  std::int64_t count_;
  std::int64_t begun_ = 0;
  std::int64_t taken_ = 0;
  std::map<std::int64_t, Outcome> ready_;
};

}  // namespace spool::detail
