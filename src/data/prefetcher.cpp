#include "data/prefetcher.hpp"

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "core/fail.hpp"
#include "data/fork_gate.hpp"

namespace spool::detail {

/// The threads of one process, and what they share.
class Prefetcher::Workers {
 public:
  explicit Workers(const Prefetcher& owner)
      : owner_(owner), end_(owner.count_), begun_(owner.taken_), wanted_(owner.taken_) {
    const auto count = std::min<std::int64_t>(owner.worker_count_, end_ - begun_);
    threads_.reserve(count);
    try {
      while (std::ssize(threads_) < count) threads_.emplace_back([this] { work(); });
    } catch (const std::exception& error) {
      stop();
      fail<MemoryError>(fmt::format("a worker could not be started: {}", error.what()),
                        {.fix = "lower num_workers"});
    }
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  [[nodiscard]] bool are_inherited() const { return generation_ != fork_generation(); }

  Tensors take(std::int64_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.contains(number); });
    Outcome outcome = std::move(ready_.extract(number).mapped());
    wanted_ = number + 1;
    changed_.notify_all();
    if (outcome.failure) std::rethrow_exception(outcome.failure);
    return std::move(outcome.result);
  }

 private:
  struct Outcome {
    Tensors result;
    std::exception_ptr failure;
  };

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return begun_ == end_ || begun_ < wanted_ + owner_.ahead_; });
      if (begun_ == end_) return;
      const std::int64_t number = begun_++;
      lock.unlock();
      Outcome outcome;
      try {
        const DelaysFork may_hold_locks;
        outcome.result = owner_.make_(number);
      } catch (...) {
        outcome.failure = std::current_exception();
      }
      lock.lock();
      ready_[number] = std::move(outcome);
      changed_.notify_all();
    }
  }

  void stop() {
    {
      const std::scoped_lock lock(mutex_);
      end_ = begun_;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  const Prefetcher& owner_;
  std::uint64_t generation_ = fork_generation();
  std::vector<std::thread> threads_;

  std::mutex mutex_;  ///< Guards all below.
  std::condition_variable changed_;
  std::int64_t end_;
  std::int64_t begun_;
  std::int64_t wanted_;  ///< The next to be handed over.
  std::map<std::int64_t, Outcome> ready_;
};

Prefetcher::Prefetcher(std::function<Tensors(std::int64_t)> make, std::int64_t count, int workers,
                       std::int64_t ahead)
    : make_(std::move(make)), count_(count), worker_count_(workers), ahead_(ahead) {
  if (workers > 0) workers_ = std::make_unique<Workers>(*this);
}

Prefetcher::~Prefetcher() { abandon_inherited_workers(); }

void Prefetcher::abandon_inherited_workers() {
  // Their threads are not in this process to be joined, and one may have held their lock.
  // NOLINTNEXTLINE(bugprone-unused-return-value)
  if (workers_ && workers_->are_inherited()) static_cast<void>(workers_.release());
}

Tensors Prefetcher::take() {
  if (worker_count_ == 0) return make_(taken_++);
  abandon_inherited_workers();
  if (!workers_) workers_ = std::make_unique<Workers>(*this);
  return workers_->take(taken_++);
}

}  // namespace spool::detail
