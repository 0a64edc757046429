// An optimiser's state as named tensors.

#include "core/fail.hpp"
#include "core/state_reader.hpp"
#include "optim/schedule_log.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/creation.hpp"
#include "spool/optim/optimizer.hpp"

namespace spool::optim {

using namespace detail;

namespace {

constexpr std::int64_t format_version = 1;

std::string rate_key(std::size_t group) { return fmt::format("param_groups.{}.lr", group); }

}  // namespace

ScheduleLog& Optimizer::schedules() {
  if (!schedules_) schedules_ = std::make_unique<ScheduleLog>();
  return *schedules_;
}

StateDict Optimizer::state_dict() const {
  StateDict state = {{"format", full({}, format_version)}};
  for (std::size_t group = 0; group < groups_.size(); ++group)
    state[rate_key(group)] = full({}, groups_[group].lr, {.dtype = DType::float64});
  (schedules_ ? *schedules_ : ScheduleLog()).write(state);
  for (const Trainee& trainee : trainees_) {
    state[fmt::format("state.{}.step", trainee.name)] = full({}, trainee.steps);
    state.merge(add_prefix(trainee.state, fmt::format("state.{}.", trainee.name)));
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  StateReader reader(state, "optimiser", format_version);
  Rates rates(groups_.size());
  for (std::size_t group = 0; group < rates.size(); ++group) {
    rates[group] = reader.real(rate_key(group));
    require_option("lr", rates[group]);
  }
  const auto schedule_records = ScheduleLog::read(reader, rates.size());
  std::vector<std::pair<std::int64_t, StateDict>> loaded;
  for (const Trainee& trainee : trainees_) {
    const std::string owner = "state." + trainee.name;
    const std::int64_t steps = reader.count(owner + ".step");
    StateDict own = strip_prefix(reader.rest, owner + ".");
    std::erase_if(own,
                  [](const auto& entry) { return entry.first.find('.') != std::string::npos; });
    for (const auto& [key, tensor] : own) reader.rest.erase(fmt::format("{}.{}", owner, key));
    if (steps > 0 || !own.empty())
      check_state(owner, trainee.parameter.shape(), own, trainee.group);
    loaded.emplace_back(steps, std::move(own));
  }
  reader.finish();

  schedules().load_optimizer(*this, schedule_records, rates);
  for (std::size_t i = 0; i < trainees_.size(); ++i) {
    Trainee& trainee = trainees_[i];
    std::tie(trainee.steps, trainee.state) = std::move(loaded[i]);
    // A 16-bit parameter's state may be wider on purpose.
    const DType dtype = trainee.parameter.dtype();
    trainee.stepped_as = element_size(dtype) == 2 ? std::optional(dtype) : std::nullopt;
  }
}

}  // namespace spool::optim
