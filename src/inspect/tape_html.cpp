// Gathers a tape and one sweep of it as JSON, for the page in page/ to step through.

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "autograd/autocast.hpp"
#include "autograd/checks.hpp"
#include "autograd/numerics.hpp"
#include "autograd/sweep.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "inspect/entry_text.hpp"
#include "inspect/value_json.hpp"

namespace spool {

using namespace detail;
using nlohmann::json;

namespace {

constexpr std::string_view page =
#include "page.inc"
    ;

/// The lines around each call, read once from each file.
class Sources {
 public:
  /// The place in `excerpts` of the lines around `where`, or null if they cannot be read.
  json find(Location where) {
    constexpr int around = 2;
    const std::vector<std::string>& lines = lines_of(where.file_name());
    if (where.line() < 1 || where.line() > std::ssize(lines)) return nullptr;
    const auto [known, is_new] =
        places_.try_emplace({where.file_name(), where.line()}, excerpts.size());
    if (is_new) {
      const int first = std::max(where.line() - around, 1);
      const auto last = std::min<std::ptrdiff_t>(where.line() + around, std::ssize(lines));
      excerpts.push_back({{"first", first},
                          {"line", where.line()},
                          {"lines", std::vector(lines.begin() + first - 1, lines.begin() + last)}});
    }
    return known->second;
  }

  json excerpts = json::array();

 private:
  const std::vector<std::string>& lines_of(const std::string& path) {
    const auto [file, is_new] = files_.try_emplace(path);
    std::error_code ignored;
    if (is_new && std::filesystem::is_regular_file(path, ignored)) {
      std::ifstream stream(path);
      for (std::string line; std::getline(stream, line);) file->second.push_back(line);
    }
    return file->second;
  }

  std::map<std::string, std::vector<std::string>> files_;
  std::map<std::pair<std::string, int>, std::size_t> places_;
};

const Storage* storage_of(const Tensor& tensor) { return &*TensorAccess::view(tensor)->storage; }

/// Each entry's output, wherever one can still be found.
std::vector<Tensor> outputs_of(const Recording& tape) {
  std::vector<Tensor> outputs;
  for (const Entry& entry : tape.entries) {
    outputs.push_back(tape.values.find(entry.value, entry.shape, entry.dtype));
    for (const Saved& saved : entry.saved) {
      const Position at = tape.find(TensorAccess::identity(saved.tensor));
      if (saved.tensor.defined() && at > constant && at < std::ssize(outputs) &&
          !outputs[at].defined())
        outputs[at] = saved.tensor;
    }
  }
  return outputs;
}

/// What an entry's rule saved. Memory that is not in `counted` yet is charged to this entry, which
/// is also where `backward` will free it, since it meets the first to save it last.
void add_saved(const Recording& tape, const Entry& entry, std::set<const Storage*>& counted,
               json& out) {
  std::size_t bytes = 0;
  out["saved"] = json::array();
  for (const Saved& saved : entry.saved) {
    if (!saved.tensor.defined()) {
      // An empty slot holds the integer 0.
      if (saved.number.dtype() != DType::int64 || saved.number.to<std::int64_t>() != 0)
        out["saved"].push_back({{"number", fmt::format("{:.4g}", saved.number.to<double>())}});
      continue;
    }
    const Position at = tape.find(TensorAccess::identity(saved.tensor));
    out["saved"].push_back(at > constant ? json{{"entry", at}}
                                         : json{{"value", value_json(saved.tensor)}});
    if (counted.insert(storage_of(saved.tensor)).second) bytes += storage_of(saved.tensor)->bytes;
  }
  out["savedBytes"] = bytes;
}

json forward_pass(const Recording& tape, Sources* sources) {
  const std::vector<Tensor> outputs = outputs_of(tape);
  // A model holds its parameters with or without a tape.
  std::set<const Storage*> counted;
  for (const auto& [cell, at] : tape.parameters) counted.insert(storage_of(cell->read()));

  json entries = json::array();
  for (const Entry& entry : tape.entries) {
    json out = {{"call", call_text(entry)},
                {"inputs", std::vector(entry.inputs.begin(), entry.inputs.end())},
                {"type", describe(entry.dtype, entry.shape)},
                {"device", to_string(entry.device)},
                {"bytes", checked_numel(entry.shape) * element_size(entry.dtype)},
                {"isSource", entry.is_source()},
                {"module", module_text(entry)}};
    if (entry.module_type != nullptr) out["moduleType"] = describe(*entry.module_type);
    if (entry.call != nullptr && !entry.is_source() && std::string_view(entry.call) != entry.op)
      out["partOf"] = one_line(entry.call);
    if (entry.where.known()) out["where"] = describe(entry.where);
    if (sources != nullptr) out["excerpt"] = sources->find(entry.where);
    if (outputs[entries.size()].defined()) {
      out["value"] = value_json(outputs[entries.size()]);
    } else if (entry.parameter.defined()) {
      out["value"] = value_json(cell_of(entry.parameter).read());
      out["value"]["note"] = "Its value when this page was made.";
    }
    add_saved(tape, entry, counted, out);
    entries.push_back(std::move(out));
  }
  return entries;
}

/// A step for each entry that a gradient reaches, with what arrives there and what leaves.
json reverse_sweep(Recording& tape, SweepRequest request) {
  json steps = json::array();
  const auto step_at = [&](Position at) -> json& {
    if (steps.empty() || steps.back()["at"] != at)
      steps.push_back({{"at", at}, {"gives", json::array()}});
    return steps.back();
  };
  std::string stretched;
  request.on_entry = [&](const EntryInfo& info) {
    step_at(static_cast<Position>(info.index))["gradient"] = value_json(info.gradient);
  };
  request.on_give = [&](Position from, std::size_t input, const Tensor& part, Given given) {
    if (given == Given::broadcast) {
      stretched = to_string(part.shape());
      return;
    }
    step_at(from)["gives"].push_back({{"to", tape.entries[from].inputs[input]},
                                      {"part", value_json(part)},
                                      {"isSlice", given == Given::slice},
                                      {"summedFrom", std::exchange(stretched, {})}});
  };
  sweep(tape, request);
  return steps;
}

/// JSON in which no text can end the script element that holds it.
std::string script_text(const json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', true, json::error_handler_t::replace)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

std::string Tape::to_html(const Tensor& loss, const HtmlOptions& options, Location where) const {
  const Call call("to_html", where);
  Recording& tape = *recording_;
  const NoGrad unrecorded;
  const AutocastScope uncast;
  const NumericsPause shows_nan;  // The page is a way to find one.
  SweepRequest request;
  request.output = checked_loss(tape, loss);
  request.seed = checked_seed("loss", loss, options.seed);
  request.targets = tape.sources();

  Sources sources;
  json data = {{"title", options.title}, {"loss", request.output}};
  data["entries"] = forward_pass(tape, options.show_source ? &sources : nullptr);
  data["entries"][request.output]["value"] = value_json(loss);
  data["excerpts"] = std::move(sources.excerpts);
  data["sweep"] = reverse_sweep(tape, std::move(request));

  constexpr std::string_view mark = "TAPE_AS_JSON";
  return std::string(page).replace(page.find(mark), mark.size(), script_text(data));
}

}  // namespace spool
