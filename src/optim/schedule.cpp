#include "spool/optim/schedule.hpp"

#include <cmath>
#include <numbers>

#include "core/fail.hpp"
#include "optim/trainee.hpp"

namespace spool::optim {

using namespace detail;

LRScheduler::LRScheduler(Optimizer& optimizer) : optimizer_(&optimizer) { note_new_groups(); }

void LRScheduler::note_new_groups() {
  while (initial_.size() < optimizer_->group_count())
    initial_.push_back(optimizer_->lr(initial_.size()));
}

void LRScheduler::step(Location where) {
  const Call call("LRScheduler::step", where);
  note_new_groups();
  std::vector<double> rates;
  for (const double initial : initial_) {
    rates.push_back(rate(initial, steps_ + 1));
    require_option("the new rate", rates.back());
  }
  for (std::size_t group = 0; group < rates.size(); ++group)
    optimizer_->set_lr(rates[group], group);
  ++steps_;
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                                     const CosineAnnealingOptions& options, Location where)
    : LRScheduler(optimizer), t_max_(t_max), eta_min_(options.eta_min) {
  const Call call("CosineAnnealingLR", where);
  if (t_max < 1) fail<ValueError>(fmt::format("t_max is {}, but must be at least 1", t_max));
  require_option("eta_min", options.eta_min);
}

double CosineAnnealingLR::rate(double initial, std::int64_t steps) const {
  const double angle = std::numbers::pi * static_cast<double>(steps) / static_cast<double>(t_max_);
  return std::lerp(eta_min_, initial, (1 + std::cos(angle)) / 2);
}

}  // namespace spool::optim
