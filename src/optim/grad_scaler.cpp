#include "spool/grad_scaler.hpp"

#include <cfloat>
#include <mutex>

#include "autograd/numerics.hpp"
#include "autograd/recorder.hpp"
#include "core/state_reader.hpp"
#include "ops/op.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::int64_t scaler_format = 2;
constexpr double least_scale = 0x1p-14;
constexpr std::int64_t most_in_first_round = 4;

void require_between(const char* name, double value, double low, double high) {
  if (!(value > low && value < high))
    fail<ValueError>(
        fmt::format("{} is {}, but must be above {} and below {:g}", name, value, low, high));
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options, Location where)
    : options_(options), now_{options.init_scale}, before_(now_) {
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
  const double scale = get_scale();
  Tensor scaled = in_arithmetic_type(loss) * scale;
  record_loss_scale(scaled, scale);
  return scaled;
}

double GradScaler::get_scale() const {
  const std::scoped_lock lock(lock_);
  return options_.enabled ? now_.scale : 1;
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
  const std::scoped_lock lock(optimizer.lock_);
  const bool has_stepped = optimizer.try_step(unscaled, options_.enabled && used > least_scale);
  if (options_.enabled) adjust(optimizer.scaler_round_, has_stepped, used);
  return has_stepped;
}

void GradScaler::adjust(std::int64_t& last_round, bool has_stepped, double used) {
  const std::scoped_lock lock(lock_);
  // A program that makes an optimiser for each step must get out of the first round too.
  if (round_ == 0 || last_round != round_ - 1 || (round_ == 1 && steps_ == most_in_first_round)) {
    ++round_;
    steps_ = 0;
    before_ = now_;
    has_skipped_ = false;
  }
  last_round = round_;
  ++steps_;
  if (has_skipped_) return;
  if (!has_stepped) {
    has_skipped_ = true;
    // Gradients of an earlier, larger scale have lowered it already.
    const double failed = used == now_.scale ? before_.scale : used;
    now_ = {std::min(before_.scale, failed * options_.backoff_factor), 0};
    return;
  }
  now_ = {before_.scale, before_.good_steps + 1};
  if (now_.good_steps < options_.growth_interval) return;
  now_.good_steps = 0;
  if (now_.scale * options_.growth_factor < FLT_MAX) now_.scale *= options_.growth_factor;
}

StateDict GradScaler::state_dict() const {
  const std::scoped_lock lock(lock_);
  return {{"format", full({}, scaler_format)},
          {"scale", full({}, now_.scale, {DType::float64})},
          {"good_steps", full({}, now_.good_steps)},
          {"round", full({}, round_)},
          {"round.scale", full({}, before_.scale, {DType::float64})},
          {"round.good_steps", full({}, before_.good_steps)},
          {"round.steps", full({}, steps_)},
          {"round.skips", full({}, has_skipped_ ? 1 : 0)}};
}

void GradScaler::load_state_dict(const StateDict& state, Location where) {
  const Call call("load_state_dict", where);
  StateReader reader(state, "scaler", scaler_format);
  const auto read_level = [&](const std::string& prefix) {
    const Level level = {reader.real(prefix + "scale"), reader.count(prefix + "good_steps")};
    require_between("scale", level.scale, 0, FLT_MAX);
    return level;
  };
  const bool has_rounds = reader.format >= 2;
  const Level now = read_level("");
  const Level before = has_rounds ? read_level("round.") : now;
  const std::int64_t round = has_rounds ? reader.count("round") : 0;
  const std::int64_t steps = has_rounds ? reader.count("round.steps") : 0;
  const bool has_skipped = has_rounds && reader.count("round.skips") > 0;
  reader.finish();
  const std::scoped_lock lock(lock_);
  now_ = now;
  before_ = before;
  round_ = round;
  steps_ = steps;
  has_skipped_ = has_skipped;
}

}  // namespace spool
