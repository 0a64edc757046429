#pragma once

// The words for an entry, which the table, the graph and the page share. Each is one line.

#include <string>

#include "autograd/recording.hpp"

namespace spool::detail {

/// "mul(%3, _)", where `_` is a constant; or "parameter head.weight".
std::string call_text(const Entry& entry);
/// "saves float32[2, 3], float32[3]", or nothing.
std::string saved_text(const Entry& entry);
/// "encoder.0", or nothing outside a named module.
std::string module_text(const Entry& entry);

}  // namespace spool::detail
