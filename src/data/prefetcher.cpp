#include "data/prefetcher.hpp"

#include "core/fail.hpp"

namespace spool::detail {

Prefetcher::Prefetcher(std::function<Tensors(std::int64_t)> make, std::int64_t count, int workers,
                       std::int64_t ahead)
    : make_(std::move(make)), ahead_(ahead), count_(count) {
  threads_.reserve(workers);
  try {
    while (std::ssize(threads_) < std::min<std::int64_t>(workers, count))
      threads_.emplace_back([this] { work(); });
  } catch (const std::exception& error) {
    stop();
    fail<MemoryError>(fmt::format("a worker could not be started: {}", error.what()),
                      {.fix = "lower num_workers"});
  }
}

void Prefetcher::stop() {
  {
    const std::scoped_lock lock(mutex_);
    count_ = begun_;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Prefetcher::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return begun_ == count_ || begun_ < taken_ + ahead_; });
    if (begun_ == count_) return;
    const std::int64_t number = begun_++;
    lock.unlock();
    Outcome outcome;
    try {
      outcome.result = make_(number);
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    lock.lock();
    ready_[number] = std::move(outcome);
    changed_.notify_all();
  }
}

Tensors Prefetcher::take() {
  if (threads_.empty()) return make_(taken_++);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ready_.contains(taken_); });
  Outcome outcome = std::move(ready_.extract(taken_++).mapped());
  changed_.notify_all();
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  return std::move(outcome.result);
}

}  // namespace spool::detail
