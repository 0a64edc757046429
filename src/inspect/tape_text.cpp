// Prints and draws a tape.

#include "autograd/checks.hpp"
#include "core/fail.hpp"
#include "inspect/entry_text.hpp"
#include "inspect/listing.hpp"

namespace spool {

using namespace detail;

namespace {

std::vector<Line> lines_of(const Recording& tape) {
  std::vector<Line> lines;
  lines.reserve(tape.entries.size());
  for (const Entry& entry : tape.entries) {
    lines.push_back({call_text(entry),
                     describe(entry.dtype, entry.shape),
                     to_string(entry.device),
                     entry.where.known() ? describe(entry.where) : "",
                     module_text(entry),
                     entry.module_type != nullptr ? describe(*entry.module_type) : "",
                     saved_text(entry),
                     {entry.inputs.begin(), entry.inputs.end()}});
    if (!lines.back().note.empty()) lines.back().color = saving_color;
    if (entry.is_source()) lines.back().color = source_color;
  }
  return lines;
}

}  // namespace

std::string to_string(const Tape& tape) {
  const Recording& recording = *tape.recording_;
  require_readable(recording, "to_string");
  const std::size_t count = recording.entries.size();
  return fmt::format("{} tape of {} {}{}", recording.open ? "open" : "finished", count,
                     count == 1 ? "entry" : "entries", table_of(lines_of(recording)));
}

std::string Tape::to_dot() const {
  require_readable(*recording_, "to_dot");
  return drawing_of("tape", lines_of(*recording_));
}

}  // namespace spool
