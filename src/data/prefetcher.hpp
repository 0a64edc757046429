#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/pinned.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

/// Calls `make(0)` to `make(count - 1)` on threads, and hands the results over in that order. In a
/// forked child it starts threads of its own, which make again what had not been handed over.
class Prefetcher : Pinned {
 public:
  /// At most `ahead` results are being made or waiting. With no workers, `take` makes each.
  Prefetcher(std::function<Tensors(std::int64_t)> make, std::int64_t count, int workers,
             std::int64_t ahead);
  /// Waits for the calls that have begun.
  ~Prefetcher();

  /// The next result, or what its call threw.
  Tensors take();

 private:
  class Workers;

  void abandon_inherited_workers();

  std::function<Tensors(std::int64_t)> make_;
  std::int64_t count_;
  int worker_count_;
  std::int64_t ahead_;
  std::int64_t taken_ = 0;
  std::unique_ptr<Workers> workers_;
};

}  // namespace spool::detail
