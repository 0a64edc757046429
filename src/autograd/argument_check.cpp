#include "autograd/argument_check.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

const View* view_in(const Tensor& t) { return &*TensorAccess::view(t); }

[[noreturn]] void refuse(const Parameter& parameter) {
  fail<TapeError>(
      fmt::format("the function reads the parameter {} instead of its argument, whose derivative "
                  "would be lost",
                  parameter.name()),
      {.fix = "inside it, put the argument in the module with nn::Substitute; or take the "
              "parameters' gradients from a Tape"});
}

}  // namespace

ArgumentCheck::ArgumentCheck(const Tensors& inputs) : arguments_(inputs.size()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !is_floating_point(inputs[i].dtype())) continue;
    arguments_[i].identity = identity_of(inputs[i]);
    by_view_.emplace(view_in(inputs[i]), i);
  }
}

void ArgumentCheck::note_read(const Parameter& parameter, const Tensor& value,
                              bool is_substituted) {
  if (!first_read_.defined()) first_read_ = parameter;
  const auto [begin, end] =
      by_view_.equal_range(view_in(is_substituted ? cell_of(parameter).read() : value));
  for (auto found = begin; found != end; ++found) {
    Argument& argument = arguments_[found->second];
    argument.is_substituted = argument.is_substituted || is_substituted;
    if (is_substituted) continue;
    argument.read = parameter;
    argument.is_read_by_module = argument.is_read_by_module || Call::innermost().module != caller_;
  }
}

void ArgumentCheck::finish(const Pullback& pullback) const {
  if (!first_read_.defined()) return;
  const Recording& tape = pullback.tape();
  const Identity output = identity_of(pullback.outputs().front());
  // A derivative may well be constant, though the function that it is of uses its argument.
  if (tape.find(output) == constant && tape.differentiated.empty()) {
    const auto is_source = [](const Entry& entry) { return entry.is_source(); };
    if (output.from_parameters || std::ranges::all_of(tape.entries, is_source)) refuse(first_read_);
  }

  const auto is_read = [](const Argument& argument) { return argument.read.defined(); };
  if (std::ranges::none_of(arguments_, is_read)) return;
  std::vector<bool> is_used(tape.entries.size());
  std::vector<bool> enters_module(tape.entries.size());
  for (const Entry& entry : tape.entries) {
    const bool is_in_module = entry.module && (caller_ == nullptr || entry.module != *caller_);
    for (const Position input : entry.inputs) {
      if (input <= constant) continue;
      is_used[input] = true;
      enters_module[input] = enters_module[input] || is_in_module;
    }
  }
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const Argument& argument = arguments_[i];
    if (!is_read(argument)) continue;
    const Position at = tape.find(identity_of(pullback.inputs()[i]));
    // It may also be used for no more than a penalty, beside the module's own loss.
    const bool is_bypassed = argument.identity.from_parameters && argument.is_read_by_module &&
                             !argument.is_substituted && !enters_module[at];
    if (is_bypassed || (!is_used[at] && at != tape.find(output))) refuse(argument.read);
  }
}

}  // namespace spool::detail
