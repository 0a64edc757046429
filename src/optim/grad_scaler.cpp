#include "spool/grad_scaler.hpp"

#include <cfloat>

#include "autograd/numerics.hpp"
#include "autograd/recorder.hpp"
#include "core/state_reader.hpp"
#include "ops/op.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::int64_t format_version = 1;
constexpr double least_scale = 0x1p-14;

void require_between(const char* name, double value, double low, double high) {
  if (!(value > low && value < high))
    fail<ValueError>(
        fmt::format("{} is {}, but must be above {} and below {:g}", name, value, low, high));
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options, Location where)
    : options_(options), scale_(options.init_scale) {
  const Call call("GradScaler", where);
  require_between("init_scale", options.init_scale, 0, FLT_MAX);
  require_between("growth_factor", options.growth_factor, 1, HUGE_VAL);
  require_between("backoff_factor", options.backoff_factor, 0, 1);
  if (options.growth_interval < 1)
    fail<ValueError>(
        fmt::format("growth_interval is {}, but must be at least 1", options.growth_interval));
}

Tensor GradScaler::scale(const Tensor& loss, Location where) const {
  const Op op("scale", where, {{"loss", loss}});
  op.require_floating("loss", loss);
  if (!options_.enabled) return loss;
  Tensor scaled = in_arithmetic_type(loss) * scale_;
  record_loss_scale(scaled, scale_);
  return scaled;
}

void GradScaler::unscale(Gradients& gradients, Location where) const {
  const Call call("unscale", where);
  if (!options_.enabled) return;
  if (!gradients.loss_scale_) {
    fail<ValueError>("these gradients are of a loss that was not scaled",
                     {.fix = "call tape.backward(scaler.scale(loss))"});
  }
  if (gradients.excess_ == 1) return;
  for (const Parameter& parameter : gradients.parameters()) {
    if (parameter.dtype() != DType::float16) continue;
    fail<DTypeError>(
        fmt::format("{} is float16, so its gradient would underflow again", parameter.name()),
        {.fix = "keep the model in float32, and call it inside an Autocast"});
  }
  gradients *= 1 / gradients.excess_;
  gradients.excess_ = 1;
}

bool GradScaler::step(optim::Optimizer& optimizer, const Gradients& gradients, Location where) {
  const Call call("step", where);
  const NoGrad unrecorded;
  const NumericsPause overflow_is_expected;
  Gradients unscaled = gradients;
  unscale(unscaled);
  const double used = gradients.loss_scale_.value_or(1);
  if (!optimizer.try_step(unscaled, options_.enabled && used > least_scale)) {
    // Optimisers that share one backward pass lower the scale only once.
    scale_ = std::min(scale_, used * options_.backoff_factor);
    good_steps_ = 0;
    return false;
  }
  if (options_.enabled && ++good_steps_ >= options_.growth_interval) {
    if (scale_ * options_.growth_factor < FLT_MAX) scale_ *= options_.growth_factor;
    good_steps_ = 0;
  }
  return true;
}

StateDict GradScaler::state_dict() const {
  return {{"format", full({}, format_version)},
          {"scale", full({}, scale_, {DType::float64})},
          {"good_steps", full({}, good_steps_)}};
}

void GradScaler::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  StateReader reader(state, "scaler", format_version);
  const double scale = reader.real("scale");
  require_between("scale", scale, 0, FLT_MAX);
  const std::int64_t good_steps = reader.count("good_steps");
  reader.finish();
  scale_ = scale;
  good_steps_ = good_steps;
}

}  // namespace spool
