// An optimiser's state as named tensors.

#include <map>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/creation.hpp"
#include "spool/optim/optimizer.hpp"

namespace spool::optim {

using namespace detail;

namespace {

constexpr std::int64_t format_version = 1;
constexpr const char* version_key = "format";

std::string rate_key(std::size_t group) { return fmt::format("param_groups.{}.lr", group); }

/// Removes a single number from `state`.
Tensor take_number(StateDict& state, const std::string& key, const std::string& shown_as) {
  const auto node = state.extract(key);
  if (node.empty() || node.mapped().numel() != 1) {
    fail<ValueError>(fmt::format("the state lacks the number {}", shown_as),
                     {.fix = "load what the same optimiser's state_dict() gave"});
  }
  return node.mapped();
}

}  // namespace

StateDict Optimizer::state_dict() const {
  StateDict state = {{version_key, full({}, format_version)}};
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    state[rate_key(group)] = full({}, groups_[group].lr, {.dtype = DType::float64});
  }
  for (const Trainee& trainee : trainees_) {
    state[fmt::format("state.{}.step", trainee.name)] = full({}, trainee.steps);
    for (const auto& [key, tensor] : trainee.state)
      state[fmt::format("state.{}.{}", trainee.name, key)] = tensor;
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  StateDict rest;
  for (const auto& [key, tensor] : state) {
    if (!tensor.defined()) fail<ValueError>(fmt::format("{} is undefined", key));
    rest[key] = is_borrowed(tensor) ? copy_of(tensor) : tensor.detach();
  }
  if (const auto version = take_number(rest, version_key, version_key).item<std::int64_t>();
      version != format_version) {
    fail<ValueError>(
        fmt::format("the state has format {}, but this Spool reads {}", version, format_version));
  }
  std::vector<Group> groups = groups_;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    groups[group].lr = take_number(rest, rate_key(group), rate_key(group)).item<double>();
    require_option("lr", groups[group].lr);
  }

  std::map<std::string, StateDict> by_owner;
  for (const auto& [key, tensor] : rest) {
    const std::size_t dot = key.rfind('.');
    by_owner[key.substr(0, dot)][key.substr(dot + 1)] = tensor;
  }
  std::vector<std::pair<std::int64_t, StateDict>> loaded;
  for (const Trainee& trainee : trainees_) {
    const std::string owner = "state." + trainee.name;
    StateDict own = std::move(by_owner[owner]);
    by_owner.erase(owner);
    const auto steps = take_number(own, "step", owner + ".step").item<std::int64_t>();
    if (steps < 0) fail<ValueError>(fmt::format("{}.step is negative", owner));
    if (steps > 0 || !own.empty()) check_state(owner, trainee.parameter.shape(), own);
    loaded.emplace_back(steps, std::move(own));
  }
  if (!by_owner.empty())
    fail<ValueError>(
        fmt::format("the optimiser has nothing for the state's {}", by_owner.begin()->first));

  groups_ = std::move(groups);
  for (std::size_t i = 0; i < trainees_.size(); ++i)
    std::tie(trainees_[i].steps, trainees_[i].state) = std::move(loaded[i]);
}

}  // namespace spool::optim
