#include "autograd/mode.hpp"

#include <optional>

#include "autograd/this_thread.hpp"

namespace spool::detail {

constinit thread_local ModeQuestion calling_module_trains = nullptr;

TapesSay ask_tapes() {
  const ThisThread& here = this_thread();
  const Recording* innermost = nullptr;
  std::optional<bool> stated = here.pause.training;
  bool has_watched = false;
  for (const auto& tape : here.tapes) {
    if (!here.is_programs(*tape)) continue;
    innermost = tape.get();
    has_watched = has_watched || (tape->has_watched && here.is_listening(*tape));
    const std::optional<bool> own = tape->options.training.stated;
    if (own.has_value() && tape->number >= here.pause.stated_below) stated = own;
  }
  if (innermost == nullptr) return TapesSay::evaluation;
  if (stated.has_value()) return *stated ? TapesSay::training : TapesSay::evaluation;
  if (!here.is_listening(*innermost)) return TapesSay::paused;
  if (has_watched) return TapesSay::watching_input;
  return innermost->options.watch_parameters ? TapesSay::recording : TapesSay::ignoring_parameters;
}

}  // namespace spool::detail
