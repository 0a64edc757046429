// An optimiser's state as named tensors.

#include <algorithm>

#include "core/fail.hpp"
#include "core/state_reader.hpp"
#include "optim/schedule_log.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/creation.hpp"
#include "spool/optim/optimizer.hpp"

namespace spool::optim {

using namespace detail;

namespace {

constexpr std::int64_t optimizer_format = 2;
// Format 2 has these where they are needed.
constexpr const char* round_key = "scaler_round";
constexpr const char* precise_prefix = "precise.";
constexpr const char* dtype_prefix = "stepped_as.";  ///< A number in that dtype.

/// What is loaded for one parameter.
struct Loaded {
  std::int64_t steps = 0;
  StateDict state;
  Tensor precise;
  std::optional<DType> stepped_as;
};

/// Whether `update` chose other dtypes than that of its value, which they must then keep.
bool has_own_dtypes(const Trainee& trainee) {
  return std::ranges::any_of(trainee.state, [&](const auto& entry) {
    return is_floating_point(entry.second.dtype()) && entry.second.dtype() != trainee.stepped_as;
  });
}

Tensor take_floats(StateReader& reader, const std::string& key, const Shape& shape) {
  const auto node = reader.rest.extract(key);
  if (node.empty()) return {};
  if (node.mapped().shape() != shape || !is_floating_point(node.mapped().dtype()))
    fail<ShapeError>(fmt::format("{} must be floating-point, and {}", key, shape));
  return node.mapped();
}

std::string rate_key(std::size_t group) { return fmt::format("param_groups.{}.lr", group); }

}  // namespace

ScheduleLog& Optimizer::schedules() {
  if (!schedules_) schedules_ = std::make_unique<ScheduleLog>();
  return *schedules_;
}

StateDict Optimizer::state_dict() const {
  const std::scoped_lock lock(lock_);
  StateDict state = {{"format", full({}, optimizer_format)}};
  for (std::size_t group = 0; group < groups_.size(); ++group)
    state[rate_key(group)] = full({}, groups_[group].lr, {.dtype = DType::float64});
  (schedules_ ? *schedules_ : ScheduleLog()).write(state);
  for (const Trainee& trainee : trainees_) {
    state[fmt::format("state.{}.step", trainee.name)] = full({}, trainee.steps);
    state.merge(add_prefix(trainee.state, fmt::format("state.{}.", trainee.name)));
    if (trainee.precise.defined()) state[precise_prefix + trainee.name] = trainee.precise;
    if (trainee.stepped_as && has_own_dtypes(trainee))
      state[dtype_prefix + trainee.name] = zeros({}, {trainee.stepped_as});
  }
  if (scaler_round_ != 0) state[round_key] = full({}, scaler_round_);
  return state;
}

void Optimizer::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  const std::scoped_lock lock(lock_);
  StateReader reader(state, "optimiser", optimizer_format);
  Rates rates(groups_.size());
  for (std::size_t group = 0; group < rates.size(); ++group) {
    rates[group] = reader.real(rate_key(group));
    require_option("lr", rates[group]);
  }
  const auto schedule_records = ScheduleLog::read(reader, rates.size());
  std::vector<Loaded> loaded;
  for (const Trainee& trainee : trainees_) {
    const std::string owner = "state." + trainee.name;
    const std::int64_t steps = reader.count(owner + ".step");
    StateDict own = strip_prefix(reader.rest, owner + ".");
    std::erase_if(own,
                  [](const auto& entry) { return entry.first.find('.') != std::string::npos; });
    for (const auto& [key, tensor] : own) reader.rest.erase(fmt::format("{}.{}", owner, key));
    if (steps > 0 || !own.empty())
      check_state(owner, trainee.parameter.shape(), own, trainee.group);
    if (reader.format == 1 && !own.empty()) migrate_state(own, steps, trainee.group);
    const Tensor number = take_floats(reader, dtype_prefix + trainee.name, {});
    loaded.push_back({steps, std::move(own),
                      take_floats(reader, precise_prefix + trainee.name, trainee.parameter.shape()),
                      number.defined() ? std::optional(number.dtype()) : std::nullopt});
  }
  const std::int64_t round = reader.rest.contains(round_key) ? reader.count(round_key) : 0;
  reader.finish();

  schedules().load_optimizer(*this, schedule_records, rates);
  for (std::size_t i = 0; i < trainees_.size(); ++i) {
    Trainee& trainee = trainees_[i];
    trainee.steps = loaded[i].steps;
    trainee.state = std::move(loaded[i].state);
    trainee.stepped_as = loaded[i].stepped_as;
    trainee.precise = std::move(loaded[i].precise);
    trainee.rounded = Tensor();
  }
  scaler_round_ = round;
}

}  // namespace spool::optim
