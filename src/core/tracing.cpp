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

/// Notes an error as the active tracer's obstacle.
std::exception_ptr obstacle_of(const std::string& message, const char* fix) {
  const ValueError error(error_text(message, {.fix = fix}), current_op(), Call::innermost().where);
  std::exception_ptr made = std::make_exception_ptr(error);
  if (Tracing::active != nullptr) Tracing::active->obstacle = made;
  return made;
}

std::exception_ptr unrepeatable(std::string_view does, const char* fix) {
  return obstacle_of(fmt::format("the traced function {}, which its graph could not repeat", does),
                     fix);
}

}  // namespace

Tracing::Tracing(Purpose purpose)
    : id(next_tracer_id()),
      outer(std::exchange(innermost_tracer, this)),
      purpose(purpose),
      parameters_vary(purpose != Purpose::vmap || (active != nullptr && active->parameters_vary)),
      was_active_(std::exchange(active, this)) {}

Tracing::~Tracing() {
  innermost_tracer = outer;
  active = was_active_;
}

bool Tracing::is_open() { return innermost_tracer != nullptr; }

void Tracing::require_open(const char* name, const Tensor& t) {
  for (const Tracing* tracer = innermost_tracer; tracer != nullptr; tracer = tracer->outer) {
    if (tracer->id == stamp_of(t).tracer) return;
  }
  fail<ValueError>(
      fmt::format("{} was computed inside vmap or a TracedGraph, and holds only an example", name),
      {.tensors = {{name, t}}, .fix = "return it from the function, and keep it on one thread"});
}

void Tracing::give_up(std::string_view does, const char* fix) {
  if (active != nullptr) std::rethrow_exception(unrepeatable(does, fix));
}

void Tracing::note_refusal() {
  if (active != nullptr)
    unrepeatable("catches the refusal of a value", "trace it with good values");
}

void Tracing::refuse_assignment(std::string_view name) {
  if (active == nullptr && !is_in_a_loop) return;
  if (active != nullptr) active->has_assigned = true;
  const bool is_norm = name.find("running_") != std::string_view::npos;
  std::rethrow_exception(
      obstacle_of(fmt::format("a function under vmap or a TracedGraph may not change {}", name),
                  is_norm ? "evaluate, as with Tape({.training = false}); or use GroupNorm"
                          : "return what is needed, and do that outside the function"));
}

void require_values(const Tensor& t) {
  if (!t.defined() || !is_stamped(t)) return;
  Tracing::require_open("the tensor", t);
  note_raw_use(t);
}

}  // namespace spool::detail
