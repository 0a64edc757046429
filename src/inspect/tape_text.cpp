// Prints a tape as a table.

#include <algorithm>
#include <array>

#include "autograd/checks.hpp"
#include "core/fail.hpp"
#include "inspect/entry_text.hpp"

namespace spool {

using namespace detail;

std::string to_string(const Tape& tape) {
  constexpr std::size_t columns = 7;
  const Recording& recording = *tape.recording_;
  require_readable(recording, "to_string");
  std::vector<std::array<std::string, columns>> rows;
  std::array<std::size_t, columns> widths{};
  for (const Entry& entry : recording.entries) {
    rows.push_back(
        {fmt::format("%{}", rows.size()), call_text(entry), describe(entry.dtype, entry.shape),
         to_string(entry.device), entry.where.known() ? describe(entry.where) : "",
         module_text(entry).empty() ? "" : "in " + module_text(entry), saved_text(entry)});
    for (std::size_t c = 0; c < columns; ++c)
      widths[c] = std::max(widths[c], rows.back()[c].size());
  }

  std::string text = fmt::format("{} tape of {} {}", recording.open ? "open" : "finished",
                                 rows.size(), rows.size() == 1 ? "entry" : "entries");
  for (const auto& row : rows) {
    text += '\n';
    for (std::size_t c = 0; c < columns; ++c) {
      if (widths[c] > 0) text += fmt::format("  {:{}}", row[c], widths[c]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

}  // namespace spool
