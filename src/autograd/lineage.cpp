#include "autograd/lineage.hpp"

#include <algorithm>
#include <atomic>

#include "autograd/recorder.hpp"
#include "autograd/this_thread.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// A clock has its thread's number above these bits.
constexpr unsigned tick_bits = 44;
constinit thread_local std::uint64_t clock = 0;

bool is_later(const Recording& tape, Identity identity) {
  return this_thread().is_listening(tape) && tape.is_programs &&
         (identity.run != tape.first.run || identity.serial < tape.first.serial);
}

/// Whether the program has asked that nothing be recorded now.
bool is_paused() {
  const ThisThread& here = this_thread();
  return here.pause.is_on && std::ranges::none_of(here.tapes, [&](const auto& tape) {
           return here.is_listening(*tape) && tape->is_programs;
         });
}

}  // namespace

std::uint64_t constants_clock() {
  static constinit std::atomic<std::uint64_t> threads = 0;
  if (clock == 0) clock = ++threads << tick_bits;
  return clock;
}

bool was_made_by(Identity constant, std::uint64_t time) {
  return constant.serial >> tick_bits == time >> tick_bits && constant.serial <= time;
}

void make_constant(Tensor& tensor, Lineage lineage) {
  clock = constants_clock() + 1;
  TensorAccess::set_identity(tensor, {.from_parameters = lineage.from_parameters && !is_paused(),
                                      .from_tape = lineage.is_stale,
                                      .from_scaled = lineage.from_scaled,
                                      .serial = clock});
}

void inherit(Tensor& gradient, Identity output) {
  if (gradient.defined() && !is_followed(gradient))
    make_constant(gradient, {.from_parameters = output.from_parameters});
}

bool is_stale(Identity identity) {
  if (!identity.from_tape || Call::innermost().in_backward) return false;
  bool has_later = false;
  for (const auto& tape : this_thread().tapes) {
    if (tape->open && tape->find(identity) != constant) return false;
    has_later = has_later || is_later(*tape, identity);
  }
  return has_later;
}

bool would_lose(Identity stale, std::span<const Identity> inputs) {
  return std::ranges::any_of(this_thread().tapes, [&](const auto& tape) {
    const auto follows = [&](Identity input) { return tape->find(input) != constant; };
    return is_later(*tape, stale) && std::ranges::any_of(inputs, follows);
  });
}

void require_unscaled(std::string_view name, const Tensor& tensor) {
  if (!TensorAccess::identity(tensor).from_scaled) return;
  fail<ValueError>(fmt::format("{} comes from a gradient that is still scaled", name),
                   {.tensors = {{std::string(name), tensor}},
                    .fix = "call scaler.unscale(gradients) before you take it out; if the scale "
                           "does not matter, detach() it"});
}

void require_assignable(const std::string& name, const Tensor& value) {
  if (!value.defined()) return;
  require_unscaled("value", value);
  const Identity identity = identity_of(value);
  for (const auto& tape : this_thread().tapes) {
    if (!this_thread().is_listening(*tape) || tape->find(identity) == constant) continue;
    // Under a training step, a value made of parameters is an average or a step by hand.
    if (identity.from_parameters && tape->options.watch_parameters) continue;
    fail<TapeError>(
        fmt::format("the value for {} is being differentiated, but no gradient flows back out of "
                    "a parameter into what was assigned to it",
                    name),
        {.tensors = {{"value", value}},
         .fix =
             "put it in the module with nn::Substitute; or if it needs no gradient, detach() it"});
  }
}

}  // namespace spool::detail
