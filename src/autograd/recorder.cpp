#include "autograd/recorder.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_set>

#include "autograd/journal.hpp"
#include "autograd/this_thread.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"

namespace spool::detail {
namespace {

thread_local ThisThread here;

/// The run of each open tape in the process, to catch a tensor that strays to another thread.
struct AllThreads {
  Lock mutex;
  std::vector<std::uint64_t> open_runs;
  std::atomic<std::size_t> open_count = 0;
  std::uint64_t last_run = 0;
};

AllThreads& everywhere() {
  static auto* const instance = new AllThreads;  // Never destroyed: threads may outlive main.
  return *instance;
}

bool is_listening(const Recording& tape) { return here.is_listening(tape); }

/// Makes `tape` follow the tensor with this identity.
void follow(Recording& tape, Identity identity, Position position) {
  const std::size_t index = identity.serial - tape.first.serial;
  while (tape.positions.size() <= index) tape.positions.push_back(constant);
  tape.positions[index] = position;
}

Entry& append(Recording& tape, const char* op, std::span<const Identity> inputs,
              const Tensor& output) {
  const Origin& origin = Call::innermost();
  ShortList<Position> positions;
  positions.reserve(inputs.size());
  for (const Identity input : inputs) {
    positions.push_back(tape.find(input));
    if (positions.back() == constant && input.from_parameters && !origin.in_backward)
      tape.unrecorded_inputs.emplace_back(std::ssize(tape.entries), input);
  }
  Entry& entry = tape.entries.emplace_back();
  entry.op = op;
  entry.inputs = std::move(positions);
  entry.shape = output.shape();
  entry.dtype = output.dtype();
  entry.device = output.device();
  entry.call = origin.op;
  entry.where = origin.where;
  if (origin.module != nullptr) entry.module = *origin.module;
  entry.module_type = origin.module_type;
  entry.made = constants_clock();

  follow(tape, TensorAccess::identity(output), std::ssize(tape.entries) - 1);
  if (!is_stamped(output)) entry.value = tape.values.note(output, tape.options.keep_values);
  return entry;
}

}  // namespace

ThisThread& this_thread() { return here; }

void open_tape(const std::shared_ptr<Recording>& tape) {
  std::erase_if(here.tapes, [](const auto& other) { return !other->open; });
  AllThreads& all = everywhere();
  const std::scoped_lock lock(all.mutex);
  if (here.tapes.empty()) here.next = {.run = ++all.last_run, .serial = 0};
  Storage::present_run = last_own_run = here.next.run;
  tape->first = here.next;
  tape->number = here.tapes_opened++;
  here.tapes.push_back(tape);
  all.open_runs.push_back(Storage::present_run);
  all.open_count = all.open_runs.size();
}

void close_tape(Recording& tape) {
  if (!tape.open.exchange(false)) return;
  std::erase_if(here.tapes, [](const auto& other) { return !other->open; });
  if (here.tapes.empty()) Storage::present_run = 0;
  AllThreads& all = everywhere();
  const std::scoped_lock lock(all.mutex);
  all.open_runs.erase(std::ranges::find(all.open_runs, std::uint64_t{tape.first.run}));
  all.open_count = all.open_runs.size();
}

std::vector<std::shared_ptr<Recording>> listening_tapes() {
  auto tapes = here.tapes;
  std::erase_if(tapes, [](const auto& tape) { return !is_listening(*tape); });
  return tapes;
}

OwnTape::OwnTape(bool watch_parameters) : tape_(std::make_shared<Recording>()) {
  tape_->options = {.watch_parameters = watch_parameters};
  open_tape(tape_);
}

WithoutTapes::WithoutTapes() : outer_(std::exchange(here.hidden_below, here.tapes_opened)) {
  here.pause.training.reset();
}

WithoutTapes::~WithoutTapes() { here.hidden_below = outer_; }

bool is_on_a_tape(Identity identity) {
  const ThisThread& own = here;
  return std::ranges::any_of(own.tapes, [&](const auto& tape) {
    return own.is_listening(*tape) && tape->find(identity) != constant;
  });
}

bool is_followed(const Tensor& tensor) {
  return tensor.defined() && is_followed(identity_of(tensor));
}

bool is_open_elsewhere(std::uint64_t run) {
  AllThreads& all = everywhere();
  if (all.open_count == 0) return false;
  const std::scoped_lock lock(all.mutex);
  return std::ranges::find(all.open_runs, run) != all.open_runs.end();
}

bool keeps_values(std::string_view op) {
  constexpr std::array names = {"reshape", "permute", "transpose", "squeeze",    "unsqueeze",
                                "flatten", "slice",   "select",    "contiguous", "to"};
  return std::ranges::find(names, op) != names.end();
}

std::optional<Location> made_by(const Tensor& tensor, std::string_view op) {
  if (Tracing::active != nullptr && !here.tapes.empty())
    return Tracing::active->made_by(tensor, op);
  for (const auto& tape : here.tapes) {
    for (Position at = tape->find(TensorAccess::identity(tensor)); at > constant;) {
      const Entry& entry = tape->entries[at];
      if (entry.op == op) return entry.where;
      at = entry.inputs.size() == 1 && keeps_values(entry.op) ? entry.inputs.front() : constant;
    }
  }
  return std::nullopt;
}

bool depends_beyond(const Tensor& tensor, const std::vector<Tensor>& inputs) {
  for (const auto& tape : listening_tapes()) {
    std::unordered_set<Position> seen;
    for (const Tensor& input : inputs) seen.insert(tape->find(identity_of(input)));
    for (std::vector<Position> open = {tape->find(identity_of(tensor))}; !open.empty();) {
      const Position at = open.back();
      open.pop_back();
      if (at <= constant || !seen.insert(at).second) continue;
      if (tape->entries[at].is_source()) return true;
      open.insert(open.end(), tape->entries[at].inputs.begin(), tape->entries[at].inputs.end());
    }
  }
  return false;
}

bool is_same_tensor(const Tensor& a, const Tensor& b) {
  const Identity first = identity_of(a);
  const Identity second = identity_of(b);
  return TensorAccess::view(a) == TensorAccess::view(b) && first.run == second.run &&
         first.serial == second.serial;
}

Tensor kept(const Tensor& tensor) {
  // A buffer from before the run would be alive with or without the tape.
  const View& view = *TensorAccess::view(tensor);
  const Storage& storage = *view.storage;
  const bool is_whole = view.is_dense && view.numel * element_size(view.dtype) == storage.bytes;
  const bool is_passing =
      !is_whole && storage.run != 0 && storage.run == Storage::present_run && !is_stamped(tensor);
  Tensor copy = storage.borrowed ? copy_of(tensor) : (is_passing ? set_apart(tensor) : tensor);
  TensorAccess::set_identity(copy, identity_of(tensor));
  return copy;
}

void identify(Tensor& tensor, bool from_parameters) {
  const auto is_programs = [](const auto& tape) { return here.is_programs(*tape); };
  TensorAccess::set_identity(tensor, {.run = here.next.run,
                                      .from_parameters = from_parameters,
                                      .from_tape = std::ranges::any_of(here.tapes, is_programs),
                                      .serial = here.next.serial++});
}

void record(const char* op, std::span<const Identity> inputs, const Tensor& output,
            ShortList<Saved> saved, Rule rule, std::size_t later_outputs) {
  Entry* first = nullptr;
  for (const auto& tape : here.tapes) {
    const auto follows = [&](Identity input) { return tape->find(input) != constant; };
    if (!is_listening(*tape) || std::ranges::none_of(inputs, follows)) continue;
    Entry& entry = append(*tape, op, inputs, output);
    entry.later_outputs = later_outputs;
    entry.is_later_output = first != nullptr ? first->is_later_output : !rule;
    if (first == nullptr) {
      first = &entry;
      entry.saved.swap(saved);
      entry.rule.swap(rule);
    } else {
      entry.saved = first->saved;
      entry.rule = first->rule;
    }
  }
}

Tensor record_watch(Recording& tape, const Tensor& input) {
  // A new identity keeps an inner derivative apart from other uses of the same tensor, and the
  // entry that links the two lets gradients flow on into its history.
  const Identity before = identity_of(input);
  Tensor output = Tracing::active != nullptr ? Tracing::active->adopt(input) : input;
  identify(output, before.from_parameters && !tape.is_programs);
  Identity after = TensorAccess::identity(output);
  // With no history of its own, it loses nothing when a later tape takes it for a constant.
  after.from_tape = after.from_tape && is_followed(before);
  TensorAccess::set_identity(output, after);
  record("watch", {&before, 1}, output, {}, pass_through);
  if (tape.find(after) == constant) append(tape, "watch", {}, output);
  tape.has_watched = true;
  tape.entries.back().watched = after;
  return output;
}

void record_loss_scale(const Tensor& loss, double scale) {
  Tracing::give_up("scales a loss");
  for (const auto& tape : listening_tapes()) {
    const Position position = tape->find(identity_of(loss));
    if (position > constant) tape->loss_scales.emplace_back(position, scale);
  }
}

void record_derivative(const Tensor& output) {
  if (Tracing::active != nullptr) Tracing::active->note_derivative(output);
  for (const auto& tape : here.tapes) {
    const Position position = is_listening(*tape) ? tape->find(identity_of(output)) : constant;
    if (position > constant) tape->differentiated.push_back(position);
  }
}

void record_closure(const Tensor& output) {
  for (const auto& tape : here.tapes) {
    const Position position = is_listening(*tape) ? tape->find(identity_of(output)) : constant;
    if (position > constant) tape->entries[position].has_closure = true;
  }
}

Tensor record_read(const Parameter& parameter) {
  const Cell& cell = cell_of(parameter);
  const Journal::Status status = Journal::status_of(parameter);
  Tensor value = Journal::value_of(parameter);
  const auto tell_tapes = [&] {
    for (const auto& tape : here.tapes) {
      if (tape->on_read && tape->open) tape->on_read(parameter, value, status.is_substituted);
    }
  };
  tell_tapes();
  if (Tracing::active != nullptr && status.tracer != Tracing::active->id) {
    value = Tracing::active->read(parameter, value);
    tell_tapes();  // It has another view now.
  }
  bool is_ignored = false;
  for (const auto& tape : here.tapes) {
    if (!is_listening(*tape) || !status.is_trainable || status.is_substituted) continue;
    if (!tape->options.watch_parameters) {
      is_ignored = is_ignored || tape->is_programs;
      continue;
    }
    if (TensorAccess::identity(value).run == 0) identify(value, true);
    if (const auto known = tape->parameters.find(&cell); known != tape->parameters.end()) {
      follow(*tape, TensorAccess::identity(value), known->second);
    } else {
      append(*tape, "parameter", {}, value).parameter = parameter;
      tape->parameters[&cell] = std::ssize(tape->entries) - 1;
    }
  }
  if (TensorAccess::identity(value).run == 0 && !status.is_substituted)
    make_constant(value, {.from_parameters = status.is_trainable && !is_ignored});
  return value;
}

}  // namespace spool::detail

namespace spool {

NoGrad::NoGrad(const NoGradOptions& options) : outer_(detail::here.pause) {
  detail::Pause& pause = detail::here.pause;
  pause.is_on = true;
  pause.below = detail::here.tapes_opened;
  if (!options.training.stated.has_value()) return;
  pause.training = options.training.stated;
  pause.stated_below = pause.below;
}

NoGrad::~NoGrad() { detail::here.pause = outer_; }

}  // namespace spool
