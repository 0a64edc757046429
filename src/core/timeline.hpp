// What a `Profiler` keeps: one event for each call by the user, layer, op of a layer, and backward
// rule. The ops that those are made of belong to them.

#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "spool/detail/call.hpp"

namespace spool::detail {

class Timeline {
 public:
  struct Event {
    std::string op;  ///< Empty for a layer.
    Location where = Location::unknown();
    Ref<ModulePath> module;
    const std::type_info* module_type = nullptr;
    bool is_rule = false;
    bool in_backward = false;
    std::ptrdiff_t parent = -1;
    double start = 0;  ///< In seconds, like the next two. Those are 0 until it is over.
    double duration = 0;
    double own_duration = 0;  ///< Without that of the events inside it.
    std::size_t bytes = 0;
  };

  /// The one that is running on this thread, if any.
  static constinit inline thread_local Timeline* current = nullptr;

  /// Makes it `current`, or throws if there is one.
  static std::shared_ptr<Timeline> start();
  void stop() noexcept;

  /// Starts an event. Returns whether it did, so that `close` must follow.
  bool open(const Origin& origin, bool is_rule);
  void close() noexcept;
  void count(std::size_t bytes);

  [[nodiscard]] double seconds() const;
  /// Refuses another thread while it is running.
  [[nodiscard]] const std::vector<Event>& events() const;
  [[nodiscard]] bool is_on_this_thread() const { return thread_ == std::this_thread::get_id(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<Event> events_;
  std::ptrdiff_t innermost_ = -1;

  std::thread::id thread_ = std::this_thread::get_id();
  Clock::time_point started_ = Clock::now();
  Clock::time_point stopped_;
  std::atomic<bool> running_ = true;
};

}  // namespace spool::detail
