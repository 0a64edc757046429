// A module's mode. It is known or refused, and never guessed.

#include "nn/mode.hpp"

#include <algorithm>

#include "autograd/journal.hpp"
#include "autograd/mode.hpp"
#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/tracing.hpp"

namespace spool {

using namespace detail;

namespace {

/// The last answer to a question about a whole tree, which each of its layers would ask again.
struct Memo {
  const nn::Module* module = nullptr;
  bool answer = false;
};

struct Calls {
  const LayerCall* innermost = nullptr;
  Memo thawed;  ///< These last until the outermost call ends.
  Memo optimized;
};
constinit thread_local Calls calls;

template <class Ask>
bool remembered(Memo& memo, const nn::Module& module, const Ask& ask) {
  if (calls.innermost == nullptr) return ask();
  if (memo.module != &module) memo = {&module, ask()};
  return memo.answer;
}

const char* doubt_of(TapesSay said) {
  switch (said) {
    case TapesSay::paused: return "it is called under NoGrad";
    case TapesSay::watching_input: return "the tape has watched a tensor";
    case TapesSay::ignoring_parameters: return "the tape does not watch parameters";
    default: return "no optimiser holds a trainable parameter of its model";
  }
}

}  // namespace

void ModeRule::enter(LayerCall& call) {
  call.outer_ = std::exchange(calls.innermost, &call);
  calling_module_trains = [] { return decide(calls.innermost->module_, true); };
}

void ModeRule::leave(const LayerCall& call) {
  calls.innermost = call.outer_;
  if (call.outer_ != nullptr) return;
  calls = {};
  calling_module_trains = nullptr;
}

/// Whether a parameter of the tree, other than a buffer, passes the test.
bool ModeRule::has(const nn::Module& module, Test test) {
  const auto passes = [&](const auto& own) {
    return !cell_of(own.second).is_buffer && test(cell_of(own.second));
  };
  const std::scoped_lock lock(module.lock_);
  return std::ranges::any_of(module.own_, passes) ||
         std::ranges::any_of(module.children_,
                             [&](const auto& child) { return has(*child.second, test); });
}

/// The module or its nearest ancestor that has any parameters; or null.
const nn::Module* ModeRule::holder_of(const nn::Module& module) {
  const nn::Module* holder = &module;
  while (holder != nullptr && !has(*holder, [](const Cell&) { return true; }))
    holder = holder->parent_;
  return holder;
}

/// The outermost module being called that `module` is a part of. One that a `forward` only refers
/// to, such as a teacher, is a model of its own if it has parameters.
const nn::Module* ModeRule::model_of(const nn::Module& module) {
  const nn::Module* model = &module;
  for (const LayerCall* call = calls.innermost; call != nullptr; call = call->outer_) {
    const nn::Module* ancestor = model;
    while (ancestor != nullptr && ancestor != &call->module_) ancestor = ancestor->parent_;
    if (ancestor != nullptr || holder_of(*model) == nullptr) model = &call->module_;
  }
  return holder_of(*model);
}

bool ModeRule::is_thawed(const nn::Module& module) {
  const nn::Module* const holder = holder_of(module);
  return holder != nullptr && holder->frozen_ && remembered(calls.thawed, *holder, [&] {
           return has(*holder, [](const Cell& cell) { return cell.thawed.load(); });
         });
}

bool ModeRule::is_optimized(const nn::Module& module) {
  const nn::Module* const model = model_of(module);
  if (model == nullptr) return Cell::optimized_count > 0;
  return remembered(calls.optimized, *model, [&] {
    return has(*model, [](const Cell& cell) { return !cell.frozen && cell.optimizers != 0; });
  });
}

bool ModeRule::decide(const nn::Module& module, bool may_thaw) {
  if (const Mode pinned = module.mode_; pinned != Mode::automatic) return pinned == Mode::train;
  // A lone layer that a `forward` makes or refers to, such as a dropout, follows its caller.
  const LayerCall* const own = calls.innermost;
  if (own != nullptr && &own->module_ == &module && own->outer_ != nullptr &&
      &own->outer_->module_ != &module && module.parent_ == nullptr && !module.frozen_ &&
      holder_of(module) == nullptr)
    return decide(own->outer_->module_, may_thaw);
  if (module.frozen_ && !(may_thaw && is_thawed(module))) return false;
  const TapesSay said = ask_tapes();
  if (said == TapesSay::evaluation) return false;
  if (said == TapesSay::training || (said == TapesSay::recording && is_optimized(module)))
    return true;

  const Call call(module.path_, typeid(module), Location::unknown());
  fail<TapeError>(
      fmt::format("it is not clear whether this layer should train or evaluate, as {}",
                  doubt_of(said)),
      {.fix = fmt::format("say which, with {}({{.training = false}}) or true; or pin the model "
                          "with set_mode(Mode::eval) or Mode::train",
                          said == TapesSay::paused ? "NoGrad" : "Tape")});
}

bool nn::Module::training(Location where) const {
  const Call call({.where = where.known() ? where : Call::innermost().where});
  return Journal::training([this] { return ModeRule::decide(*this, true); });
}

bool nn::Module::updates_buffers(Location where) const {
  const Call call({.where = where.known() ? where : Call::innermost().where});
  return Journal::training([this] { return ModeRule::decide(*this, false); });
}

void nn::Module::set_mode(Mode mode) {
  const std::scoped_lock lock(lock_);
  mode_ = mode;
  for (const auto& [name, module] : children_) module->set_mode(mode);
}

void nn::Module::set_frozen(bool frozen) {
  Tracing::give_up("freezes or unfreezes a module");
  const std::scoped_lock lock(lock_);
  frozen_ = frozen;
  for (const auto& [name, parameter] : own_) {
    cell_of(parameter).frozen = frozen;
    cell_of(parameter).thawed = false;
  }
  for (const auto& [name, module] : children_) module->set_frozen(frozen);
}

void nn::Module::freeze() { set_frozen(true); }
void nn::Module::unfreeze() { set_frozen(false); }

void nn::Module::inherit_mode(const Module& parent) {
  if (mode_ == Mode::automatic) mode_ = parent.mode_.load();
  if (parent.frozen_) frozen_ = true;
  for (const auto& [name, module] : children_) module->inherit_mode(parent);
}

}  // namespace spool
