#include "spool/optim/adam.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "optim/fused.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::optim {

using namespace detail;

namespace {

constexpr const char* first_key = "exp_avg";
constexpr const char* second_key = "exp_avg_sq";

GroupOptions checked(const AdamOptions& options, bool is_decoupled, Location where) {
  const Call call(is_decoupled ? "AdamW" : "Adam", where);
  require_option("lr", options.lr);
  require_option("betas[0]", options.betas[0], 1);
  require_option("betas[1]", options.betas[1], 1);
  require_eps(options.eps);
  require_option("weight_decay", options.weight_decay);
  return {options.lr, options.allow_unused};
}

}  // namespace

Adam::Adam(const Parameters& parameters, const AdamOptions& options, Location where)
    : Adam(parameters, options, false, where) {}

Adam::Adam(const Parameters& parameters, const AdamOptions& options, bool is_decoupled,
           Location where)
    : Optimizer(parameters, checked(options, is_decoupled, where), where),
      options_{options},
      is_decoupled_(is_decoupled) {}

AdamW::AdamW(const Parameters& parameters, const AdamWOptions& options, Location where)
    : Adam(parameters,
           {options.lr, options.betas, options.eps, options.weight_decay, options.allow_unused},
           true, where) {}

std::size_t Adam::add_group(const Parameters& parameters, const AdamGroupOptions& options,
                            Location where) {
  const std::scoped_lock lock(lock_);
  const AdamOptions first = options_.front();
  const AdamOptions own = {
      options.lr.value_or(lr()),
      {options.betas[0].value_or(first.betas[0]), options.betas[1].value_or(first.betas[1])},
      options.eps.value_or(first.eps),
      options.weight_decay.value_or(first.weight_decay),
      options.allow_unused.value_or(first.allow_unused)};
  const std::size_t group =
      Optimizer::add_group(parameters, checked(own, is_decoupled_, where), where);
  options_.resize(group, first);
  options_.push_back(own);
  return group;
}

void Adam::update(Update& update) { prepare_in_place(update, {first_key, second_key}); }

Optimizer::Arithmetic Adam::arithmetic(std::size_t group) const {
  const AdamOptions& o = of_group(options_, group);
  return {.may_widen = true,
          .is_in_place = true,
          .eps = o.eps,
          .squares_value = !is_decoupled_ && o.weight_decay != 0};
}

void Adam::migrate_state(StateDict& state, std::int64_t steps, std::size_t group) const {
  // The squares that a steady gradient would have left, for which a step is the learning rate.
  const auto [beta1, beta2] = of_group(options_, group).betas;
  const auto step = static_cast<double>(std::max<std::int64_t>(steps, 1));
  const Tensor steady = state.at(first_key).to(DType::float64) / (1 - std::pow(beta1, step));
  mend_squares(state.at(second_key), square(steady) * (1 - std::pow(beta2, step)));
}

void Adam::finish(std::span<Update> updates) {
  std::vector<ParameterUpdate> work;
  for (Update& u : updates) {
    const AdamOptions& o = of_group(options_, u.group);
    const auto step = static_cast<double>(u.step);
    const AdamRule rule = {u.lr / (1 - std::pow(o.betas[0], step)),
                           1 / std::sqrt(1 - std::pow(o.betas[1], step)),
                           o.betas[0],
                           o.betas[1],
                           o.eps,
                           is_decoupled_ ? 0 : o.weight_decay,
                           is_decoupled_ ? 1 - (u.lr * o.weight_decay) : 1};
    work.push_back({rule, u.value, u.gradient, u.state.at(first_key), u.state.at(second_key)});
  }
  apply_in_place(work);
}

void Adam::check_state(const std::string& name, const Shape& shape, const StateDict& state,
                       std::size_t /*group*/) const {
  require_buffers(name, shape, state, {first_key, second_key});
}

}  // namespace spool::optim
