#pragma once

#include <memory>
#include <span>
#include <vector>

#include "autograd/recording.hpp"

namespace spool::detail {

/// The tapes of one thread, and the scopes that act on them.
struct ThisThread {
  [[nodiscard]] bool is_listening(const Recording& tape) const {
    return tape.open && tape.number >= pause.below;
  }
  /// Whether the program opened it, and the library has not hidden it.
  [[nodiscard]] bool is_programs(const Recording& tape) const {
    return tape.open && tape.is_programs && tape.number >= hidden_below;
  }

  std::vector<std::shared_ptr<Recording>> tapes;  ///< Outermost first.
  Identity next;  ///< Its run changes whenever a tape opens with no other open.
  std::uint64_t tapes_opened = 0;
  Pause pause;
  std::uint64_t hidden_below = 0;
};

ThisThread& this_thread();

}  // namespace spool::detail
