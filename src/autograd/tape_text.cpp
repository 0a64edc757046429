// Prints a tape as a table.

#include <algorithm>
#include <array>

#include "autograd/recording.hpp"
#include "core/fail.hpp"

namespace spool {

using namespace detail;

namespace {

std::string call_text(const Entry& entry) {
  if (entry.parameter.defined()) return "parameter " + one_line(entry.parameter.name());
  std::string inputs;
  for (const Position input : entry.inputs) {
    inputs += inputs.empty() ? "" : ", ";
    inputs += input == constant ? "_" : fmt::format("%{}", input);
  }
  return fmt::format("{}({})", entry.op, inputs);
}

std::string saved_text(const Entry& entry) {
  std::string text;
  for (const Saved& saved : entry.saved) {
    if (!saved.tensor.defined()) continue;
    text += (text.empty() ? "saves " : ", ") + describe(saved.tensor.dtype(), saved.tensor.shape());
  }
  return text;
}

}  // namespace

std::string to_string(const Tape& tape) {
  constexpr std::size_t columns = 7;
  const Recording& recording = *tape.recording_;
  std::vector<std::array<std::string, columns>> rows;
  std::array<std::size_t, columns> widths{};
  for (const Entry& entry : recording.entries) {
    rows.push_back(
        {fmt::format("%{}", rows.size()), call_text(entry), describe(entry.dtype, entry.shape),
         to_string(entry.device), entry.where.known() ? describe(entry.where) : "",
         entry.module && !entry.module->text.empty() ? "in " + one_line(entry.module->text) : "",
         saved_text(entry)});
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
