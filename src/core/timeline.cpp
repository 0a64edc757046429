#include "core/timeline.hpp"

#include <utility>

#include "core/fail.hpp"
#include "spool/cuda.hpp"

namespace spool::detail {

std::shared_ptr<Timeline> Timeline::start() {
  // The thread shares it, so that `current` stays valid if another thread destroys the profiler.
  thread_local struct Owner {
    ~Owner() { current = nullptr; }
    std::shared_ptr<Timeline> timeline;
  } owner;
  if (current != nullptr && current->running_) {
    fail<ValueError>("another profiler is running on this thread",
                     {.fix = "call its stop() first"});
  }
  owner.timeline = std::make_shared<Timeline>();
  current = owner.timeline.get();
  return owner.timeline;
}

void Timeline::stop() noexcept {
  if (current == this) {
    while (innermost_ >= 0) close();
    current = nullptr;
  }
  if (!running_) return;
  stopped_ = Clock::now();
  running_ = false;
}

double Timeline::seconds() const {
  return std::chrono::duration<double>((running_ ? Clock::now() : stopped_) - started_).count();
}

const std::vector<Timeline::Event>& Timeline::events() const {
  if (running_ && !is_on_this_thread())
    fail<ValueError>("this profiler is running on another thread",
                     {.fix = "stop() it there first"});
  return events_;
}

bool Timeline::open(const Origin& origin, bool is_rule) {
  if (!running_) return false;
  Event event;
  if (origin.op != nullptr) event.op = origin.op;
  event.where = origin.where;
  if (origin.module != nullptr) event.module = *origin.module;
  event.module_type = origin.module_type;
  event.is_rule = is_rule;
  event.in_backward = is_rule || event.op == "backward" || event.op == "grad" ||
                      (innermost_ >= 0 && events_[innermost_].in_backward);
  event.parent = innermost_;
  events_.push_back(std::move(event));
  innermost_ = std::ssize(events_) - 1;
  events_.back().start = seconds();
  return true;
}

void Timeline::close() noexcept {
  if (innermost_ < 0) return;
  Timeline* const timed = std::exchange(current, nullptr);  // The wait is a call too.
  try {
    cuda::synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call on that GPU
                                     // reports it.
  }
  current = timed;
  Event& event = events_[innermost_];
  event.duration = seconds() - event.start;
  event.own_duration += event.duration;
  innermost_ = event.parent;
  if (innermost_ >= 0) events_[innermost_].own_duration -= event.duration;
}

void Timeline::count(std::size_t bytes) {
  if (innermost_ >= 0) events_[innermost_].bytes += bytes;
}

}  // namespace spool::detail
