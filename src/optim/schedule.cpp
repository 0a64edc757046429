#include "spool/optim/schedule.hpp"

#include <cmath>
#include <numbers>

#include "core/fail.hpp"
#include "optim/trainee.hpp"

namespace spool::optim {

using namespace detail;

namespace {

LRScheduler::Rate cosine(std::int64_t t_max, double eta_min, Location where) {
  const Call call("CosineAnnealingLR", where);
  if (t_max < 1) fail<ValueError>(fmt::format("t_max is {}, but must be at least 1", t_max));
  require_option("eta_min", eta_min);
  return [=](double initial, std::int64_t steps) {
    const double angle = std::numbers::pi * static_cast<double>(steps) / static_cast<double>(t_max);
    return std::lerp(eta_min, initial, (1 + std::cos(angle)) / 2);
  };
}

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, Rate rate, Location where)
    : optimizer_(&optimizer), rate_(std::move(rate)) {
  move_to(0, where);
}

void LRScheduler::step(Location where) { move_to(steps_ + 1, where); }

void LRScheduler::move_to(std::int64_t steps, Location where) {
  const Call call("LRScheduler", where);
  if (!rate_) fail<ValueError>("rate is an empty function");
  while (initial_.size() < optimizer_->group_count())
    initial_.push_back(optimizer_->lr(initial_.size()));
  std::vector<double> rates;
  for (const double initial : initial_) {
    rates.push_back(rate_(initial, steps));
    require_option("the new rate", rates.back());
  }
  for (std::size_t group = 0; group < rates.size(); ++group)
    optimizer_->set_lr(rates[group], group);
  steps_ = steps;
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                                     const CosineAnnealingOptions& options, Location where)
    : LRScheduler(optimizer, cosine(t_max, options.eta_min, where), where) {}

}  // namespace spool::optim
