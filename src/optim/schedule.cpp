#include "spool/optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fail.hpp"
#include "core/state_reader.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/creation.hpp"

namespace spool::optim {

using namespace detail;

namespace {

using Rate = LRScheduler::Rate;
using Steps = std::int64_t;

constexpr std::int64_t format_version = 1;
constinit std::atomic<std::uint64_t> schedules_made = 0;

std::string key_of(std::size_t group, const char* name) {
  return fmt::format("param_groups.{}.{}", group, name);
}

void require_steps(const char* name, Steps steps) {
  if (steps < 1) fail<ValueError>(fmt::format("{} is {}, but must be at least 1", name, steps));
}

double share_of(Steps steps, Steps total) {
  return static_cast<double>(steps) / static_cast<double>(total);
}

Rate stepped(Steps step_size, double gamma, Location where) {
  const Call call("StepLR", where);
  require_steps("step_size", step_size);
  require_option("gamma", gamma);
  return [=](double initial, Steps steps) {
    const Steps drops = steps / step_size;
    return initial * std::pow(gamma, drops);
  };
}

Rate stepped(const std::vector<Steps>& milestones, double gamma, Location where) {
  const Call call("MultiStepLR", where);
  for (const Steps milestone : milestones) require_steps("a milestone", milestone);
  require_option("gamma", gamma);
  return [=](double initial, Steps steps) {
    return initial *
           std::pow(gamma, std::ranges::count_if(milestones, [&](Steps m) { return m <= steps; }));
  };
}

Rate linear(const LinearLROptions& o, Location where) {
  const Call call("LinearLR", where);
  require_option("start_factor", o.start_factor);
  require_option("end_factor", o.end_factor);
  require_steps("total_iters", o.total_iters);
  return [o](double initial, Steps steps) {
    return initial *
           std::lerp(o.start_factor, o.end_factor, std::min(share_of(steps, o.total_iters), 1.0));
  };
}

Rate cosine(Steps t_max, double eta_min, Location where) {
  const Call call("CosineAnnealingLR", where);
  require_steps("t_max", t_max);
  require_option("eta_min", eta_min);
  return [=](double initial, Steps steps) {
    return std::lerp(eta_min, initial,
                     (1 + std::cos(std::numbers::pi * share_of(steps, t_max))) / 2);
  };
}

Rate scaled_by(const std::function<double(Steps)>& factor) {
  if (!factor) return nullptr;
  return [factor](double initial, Steps steps) { return initial * factor(steps); };
}

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, Rate rate, Location where)
    : LRScheduler(optimizer, std::move(rate), {}, where) {}

LRScheduler::LRScheduler(Optimizer& optimizer, Rate rate, std::vector<Group> groups, Location where)
    : optimizer_(&optimizer),
      rate_(std::move(rate)),
      groups_(std::move(groups)),
      serial_(schedules_made++) {
  const Call call("LRScheduler", where);
  if (!rate_) fail<ValueError>("rate is an empty function");
  move_to(0);
}

void LRScheduler::step(Location where) {
  const Call call("LRScheduler", where);
  move_to(steps_ + 1);
}

std::vector<LRScheduler::Group> LRScheduler::every_group() const {
  std::vector<Group> groups = groups_;
  while (groups.size() < optimizer_->group_count()) {
    const double rate = optimizer_->lr(groups.size());
    groups.push_back({rate, rate});
  }
  return groups;
}

void LRScheduler::move_to(Steps steps) {
  std::vector<Group> groups = every_group();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    Group& group = groups[i];
    const double present = optimizer_->lr(i);
    if (steps > 0 && present > 0 && group.last > 0) group.initial *= present / group.last;
    // It began while a warm-up held the rate at 0.
    if (steps > 0 && group.initial == 0 && present > 0 && rate_(1, steps_) > 0)
      group.initial = present / rate_(1, steps_);
    group.last = rate_(group.initial, steps);
    require_option("the new rate", group.last);
  }
  for (std::size_t i = 0; i < groups.size(); ++i) optimizer_->set_lr(groups[i].last, i);
  groups_ = std::move(groups);
  steps_ = steps;
}

StateDict LRScheduler::state_dict() const {
  StateDict state = {{"format", full({}, format_version)}, {"steps", full({}, steps_)}};
  const std::vector<Group> groups = every_group();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    state[key_of(i, "initial_lr")] = full({}, groups[i].initial, {DType::float64});
    state[key_of(i, "last_lr")] = full({}, groups[i].last, {DType::float64});
    state[key_of(i, "lr")] = full({}, optimizer_->lr(i), {DType::float64});
  }
  return state;
}

void LRScheduler::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  StateReader reader(state, "schedule", format_version);
  const Steps steps = reader.count("steps");
  const auto read_rate = [&](std::size_t group, const char* name) {
    const double rate = reader.real(key_of(group, name));
    require_option(name, rate);
    return rate;
  };
  std::vector<Group> groups;
  std::vector<double> rates;
  for (std::size_t i = 0; i < optimizer_->group_count(); ++i) {
    groups.push_back({read_rate(i, "initial_lr"), read_rate(i, "last_lr")});
    rates.push_back(read_rate(i, "lr"));
  }
  reader.finish();
  for (std::size_t i = 0; i < rates.size(); ++i) optimizer_->set_lr(rates[i], i);
  groups_ = std::move(groups);
  steps_ = steps;
}

StepLR::StepLR(Optimizer& optimizer, Steps step_size, const StepLROptions& options, Location where)
    : LRScheduler(optimizer, stepped(step_size, options.gamma, where), where) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, const std::vector<Steps>& milestones,
                         const StepLROptions& options, Location where)
    : LRScheduler(optimizer, stepped(milestones, options.gamma, where), where) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options, Location where)
    : LRScheduler(optimizer, linear(options, where), where) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, Steps t_max,
                                     const CosineAnnealingLROptions& options, Location where)
    : LRScheduler(optimizer, cosine(t_max, options.eta_min, where), where) {}

LambdaLR::LambdaLR(Optimizer& optimizer, const std::function<double(Steps)>& factor, Location where)
    : LRScheduler(optimizer, scaled_by(factor), where) {}

SequentialLR::SequentialLR(Optimizer& optimizer, const Schedules& schedules,
                           const std::vector<Steps>& milestones, Location where)
    : LRScheduler(optimizer, joined(optimizer, schedules, milestones, where),
                  first_rates(schedules), where) {}

Rate SequentialLR::joined(const Optimizer& optimizer, const Schedules& schedules,
                          const std::vector<Steps>& milestones, Location where) {
  const Call call("SequentialLR", where);
  if (schedules.size() != milestones.size() + 1) {
    fail<ValueError>(fmt::format("there are {} schedules and {} milestones", schedules.size(),
                                 milestones.size()),
                     {.fix = "give one milestone between each schedule and the next"});
  }
  if (!std::ranges::is_sorted(milestones) || (!milestones.empty() && milestones.front() < 0))
    fail<ValueError>("the milestones must ascend from 0 or more");
  std::vector<Rate> rates;
  for (const auto [schedule] : schedules) {
    if (schedule->optimizer_ != &optimizer) fail<ValueError>("a schedule is of another optimiser");
    rates.push_back(schedule->rate_);
  }
  return [=](double initial, Steps steps) {
    const auto part = std::ranges::upper_bound(milestones, steps) - milestones.begin();
    return rates[part](initial, part == 0 ? steps : steps - milestones[part - 1]);
  };
}

std::vector<LRScheduler::Group> SequentialLR::first_rates(const Schedules& schedules) {
  // Only the oldest saw the rates before any schedule had set them.
  const auto oldest =
      std::ranges::min_element(schedules, {}, [](Part part) { return part.schedule->serial_; });
  return oldest != schedules.end() ? oldest->schedule->groups_ : std::vector<Group>();
}

}  // namespace spool::optim
