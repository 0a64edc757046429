// A timeline as tables, and as a Chrome trace.

#include "spool/profiler.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/timeline.hpp"
#include "io/file.hpp"

namespace spool {

using namespace detail;

namespace {

using Event = Timeline::Event;
using Row = Profiler::Row;

std::string op_of(const Event& event) { return event.op.empty() ? "(between ops)" : event.op; }

std::string module_of(const Event& event) {
  if (event.module_type == nullptr) return "(no module)";
  const std::string type = describe(*event.module_type);
  return event.module && !event.module->text.empty()
             ? fmt::format("{} ({})", event.module->text, type)
             : type;
}

std::string line_of(const Event& event) {
  return event.where.known() ? describe(event.where) : "(no line)";
}

double seconds_of(const Row& row) { return row.forward_seconds + row.backward_seconds; }

void add(Row& total, const Row& part) {
  total.calls += part.calls;
  total.forward_seconds += part.forward_seconds;
  total.backward_seconds += part.backward_seconds;
  total.allocated_bytes += part.allocated_bytes;
}

std::vector<Row> totals(const Timeline& timeline, std::string (*name_of)(const Event&)) {
  std::map<std::string, Row> named;
  for (const Event& event : timeline.events()) {
    const double own = event.duration > 0 ? event.own_duration : 0;
    add(named[name_of(event)],
        {"", event.op.empty() || event.is_rule ? 0 : 1, event.in_backward ? 0 : own,
         event.in_backward ? own : 0, event.bytes});
  }
  std::vector<Row> rows;
  for (auto& [name, row] : named) {
    row.name = name;
    rows.push_back(row);
  }
  std::ranges::sort(rows, std::greater(), seconds_of);
  return rows;
}

std::string table(const char* title, std::vector<Row> rows, double whole) {
  constexpr std::size_t most_rows = 20;
  if (rows.size() > most_rows + 1) {
    Row rest = {fmt::format("({} more)", rows.size() - most_rows)};
    for (; rows.size() > most_rows; rows.pop_back()) add(rest, rows.back());
    rows.push_back(rest);
  }
  std::string text =
      fmt::format("\n\n share  forward ms  backward ms    calls   allocated  {}", title);
  for (const Row& row : rows) {
    text +=
        fmt::format("\n{:5.1f}% {:11.3f} {:12.3f} {:8} {:>11}  {}", 100 * seconds_of(row) / whole,
                    1e3 * row.forward_seconds, 1e3 * row.backward_seconds, row.calls,
                    describe_bytes(static_cast<double>(row.allocated_bytes)), one_line(row.name));
  }
  return text;
}

}  // namespace

Profiler::Profiler(Location where) {
  const Call call("Profiler", where);
  timeline_ = Timeline::start();
}

Profiler::~Profiler() { timeline_->stop(); }

void Profiler::stop(Location where) {
  if (!timeline_->is_on_this_thread()) {
    const Call call("stop", where);
    fail<ValueError>("this profiler was started on another thread",
                     {.fix = "give each thread its own"});
  }
  timeline_->stop();
}

std::vector<Row> Profiler::by_op() const { return totals(*timeline_, op_of); }
std::vector<Row> Profiler::by_module() const { return totals(*timeline_, module_of); }
std::vector<Row> Profiler::by_line() const { return totals(*timeline_, line_of); }

double Profiler::seconds() const { return timeline_->seconds(); }

void Profiler::save_trace(const std::string& path, Location where) const {
  const Call call("save_trace", where);
  OutputFile file(path);
  const auto write = [&](std::string_view text) { file.write(text.data(), text.size()); };
  write(R"({"displayTimeUnit":"ms","otherData":{"spool.format":1},"traceEvents":[)");
  std::string_view separator = "\n";
  for (const Event& event : timeline_->events()) {
    if (event.duration == 0) continue;
    const nlohmann::json entry = {
        {"name", event.op.empty() ? module_of(event) : event.op},
        {"cat", event.op.empty() ? "module" : (event.in_backward ? "backward" : "forward")},
        {"ph", "X"},
        {"pid", 0},
        {"tid", 0},
        {"ts", 1e6 * event.start},
        {"dur", 1e6 * event.duration},
        {"args", {{"module", module_of(event)}, {"line", line_of(event)}, {"bytes", event.bytes}}}};
    write(std::exchange(separator, ",\n"));
    write(entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  write("\n]}\n");
  file.commit();
}

std::string to_string(const Profiler& profiler) {
  const double whole = profiler.seconds();
  const std::vector<Row> ops = profiler.by_op();
  Row all;
  for (const Row& row : ops) add(all, row);
  return fmt::format("{:.3f} ms, of which {:.3f} ms in {} calls, which allocated {}", 1e3 * whole,
                     1e3 * seconds_of(all), all.calls,
                     describe_bytes(static_cast<double>(all.allocated_bytes))) +
         table("op", ops, whole) + table("module", profiler.by_module(), whole) +
         table("line", profiler.by_line(), whole);
}

}  // namespace spool
