#include "core/tracing.hpp"

#include <atomic>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

constinit thread_local Tracing* innermost_tracer = nullptr;

/// Odd, so that it is never 0.
std::uint32_t next_tracer_id() {
  static constinit std::atomic<std::uint32_t> count = 0;
  return (2 * count++) + 1;
}

[[noreturn]] void end_trace(const std::string& message, const char* fix) {
  try {
    fail<ValueError>(message, {.fix = fix});
  } catch (const ValueError&) {
    Tracing::active->obstacle = std::current_exception();
    throw;
  }
}

}  // namespace

Tracing::Tracing(bool is_lasting)
    : parameters_vary(is_lasting || (active != nullptr && active->parameters_vary)),
      id_(next_tracer_id()),
      outer_(std::exchange(innermost_tracer, this)),
      was_active_(std::exchange(active, this)) {}

Tracing::~Tracing() {
  innermost_tracer = outer_;
  active = was_active_;
}

bool Tracing::is_open() { return innermost_tracer != nullptr; }

void Tracing::require_open(const char* name, const Tensor& t) {
  for (const Tracing* tracer = innermost_tracer; tracer != nullptr; tracer = tracer->outer_) {
    if (tracer->id_ == stamp_of(t).tracer) return;
  }
  fail<ValueError>(
      fmt::format("{} was computed inside vmap or a TracedGraph, and holds only an example", name),
      {.tensors = {{name, t}}, .fix = "return it from the function, and keep it on one thread"});
}

void Tracing::give_up(std::string_view does) {
  if (active == nullptr) return;
  end_trace(fmt::format("the traced function {}, which its graph could not repeat", does),
            "do that outside the function; to choose by a value, use where");
}

void Tracing::refuse_assignment(std::string_view name) {
  if (active == nullptr) return;
  active->has_assigned = true;
  end_trace(fmt::format("a function under vmap or a TracedGraph may not change {}", name),
            "do that outside it; put batch norm in evaluation mode, or use GroupNorm");
}

void require_values(const Tensor& t) {
  if (!t.defined() || !is_stamped(t)) return;
  Tracing::require_open("the tensor", t);
  note_raw_use(t);
}

}  // namespace spool::detail
