#include "spool/optim/rmsprop.hpp"

#include "core/fail.hpp"
#include "optim/fused.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::optim {

using namespace detail;

namespace {

constexpr const char* square_key = "square_avg";
constexpr const char* mean_key = "grad_avg";

GroupOptions checked(const RMSpropOptions& options, Location where) {
  const Call call("RMSprop", where);
  require_option("lr", options.lr);
  require_option("alpha", options.alpha, 1);
  require_eps(options.eps);
  require_option("weight_decay", options.weight_decay);
  require_option("momentum", options.momentum);
  return {options.lr, options.allow_unused};
}

std::vector<const char*> buffers_of(const RMSpropOptions& options) {
  std::vector<const char*> names = {square_key};
  if (options.momentum != 0) names.push_back(momentum_key);
  if (options.centered) names.push_back(mean_key);
  return names;
}

/// This form has one buffer more than the kernel takes, so it is written in ops.
void update_centered(Update& u, const RMSpropOptions& o) {
  const Tensor g = u.gradient + (o.weight_decay * u.value);
  const auto advance = [&](const char* key, double keep, const Tensor& added) {
    Tensor& buffer = u.state[key];
    return buffer = buffer.defined() ? (keep * buffer) + added : added;
  };
  const Tensor squares = advance(square_key, o.alpha, (1 - o.alpha) * square(g));
  const Tensor average = advance(mean_key, o.alpha, (1 - o.alpha) * g);
  Tensor move = g / (sqrt(relu(squares - square(average))) + o.eps);
  if (o.momentum != 0) move = advance(momentum_key, o.momentum, move);
  u.value = u.value - (u.lr * move);
}

}  // namespace

RMSprop::RMSprop(const Parameters& parameters, const RMSpropOptions& options, Location where)
    : Optimizer(parameters, checked(options, where), where), options_{options} {}

std::size_t RMSprop::add_group(const Parameters& parameters, const RMSpropGroupOptions& options,
                               Location where) {
  const std::scoped_lock lock(lock_);
  const RMSpropOptions first = options_.front();
  const RMSpropOptions own = {options.lr.value_or(lr()),
                              options.alpha.value_or(first.alpha),
                              options.eps.value_or(first.eps),
                              options.weight_decay.value_or(first.weight_decay),
                              options.momentum.value_or(first.momentum),
                              options.centered.value_or(first.centered),
                              options.allow_unused.value_or(first.allow_unused)};
  const std::size_t group = Optimizer::add_group(parameters, checked(own, where), where);
  options_.resize(group, first);
  options_.push_back(own);
  return group;
}

void RMSprop::update(Update& update) {
  const RMSpropOptions& o = of_group(options_, update.group);
  o.centered ? update_centered(update, o) : prepare_in_place(update, buffers_of(o));
}

Optimizer::Arithmetic RMSprop::arithmetic(std::size_t group) const {
  const RMSpropOptions& o = of_group(options_, group);
  return {.may_widen = true,
          .is_in_place = !o.centered,
          .eps = o.eps,
          .squares_value = o.weight_decay != 0};
}

void RMSprop::migrate_state(StateDict& state, std::int64_t /*steps*/, std::size_t /*group*/) const {
  Tensor& squares = state.at(square_key);
  mend_squares(squares, zeros_like(squares, {.dtype = DType::float64}));
}

void RMSprop::finish(std::span<Update> updates) {
  std::vector<ParameterUpdate> work;
  for (Update& u : updates) {
    const RMSpropOptions& o = of_group(options_, u.group);
    if (o.centered) continue;
    work.push_back({RmsPropRule{u.lr, o.alpha, o.eps, o.weight_decay, o.momentum}, u.value,
                    u.gradient, o.momentum != 0 ? u.state.at(momentum_key) : Tensor(),
                    u.state.at(square_key)});
  }
  apply_in_place(work);
}

void RMSprop::check_state(const std::string& name, const Shape& shape, const StateDict& state,
                          std::size_t group) const {
  require_buffers(name, shape, state, buffers_of(of_group(options_, group)));
}

}  // namespace spool::optim
