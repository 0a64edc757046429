#pragma once

// What this thread's tapes say about training and evaluation. nn/mode.cpp has the rest of the rule.

#include <cstdint>

namespace spool::detail {

enum class TapesSay : std::uint8_t {
  evaluation,
  training,
  // With these, nothing has stated the mode.
  recording,  ///< It looks like a training step.
  paused,
  watching_input,
  ignoring_parameters
};

TapesSay ask_tapes();

/// While a module is being called on this thread, gives the `training()` of the innermost.
using ModeQuestion = bool (*)();
extern constinit thread_local ModeQuestion calling_module_trains;

}  // namespace spool::detail
