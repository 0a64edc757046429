// The loss is weighted cross-entropy plus soft Dice loss. The rate rises, stays, and then falls
// to 0 in a straight line. Until it falls, no step depends on how many there will be, so a run that
// sets that number by the clock is the very run that was given it from the start.

#include "training/trainer.hpp"

#include <csignal>
#include <future>
#include <spool/spool.hpp>

#include "training/sampler.hpp"
#include "training/validation.hpp"

namespace spool::segment {
namespace {

constexpr double falling_share = 0.5;
constexpr double muon_rate = 5;  ///< As a multiple of AdamW's.
/// Of --minutes. The rest is for a second half that is slower than the first.
constexpr double time_used = 0.93;
constexpr std::int64_t least_share = 4;  ///< Of a rank. With many ranks, the batch grows.
/// Predicting a pixel takes about this much of the time of training on one.
constexpr double prediction_cost = 0.33;

volatile std::sig_atomic_t stop_signal = 0;

/// From now on, the first Ctrl-C or request to end only sets `stop_signal`. A second ends the
/// program.
void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { stop_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

/// It is 1 until the rate starts to fall.
double fall_at(std::int64_t step, std::int64_t steps) {
  return std::min(1.0,
                  static_cast<double>(steps - step) / (falling_share * static_cast<double>(steps)));
}

double take_step(Run& run, const Batch& batch, Team& team) {
  const Settings& set = run.plan.settings;
  const double rise = static_cast<double>(run.done() + 1) / static_cast<double>(set.warmup);
  const double rate = set.lr * std::min(rise, 1.0) * fall_at(run.done(), set.steps);
  run.adam.set_lr(rate);
  if (run.muon) run.muon->set_lr(rate * muon_rate);

  const Device device = run.model.net->device();
  const auto& [images, labels] = batch;
  const Tensor weights = tensor(set.class_weights).to(DType::float32).to(device);
  Tape tape;
  const Tensor logits = [&](const Tensor& input) {
    const Autocast precision(dtype_named(set.precision));
    return (*run.model.net)(input).to(DType::float32);
  }(images);
  const Tensor loss =
      cross_entropy(logits, labels, {.weight = weights, .ignore_index = unlabelled}) +
      dice_loss(softmax(logits, 1), labels, {.ignore_index = unlabelled});
  const Gradients gradients = team.backward(tape, run.scaler.scale(loss));
  if (!run.muon || run.scaler.step(*run.muon, gradients)) run.scaler.step(run.adam, gradients);
  return team.mean(loss.item<double>());
}

/// Foretells the time, and with --minutes sets the steps by it.
class Pacer {
 public:
  Pacer(Run& run, const Dataset& data, const Validator& validator, std::int64_t step_pixels)
      : run_(run), first_(run.done()) {
    std::int64_t scored = validator.pixels();
    for (const Sample* sample : data.side(true))
      scored += pixels_inferred(run.model, sample->size) + (sample->resampled_from / 8);
    const double steps_per_pixel = prediction_cost / static_cast<double>(step_pixels);
    closing_steps_ = static_cast<double>(scored) * steps_per_pixel;
    validation_steps_ = static_cast<double>(validator.pixels()) * steps_per_pixel;
  }

  /// `now` is the seconds of the whole run so far, and must be the same on every rank.
  void step_done(double now) {
    const std::int64_t timed = run_.done() - first_ - 1;
    // The first step takes the memory that the others reuse.
    if (timed == 0) start_ = now;
    if (timed <= 0) return;
    Settings& set = run_.plan.settings;
    pace_ = (now - start_) / static_cast<double>(timed);
    if (timed < set.validate_every)
      pace_ *= 1 + (validation_steps_ / static_cast<double>(set.validate_every));
    if (!run_.minutes || fall_at(run_.done() - 1, set.steps) < 1) return;
    // However long reading and scoring take, training gets a third of the time.
    const double limit = 60 * *run_.minutes;
    const double left = std::max((time_used * limit) - now - (closing_steps_ * pace_),
                                 (limit / 3) - run_.train_seconds);
    const auto done = static_cast<double>(run_.done());
    // With fewer, the rate would have fallen in the step just done. With so few, it falls in the
    // next.
    const double least = std::ceil((done - 1) / (1 - falling_share));
    set.steps = std::llround(std::clamp(done + (left / pace_), least, 1e9));
  }

  /// Whether enough has been timed for `seconds_left`.
  [[nodiscard]] bool has_pace(double now) const {
    return run_.done() - first_ > 3 &&
           (now - start_ > 2 || run_.done() * 4 > run_.plan.settings.steps);
  }

  [[nodiscard]] double seconds_left() const {
    return (static_cast<double>(run_.plan.settings.steps - run_.done()) + closing_steps_) * pace_;
  }

 private:
  Run& run_;
  std::int64_t first_;
  double closing_steps_ = 0;  ///< Scoring at the end, as so many steps.
  double validation_steps_ = 0;
  double start_ = 0;
  double pace_ = 0;  ///< The seconds of a step, with its share of validating and saving.
};

void validate(Run& run, const Validator& validator) {
  const Validation found = {run.done(), validator.mean_iou(run.model)};
  const std::optional<Validation> before = run.best();
  run.validations.push_back(found);
  if (!before || found.mean_iou >= before->mean_iou) run.best_weights = run.model.net->state_dict();
}

std::string status_of(const Run& run) {
  const std::int64_t recent = std::min<std::int64_t>(run.done(), 20);
  const double loss = std::accumulate(run.losses.end() - recent, run.losses.end(), 0.0);
  std::string text = fmt::format("loss {:.4f}", loss / static_cast<double>(recent));
  if (!run.validations.empty())
    text += fmt::format("  held-out IoU {:.3f}", run.validations.back().mean_iou);
  return text;
}

}  // namespace

int fit(Run& run, const Dataset& data, const Fingerprint& print, Team& team,
        const FitOptions& options) {
  const Settings& set = run.plan.settings;
  const data::Shard shard = team.shard();
  const std::int64_t share =
      std::max(std::min(least_share, set.batch), (set.batch + shard.count - 1) / shard.count);
  const std::int64_t step_pixels = share * volume_of(run.plan.patch());
  const Sampler sampler(data, print, run.plan, run.model.input);
  const Validator validator(data, set.validate_every * step_pixels / 5);
  // A GPU leaves the cores free to cut patches.
  const Device device = run.model.net->device();
  const int cutters = device.type() == Device::Type::cuda ? std::max(get_num_threads() - 1, 1) : 1;
  const auto prepare = [&](std::int64_t step) {
    return std::async(std::launch::async, [&, step] {
      return sampler.batch(step, shard.index * share, share, device, cutters);
    });
  };

  catch_stop_signals();
  const double earlier_seconds = run.seconds;
  const double earlier_training = run.train_seconds;
  const Stopwatch training;
  Pacer pacer(run, data, validator, step_pixels);
  Progress progress("step", set.steps, run.done(), true);
  bool has_foretold = false;
  std::future<Batch> next = prepare(run.done());
  while (run.done() < set.steps) {
    const Stopwatch waiting;
    const Batch batch = next.get();
    next = prepare(run.done() + 1);
    run.wait_seconds += waiting.seconds();
    run.losses.push_back(take_step(run, batch, team));
    run.train_seconds = team.mean(earlier_training + training.seconds());
    run.seconds = team.mean(earlier_seconds + options.sitting.seconds());
    pacer.step_done(run.seconds);
    if (!has_foretold && pacer.has_pace(run.seconds)) {
      progress.end_line();
      fmt::print("Expected time: {} in all.\n", clock_text(run.seconds + pacer.seconds_left()));
      has_foretold = true;
    }

    const bool is_last = run.done() == set.steps;
    if (is_last || run.done() % set.validate_every == 0)
      team.on_root([&] { validate(run, validator); });
    const bool stops = team.mean(stop_signal) != 0;
    if (stops || is_last || run.done() % options.save_every == 0) team.on_root(options.save);
    progress.set_total(set.steps);
    progress.advance(status_of(run));
    if (stops && !is_last) return stop_signal != 0 ? stop_signal : SIGTERM;
  }
  return 0;
}

}  // namespace spool::segment
