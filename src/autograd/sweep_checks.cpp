#include "autograd/sweep_checks.hpp"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string_view>

#include "autograd/recorder.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

bool is_among(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}

bool picks_a_part(std::string_view op) {
  return is_among(op, {"slice", "select", "split", "chunk", "unbind"});
}

bool only_moves(std::string_view op) {
  return picks_a_part(op) || is_among(op, {"reshape", "flatten", "squeeze", "unsqueeze", "permute",
                                           "transpose", "expand", "contiguous", "to"});
}

bool is_alias(const Entry& entry) {
  return std::string_view(entry.op) == "watch" && !entry.inputs.empty();
}

/// The op as the user knows it: a step of `kl_div` is no sum, although its entry may be.
std::string_view call_of(const Entry& entry) {
  return entry.call != nullptr ? entry.call : entry.op;
}

/// Whether the entry adds up its inputs, multiplies one by a C++ number, or divides a total by a
/// count.
bool is_sum(const Entry& entry) {
  const std::string_view op = call_of(entry);
  if (op == "div" && entry.inputs.back() == constant && entry.shape.empty()) return true;
  if (is_among(op, {"mul", "div", "lerp"})) {
    return !entry.saved.empty() && std::ranges::none_of(entry.saved, [](const Saved& saved) {
      return saved.tensor.defined();
    });
  }
  return only_moves(op) ||
         is_among(op, {"add", "sub", "neg", "sum", "mean", "cat", "stack", "scale", "watch"});
}

/// Whether multiplying the entry's recorded inputs by a number multiplies its gradients by that.
bool passes_scale(const Entry& entry) {
  if (is_sum(entry)) return true;
  const std::string_view op = entry.op;
  return (op == "mul" && std::ranges::count(entry.inputs, constant) == 1) ||
         (op == "div" && entry.inputs.back() == constant) || op == "where";
}

/// A value for each ancestor of an entry.
template <class T>
struct Ancestry {
  Ancestry(const Recording& tape, Position output, T first)
      : positions(tape.ancestors(output)), values(positions.size(), first) {}

  T& operator[](Position at) {
    return values[std::ranges::lower_bound(positions, at, std::greater()) - positions.begin()];
  }

  ShortList<Position> positions;
  std::vector<T> values;
};

}  // namespace

void require_recorded_terms(const Recording& tape, Position loss) {
  if (tape.unrecorded_inputs.empty() || !tape.options.watch_parameters || loss == constant) return;
  struct Use {
    bool is_term = true;
    Position at = constant;
  };
  std::map<std::pair<std::uint64_t, std::uint64_t>, Use> uses;
  Ancestry<Use> entries(tape, loss, {});
  for (const Position at : entries.positions) {
    const Entry& entry = tape.entries[at];
    const bool sums_terms = entries[at].is_term && is_sum(entry);
    for (const Position input : entry.inputs) {
      if (input > constant && !sums_terms) entries[input].is_term = false;
    }
    for (const auto& [user, input] : std::ranges::equal_range(
             tape.unrecorded_inputs, at, {}, &std::pair<Position, Identity>::first)) {
      // What is watched has a gradient. And to an inner derivative, the outer tape's are constants.
      if (entry.is_source() || (input.from_tape && tape.has_watched)) continue;
      Use& use = uses[{std::uint64_t{input.run}, input.serial}];
      use = {use.is_term && sums_terms, at};
    }
  }
  for (const auto& [input, use] : uses) {
    if (!use.is_term) continue;
    const Entry& entry = tape.entries[use.at];
    fail<TapeError>(
        fmt::format("a term of the {} at {} came from trainable parameters but was not recorded, "
                    "so it can train nothing",
                    call_of(entry), describe(entry.where)),
        {.fix = fmt::format("compute it on this thread, after the Tape at {} opens; if it is meant "
                            "as a constant, detach() it",
                            describe(tape.opened))});
  }
}

std::optional<double> scale_of(const Recording& tape, Position loss) {
  if (tape.loss_scales.empty()) return std::nullopt;
  const auto refuse = [](const std::string& message) {
    fail<TapeError>(message, {.fix = "compute the whole loss first, and scale it once, last"});
  };
  const std::map<Position, double> scales(tape.loss_scales.begin(), tape.loss_scales.end());
  Ancestry<std::optional<double>> found(tape, loss, std::nullopt);
  for (auto at = found.positions.rbegin(); at != found.positions.rend(); ++at) {
    const Entry& entry = tape.entries[*at];
    const auto name = [&] {
      return fmt::format("the {} at {}", call_of(entry), describe(entry.where));
    };
    std::optional<double>& own = found[*at];
    bool is_first = true;
    for (const Position input : entry.inputs) {
      if (input <= constant) continue;
      if (found[input] && !passes_scale(entry)) refuse(name() + " was given a scaled loss");
      if (!std::exchange(is_first, false) && found[input] != own) {
        refuse(fmt::format("the terms of {} {}", name(),
                           own && found[input] ? "have different scales" : "are not all scaled"));
      }
      own = found[input];
    }
    if (const auto scale = scales.find(*at); scale != scales.end()) {
      if (own) refuse(name() + " was given a loss that is scaled already");
      own = scale->second;
    }
  }
  return found[loss];
}

void require_could_reach(const Recording& tape, const Tensor& output, const Tensor& input) {
  const Identity result = TensorAccess::identity(output);
  const Identity source = TensorAccess::identity(input);
  const Position at = tape.find(source);
  const Entry& entry = tape.entries[at];
  if (entry.parameter.defined()) return;
  const auto refuse = [&](const std::string& message) {
    fail<TapeError>(message, {.tensors = {{"input", input}},
                              .fix = "pass the tensor that the output was computed from, and take "
                                     "the part that you need of its gradient"});
  };
  if (result.run == 0 ? was_made_by(result, entry.made)
                      : result.run != source.run || result.serial < source.serial) {
    refuse(fmt::format("input was made after the output, by the {} at {}", call_of(entry),
                       describe(entry.where)));
  }

  std::vector<Position> views = {at};  // It, and all that it is a view of.
  for (const Entry* view = &entry; only_moves(view->op) || is_alias(*view);
       view = &tape.entries[views.back()])
    views.push_back(view->inputs.front());
  if (views.size() == 1 || tape.find(result) == constant) return;
  const auto is_view = [&](Position other) { return std::ranges::count(views, other) > 0; };
  for (const Position user : tape.ancestors(tape.find(result), views.back())) {
    const Entry& other = tape.entries[user];
    // Another part of the same tensor may be all that the output depends on.
    if (is_view(user) || picks_a_part(other.op) || std::ranges::none_of(other.inputs, is_view))
      continue;
    refuse(fmt::format("the output was not computed from input, the {} at {}, but from its base",
                       call_of(entry), describe(entry.where)));
  }
}

void require_update_by_hand(const Cell& cell, const Tensor& value) {
  if (cell.is_buffer || !is_followed(value)) return;
  for (const auto& tape : listening_tapes()) {
    const Position assigned = tape->find(identity_of(value));
    if (assigned <= constant) continue;
    bool is_own = false;
    bool is_average = true;
    for (const Position at : tape->ancestors(assigned)) {
      const Entry& entry = tape->entries[at];
      is_own = is_own || (entry.parameter.defined() && &cell_of(entry.parameter) == &cell);
      is_average = is_average && (entry.parameter.defined() || is_sum(entry) ||
                                  call_of(entry) == "parameters_to_vector");
    }
    if (is_own || is_average) continue;
    fail<TapeError>(
        fmt::format("the value for {} was computed from other parameters, but no gradient flows "
                    "back to them through an assignment",
                    cell.name),
        {.tensors = {{"value", value}},
         .fix =
             "put it in the module with nn::Substitute; or if it needs no gradient, detach() it"});
  }
}

std::vector<bool> find_late(const Recording& tape, Position loss) {
  std::vector<bool> is_used(tape.entries.size());
  for (const Position at : tape.ancestors(loss)) is_used[at] = true;
  std::vector<bool> late(tape.entries.size());
  for (Position at = 0; const Entry& entry : tape.entries) {
    late[at] = entry.watched.run != 0 && !is_used[at] &&
               (at > loss || (is_alias(entry) && is_used[entry.inputs.front()]));
    ++at;
  }
  return late;
}

std::vector<bool> find_differentiated(const Recording& tape) {
  std::vector<bool> found(tape.entries.size());
  Position last = constant;
  for (const Position at : tape.differentiated) {
    found[at] = true;
    last = std::max(last, at);
  }
  for (Position at = last; at >= 0; --at) {
    if (!found[at]) continue;
    for (const Position input : tape.entries[at].inputs) {
      if (input > constant) found[input] = true;
    }
  }
  return found;
}

}  // namespace spool::detail
