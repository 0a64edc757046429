// What every optimiser shares: its parameters and groups, and a step that is all or nothing.

#include "spool/optim/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "autograd/autocast.hpp"
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "optim/schedule_log.hpp"
#include "optim/trainee.hpp"
#include "spool/tape.hpp"

namespace spool {

void detail::require_option(const char* name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  fail<ValueError>(fmt::format("{} is {}, but must be {}", name, value,
                               std::isinf(limit)
                                   ? "finite, and 0 or more"
                                   : fmt::format("0 or more, and less than {}", limit)));
}

void detail::require_eps(double eps) {
  require_option("eps", eps);
  if (static_cast<float>(eps) == 0)
    fail<ValueError>("eps must be above 0, or a zero gradient would give NaN");
}

namespace optim {

using namespace detail;

namespace {

void require_owners(const Gradients& gradients) {
  for (const Parameter& parameter : gradients.parameters()) {
    const Cell& cell = cell_of(parameter);
    if (cell.optimizers > 0 || !parameter.trainable()) continue;
    fail<ValueError>(fmt::format("{}, made at {}, has a gradient but no optimiser", cell.name,
                                 describe(cell.made)),
                     {{{cell.name, cell.value}},
                      "declare its layer with child(), or give it to an optimiser; to leave it "
                      "untrained, freeze() its module"});
  }
}

bool are_finite(const std::vector<Update>& updates, const std::vector<const Trainee*>& trainees,
                bool may_skip) {
  for (std::size_t begin = 0; begin < updates.size();) {
    // One check, and so one wait, for each run of parameters on one device.
    const Device device = updates[begin].value.device();
    std::vector<Tensor> run;
    for (std::size_t i = begin; i < updates.size() && updates[i].value.device() == device; ++i)
      run.push_back(updates[i].gradient);
    if (const std::optional<std::size_t> bad = backend_for(device).find_not_finite(run)) {
      if (may_skip) return false;
      fail<ValueError>(fmt::format("the gradient of {} is not finite, so nothing was updated",
                                   trainees[begin + *bad]->name),
                       {{{"gradient", run[*bad]}},
                        "look for NaN in the data, a division by 0, sqrt or log at 0, or too high "
                        "a learning rate"});
    }
    begin += run.size();
  }
  return true;
}

/// Brings saved state to wherever the parameter is now. Until that changes its dtype, the state
/// keeps the dtypes that `update` gave it.
StateDict following(const Trainee& trainee, const Tensor& value) {
  StateDict state = trainee.state;
  for (auto& [key, tensor] : state) {
    if (tensor.device() != value.device()) tensor = tensor.to(value.device());
    if (trainee.stepped_as != value.dtype() && is_floating_point(tensor.dtype()))
      tensor = tensor.to(value.dtype());
  }
  return state;
}

/// Checks what an `update` left behind, and makes it fit to keep.
void settle(Update& update, const Trainee& trainee) {
  require_like(trainee.parameter, "the updated value", update.value);
  update.value = conformed(update.value, cell_of(trainee.parameter).value);
  for (auto& [key, tensor] : update.state) {
    if (!tensor.defined() || key.empty() || key == "step" || key.find('.') != std::string::npos) {
      fail<ValueError>(fmt::format(
          "the state {} must be defined, and its name must have no dot and not be step", key));
    }
    tensor = is_borrowed(tensor) ? copy_of(tensor) : tensor.detach();
  }
}

}  // namespace

Parameters::Parameters(std::initializer_list<std::reference_wrapper<const nn::Module>> modules) {
  for (const nn::Module& module : modules) {
    const nn::NamedParameters own = module.named_parameters();
    named_.insert(named_.end(), own.begin(), own.end());
  }
}

Parameters::Parameters(const std::vector<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) named_.emplace_back(parameter.name(), parameter);
}

Optimizer::Optimizer(const Parameters& parameters, const GroupOptions& options, Location where) {
  const Call call("Optimizer", where);
  add_group(parameters, options);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) & noexcept = default;
Optimizer::~Optimizer() = default;

std::size_t Optimizer::add_group(const Parameters& parameters, const GroupOptions& options,
                                 Location where) {
  const Call call("add_group", where);
  const Group first = groups_.empty() ? Group() : groups_.front();
  const Group added = {options.lr.value_or(first.lr),
                       options.allow_unused.value_or(first.allow_unused)};
  require_option("lr", added.lr);
  if (parameters.named_.empty()) {
    fail<ValueError>("there are no parameters to train",
                     {.fix = "declare layers with child() and tensors with parameter()"});
  }
  for (const auto& [name, parameter] : parameters.named_) {
    if (!parameter.defined()) fail<ValueError>("a parameter is undefined");
    if (cell_of(parameter).is_buffer)
      fail<ValueError>(fmt::format("{} is a buffer, which cannot be trained", name));
  }

  std::unordered_map<const Cell*, std::size_t> known;
  std::set<std::string> names;
  for (std::size_t i = 0; i < trainees_.size(); ++i) {
    known[&cell_of(trainees_[i].parameter)] = i;
    names.insert(trainees_[i].name);
  }
  const std::size_t group = groups_.size();
  groups_.push_back(added);
  for (const auto& [name, parameter] : parameters.named_) {
    const auto [place, is_new] = known.try_emplace(&cell_of(parameter), trainees_.size());
    if (is_new) {
      // Parameters of separate modules may share a name, but saved state needs one each.
      std::string unique = name;
      for (int copy = 2; !names.insert(unique).second; ++copy)
        unique = fmt::format("{}#{}", name, copy);
      trainees_.emplace_back(unique, parameter, group);
    }
    trainees_[place->second].group = group;
  }
  return group;
}

void Optimizer::require_group(std::size_t group) const {
  if (group >= groups_.size())
    fail<ValueError>(
        fmt::format("there is no group {}: the optimiser has {}", group, groups_.size()));
}

double Optimizer::lr(std::size_t group, Location where) const {
  const Call call("lr", where);
  require_group(group);
  return groups_[group].lr;
}

void Optimizer::set_lr(double lr, std::size_t group, Location where) {
  const Call call("set_lr", where);
  require_group(group);
  require_option("lr", lr);
  groups_[group].lr = lr;
}

std::vector<std::size_t> Optimizer::choose_trainees(const Gradients& gradients) const {
  std::vector<std::size_t> chosen;
  std::vector<std::string> lacking;
  for (std::size_t i = 0; i < trainees_.size(); ++i) {
    const Trainee& trainee = trainees_[i];
    if (!trainee.parameter.trainable()) continue;
    if (gradients.contains(trainee.parameter)) {
      chosen.push_back(i);
    } else if (!groups_[trainee.group].allow_unused) {
      lacking.push_back(trainee.name);
    }
  }
  if (!lacking.empty()) {
    fail<ValueError>(fmt::format("there is no gradient for {}", describe_some(lacking)),
                     {.fix = "look for a detach, a NoGrad or an unused layer; if it is meant, "
                             "freeze() it or pass {.allow_unused = true}"});
  }
  return chosen;
}

void Optimizer::step(const Gradients& gradients, Location where) {
  const Call call("step", where);

  try_step(gradients, false);
}

bool Optimizer::try_step(const Gradients& gradients, bool may_skip) {
  gradients.require_unscaled("call step of the scaler that scaled the loss, which unscales them");
  const NoGrad unrecorded;
  const AutocastScope uncast;
  schedules().begin_training(*this);
  require_owners(gradients);
  const std::vector<std::size_t> chosen = choose_trainees(gradients);

  std::vector<Update> updates;
  std::vector<const Trainee*> trainees;
  for (const std::size_t i : chosen) {
    const Trainee& trainee = trainees_[i];
    const Tensor& value = cell_of(trainee.parameter).value;
    const Tensor gradient = gradients[trainee.parameter].detach();
    require_like(trainee.parameter, "the gradient", gradient);
    updates.push_back({value, gradient, following(trainee, value), groups_[trainee.group].lr,
                       trainee.steps + 1, trainee.group});
    trainees.push_back(&trainee);
  }
  if (!are_finite(updates, trainees, may_skip)) return false;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    update(updates[i]);
    settle(updates[i], *trainees[i]);
  }

  finish(updates);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    Trainee& trainee = trainees_[chosen[i]];
    trainee.stepped_as = updates[i].value.dtype();
    cell_of(trainee.parameter).value = std::move(updates[i].value);
    trainee.state = std::move(updates[i].state);
    ++trainee.steps;
  }
  return true;
}

}  // namespace optim
}  // namespace spool
