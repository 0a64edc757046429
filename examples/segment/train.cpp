// The recipe: each step takes 16 random 64x64 crops with random flips, and Adam minimises
// cross-entropy plus soft Dice loss while its rate falls from 2e-3 to 0 along a cosine. Many small
// crops beat a few large ones, because batch norm needs to see many images at once.

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "commands.hpp"
#include "common/progress.hpp"
#include "model.hpp"
#include "report.hpp"
#include "team.hpp"

namespace segment {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t crop_size = 64;
constexpr int batch_size = 16;
constexpr int least_share = 4;  ///< Of a rank. With more than four ranks, the batch grows.
constexpr double learning_rate = 2e-3;
constexpr std::int64_t default_steps = 600;
constexpr const char* run_file = "unfinished.safetensors";

volatile std::sig_atomic_t stop_signal = 0;

/// From now on, the first Ctrl-C or request to end only sets `stop_signal`. A second ends the
/// program.
void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { stop_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

std::int64_t random_below(std::int64_t limit) { return randint(0, limit, {}).item<std::int64_t>(); }

struct Batch {
  Tensor images;
  Tensor labels;
};

struct Crop {
  const Sample* sample;
  std::int64_t top;
  std::int64_t left;
  Dims flips;
};

Crop random_crop(const std::vector<Sample>& samples) {
  const Sample& sample = samples[random_below(std::ssize(samples))];
  const auto random_start = [](std::int64_t side) {
    return random_below(side - std::min(crop_size, side) + 1);
  };
  Crop crop = {&sample, random_start(sample.height()), random_start(sample.width()), {}};
  for (const int dim : {-1, -2}) {
    if (random_below(2) == 1) crop.flips.push_back(dim);
  }
  return crop;
}

Batch cut_out(const Crop& crop) {
  const auto& [sample, top, left, flips] = crop;
  const std::int64_t height = std::min(crop_size, sample->height());
  const std::int64_t width = std::min(crop_size, sample->width());
  const Tensor image = sample->standardized(top, left, height, width);
  const Tensor labels = sample->labels.slice(0, top, top + height).slice(1, left, left + width);
  const Dims border = {0, crop_size - width, 0, crop_size - height};
  return {flip(pad(image, border, {.mode = PadMode::replicate}), flips),
          flip(pad(labels, border, {.value = unlabelled}), flips)};
}

/// Every rank draws the whole batch, so that one saved generator serves all, and cuts out its
/// share.
Batch random_batch(const std::vector<Sample>& samples, data::Shard shard, Device device) {
  const int share = std::max(least_share, (batch_size + shard.count - 1) / shard.count);
  Tensors images;
  Tensors labels;
  for (int i = 0; i < share * shard.count; ++i) {
    const Crop crop = random_crop(samples);
    if (i % shard.count != shard.index) continue;
    const Batch cut = cut_out(crop);
    images.push_back(cut.images);
    labels.push_back(cut.labels);
  }
  return {stack(images).to(device), stack(labels).to(device)};
}

/// A number that differs for other data, so that a run is not resumed on that.
std::int64_t fingerprint_of(const Dataset& data) {
  std::uint64_t hash = 0;
  const auto add = [&](std::int64_t number) {
    hash = (hash * 1'000'003) + static_cast<std::uint64_t>(number);
  };
  for (const std::int32_t value : data.classes.values) add(value);
  for (const Sample& sample : data.train) {
    for (const std::int64_t number :
         {sample.height(), sample.width(), sum(sample.labels).item<std::int64_t>()})
      add(number);
  }
  return static_cast<std::int64_t>(hash);
}

/// All that changes in training, which is saved as it goes.
struct Training {
  Training(const Model& model, const Dataset& data, const TrainOptions& options)
      : adam(model.net, {.lr = learning_rate}),
        run{options.steps.value_or(default_steps), options.seed, options.images.empty(), 0},
        fingerprint(fingerprint_of(data)) {}

  optim::Adam adam;
  Run run;
  std::int64_t fingerprint;

  std::vector<double> losses;
};

io::TrainingState parts_of(Model& model, Training& t, Tensor& losses) {
  return {{"model", model.net},
          {"optimizer", t.adam},
          {"steps", t.run.steps},
          {"seed", t.run.seed},
          {"seconds", t.run.train_seconds},
          {"fingerprint", t.fingerprint},
          {"losses", losses}};
}

void resume(const fs::path& file, Model& model, Training& training, const TrainOptions& options) {
  const std::int64_t own = training.fingerprint;
  const StateDict saved = io::load(file);
  if (saved.contains("fingerprint.value") &&
      saved.at("fingerprint.value").item<std::int64_t>() != own) {
    throw std::runtime_error(
        fmt::format("{} is a run on other images or classes\n  fix  pass the folders and flags "
                    "that it began with",
                    shown(file)));
  }
  Tensor losses = zeros({0});
  parts_of(model, training, losses).load(file);
  training.losses = losses.to_vector<double>();

  training.run.steps = options.steps.value_or(training.run.steps);
  if (training.run.steps < losses.numel())
    throw std::runtime_error(
        fmt::format("--steps is {}, but {} are already done", training.run.steps, losses.numel()));
  fmt::print("Resuming after step {}.\n", losses.numel());
}

/// Trains until the last step, or a signal to stop.
void fit(Team& team, Model& model, Training& training, const Dataset& data,
         const TrainOptions& options) {
  const fs::path out = options.out;
  const std::int64_t steps = training.run.steps;
  const double earlier_seconds = training.run.train_seconds;
  training.adam.set_lr(learning_rate);
  optim::CosineAnnealingLR schedule(training.adam, steps);
  while (schedule.steps() < std::ssize(training.losses)) schedule.step();

  catch_stop_signals();
  examples::Progress progress(steps, schedule.steps());
  for (bool stops = false; !stops && schedule.steps() < steps;) {
    const Batch batch = random_batch(data.train, team.shard(), model.net.head.weight.device());
    Tape tape;
    const Tensor logits = model.net(batch.images);
    const Tensor loss = cross_entropy(logits, batch.labels, {.ignore_index = unlabelled}) +
                        dice_loss(softmax(logits, 1), batch.labels, {.ignore_index = unlabelled});
    training.adam.step(team.average(tape.backward(loss)));
    schedule.step();
    training.losses.push_back(team.mean(loss.item<double>()));
    training.run.train_seconds = earlier_seconds + progress.seconds();

    stops = team.mean(stop_signal) != 0;
    if (stops || schedule.steps() % options.save_every == 0 || schedule.steps() == steps) {
      team.on_root([&] {
        Tensor losses = tensor(training.losses);
        parts_of(model, training, losses).save(out / run_file);
        model.save(out / "model.safetensors");
      });
    }
    progress.step_done(training.losses.back());
  }
}

void evaluate(const Model& model, const Training& training, const Dataset& data,
              const fs::path& out) {
  std::vector<Tensor> predictions;
  predictions.reserve(data.held_out.size());
  for (const Sample& sample : data.held_out)
    predictions.push_back(model.predict(sample, PredictOptions().tile));
  const Scores scores(data, predictions);
  model.save(out / "model.safetensors");
  write_loss_curve(out / "loss.svg", training.losses);
  write_metrics(out / "metrics.json", data, scores, training.run);
  write_comparison(out / "predictions.png", data, predictions);

  const Classes& classes = data.classes;
  fmt::print("Trained in {:.1f} s. IoU on the held-out {}images:\n", training.run.train_seconds,
             training.run.synthetic ? "synthetic " : "");
  for (std::size_t i = 0; i < scores.iou.size(); ++i) {
    const std::optional<double>& iou = scores.iou[i];
    fmt::print("  value {:8}{}\n", classes.name(classes.values[i]),
               iou ? fmt::format("{:.3f}", *iou) : "absent");
  }
  fmt::print("  {:14}{:.3f}\n", "mean", scores.mean_iou);
  fmt::print("Wrote model.safetensors, metrics.json, loss.svg and predictions.png in {}\n",
             shown(out));
  if (scores.only_class) {
    std::fflush(stdout);
    fmt::print(stderr,
               "warning: the predictions have collapsed to one class: nearly every pixel is given "
               "the value {}\n"
               "  fix  train for more --steps, and look at predictions.png and segment check for "
               "masks that do not fit their images\n",
               classes.name(classes.values[*scores.only_class]));
  }
}

}  // namespace

int train(const TrainOptions& options) {
  Team team;
  const Device device = chosen_device(team.device_name(options.device));
  const fs::path out = options.out;
  const bool is_unfinished = fs::exists(out / run_file);
  if (is_unfinished && !options.resume) {
    throw std::runtime_error(
        fmt::format("{} holds an unfinished run\n  fix  pass --resume; or, to start again, choose "
                    "another --out or delete {}",
                    shown(out), shown(out / run_file)));
  }
  if (!is_unfinished && options.resume && fs::exists(out / "metrics.json")) {
    fmt::print("The run in {} is finished, so there is nothing to resume.\n", shown(out));
    return 0;
  }

  if (options.images.empty())
    fmt::print("No --images or --masks were given, so the images are synthetic.\n");
  const Dataset data = options.images.empty() ? synthetic_dataset() : read_dataset(options);
  team.on_root([&] { make_folder(out); });
  manual_seed(options.seed);
  Model model(data.classes);
  model.net.to(device);
  Training training(model, data, options);
  fmt::print("Training on {} images with {} classes, holding out {}, on {}{}.\n", data.train.size(),
             data.classes.count(), data.held_out.size(), device,
             team.shard().count > 1 ? fmt::format(" in {} ranks", team.shard().count) : "");
  if (is_unfinished) resume(out / run_file, model, training, options);

  fit(team, model, training, data, options);
  if (std::ssize(training.losses) < training.run.steps) {
    fmt::print("Stopped after step {}, and saved. To go on, run the same command with --resume.\n",
               training.losses.size());
    return 128 + stop_signal;
  }
  if (team.shard().index == 0) {
    evaluate(model, training, data, out);
    fs::remove(out / run_file);
  }
  return 0;
}

}  // namespace segment
