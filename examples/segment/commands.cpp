// The recipe: each step takes 16 random 64x64 crops with random flips, and Adam minimises
// cross-entropy plus soft Dice loss while its rate falls from 2e-3 to 0 along a cosine. Many small
// crops beat a few large ones, because batch norm needs to see many images at once.

#include "commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "common/progress.hpp"
#include "model.hpp"
#include "report.hpp"

namespace segment {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t crop_size = 64;
constexpr int batch_size = 16;
constexpr double learning_rate = 2e-3;
/// The label of the border that fills out an image smaller than the crop.
constexpr std::int64_t unlabelled = -1;
constexpr const char* prediction_comment = "Predicted by segment";

Device chosen_device(const std::string& name) {
  const Device device = name.empty() ? Device::best() : Device::parse(name);
  try {
    return zeros({}, {.device = device}).device();  // Refuses an unusable one before any work.
  } catch (const DeviceError& error) {
    const std::string message = message_of(error);
    throw std::runtime_error(message.substr(0, message.find('\n')) +
                             "\n  fix  leave --device out, to use the best there is");
  }
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw std::runtime_error(
        fmt::format("cannot write to the folder {}: {}", folder.string(), error.message()));
}

std::int64_t random_below(std::int64_t limit) { return randint(0, limit, {}).item<std::int64_t>(); }

struct Batch {
  Tensor images;
  Tensor labels;
};

Batch random_crop(const Sample& sample) {
  const std::int64_t height = std::min(crop_size, sample.labels.size(0));
  const std::int64_t width = std::min(crop_size, sample.labels.size(1));
  const std::int64_t top = random_below(sample.labels.size(0) - height + 1);
  const std::int64_t left = random_below(sample.labels.size(1) - width + 1);
  Dims flips;
  for (const int dim : {-1, -2}) {
    if (random_below(2) == 1) flips.push_back(dim);
  }
  const auto cut = [&](const Tensor& t) {
    return t.slice(-2, top, top + height).slice(-1, left, left + width);
  };
  const Dims border = {0, crop_size - width, 0, crop_size - height};
  return {flip(pad(standardized(cut(sample.pixels), sample), border, {.mode = PadMode::replicate}),
               flips),
          flip(pad(cut(sample.labels).to(DType::int64), border, {.value = unlabelled}), flips)};
}

Batch random_batch(const std::vector<Sample>& samples, Device device) {
  std::vector<Tensor> images;
  std::vector<Tensor> labels;
  for (int i = 0; i < batch_size; ++i) {
    const Batch crop = random_crop(samples[random_below(std::ssize(samples))]);
    images.push_back(crop.images);
    labels.push_back(crop.labels);
  }
  return {stack(images).to(device), stack(labels).to(device)};
}

struct History {
  std::vector<double> losses;
  double seconds = 0;
};

History fit(const UNet& net, const std::vector<Sample>& samples, std::int64_t steps,
            Device device) {
  optim::Adam adam(net, {.lr = learning_rate});
  optim::CosineAnnealingLR schedule(adam, steps);
  examples::Progress progress(steps);
  History history;
  for (std::int64_t step = 0; step < steps; ++step) {
    const Batch batch = random_batch(samples, device);
    Tape tape;
    const Tensor logits = net(batch.images);
    const Tensor loss = cross_entropy(logits, batch.labels, {.ignore_index = unlabelled}) +
                        dice_loss(softmax(logits, 1), batch.labels, {.ignore_index = unlabelled});
    adam.step(tape.backward(loss));
    schedule.step();
    history.losses.push_back(loss.item<double>());
    progress.step_done(history.losses.back());
  }
  history.seconds = progress.seconds();
  return history;
}

/// Whether `inner` is `outer`, or lies somewhere below it.
bool is_within(const fs::path& inner, const fs::path& outer) {
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(inner)).lexically_relative(fs::canonical(outer));
  return !relative.empty() && *relative.begin() != "..";
}

/// Predicted masks are named as true ones are, so only an earlier prediction may be replaced.
void require_replaceable(const fs::path& mask) {
  if (!fs::exists(mask) || vision::read_mask(mask).comment == prediction_comment) return;
  throw std::runtime_error(
      fmt::format("{} exists, and is not an earlier prediction\n  fix  choose another --out "
                  "folder, or pass --overwrite",
                  mask.string()));
}

}  // namespace

std::string message_of(const Error& error) {
  std::istringstream lines(std::string(error.what()).substr(error.op().size() + 2));
  std::string message;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("  at  ")) message += (message.empty() ? "" : "\n") + line;
  }
  return message;
}

void train(const TrainOptions& options) {
  const Device device = chosen_device(options.device);
  manual_seed(options.seed);
  const bool synthetic = options.images.empty();
  if (synthetic) fmt::print("No --images or --masks were given, so the images are synthetic.\n");
  const Dataset data =
      synthetic ? synthetic_dataset() : read_dataset(options.images, options.masks);
  const fs::path out = options.out;
  make_folder(out);

  Model model(data.classes);
  model.net.to(device);
  fmt::print("Training on {} images with {} classes, holding out {}, on {}.\n", data.train.size(),
             data.classes.count(), data.held_out.size(), device);
  const History history = fit(model.net, data.train, options.steps, device);
  model.save(out / "model.safetensors");
  write_loss_curve(out / "loss.svg", history.losses);

  std::vector<Tensor> predictions;
  predictions.reserve(data.held_out.size());
  for (const Sample& sample : data.held_out) predictions.push_back(model.predict(sample));
  const Scores scores(data, predictions);
  write_metrics(out / "metrics.json", data, scores,
                {options.steps, options.seed, synthetic, history.seconds});
  write_comparison(out / "predictions.png", data, predictions);

  fmt::print("Trained in {:.1f} s. IoU on the held-out {}images:\n", history.seconds,
             synthetic ? "synthetic " : "");
  for (std::size_t i = 0; i < scores.iou.size(); ++i) {
    const std::optional<double>& iou = scores.iou[i];
    fmt::print("  value {:8}{}\n", data.classes.name(i),
               iou ? fmt::format("{:.3f}", *iou) : "absent");
  }
  fmt::print("  {:14}{:.3f}\n", "mean", scores.mean_iou);
  fmt::print("Wrote model.safetensors, metrics.json, loss.svg and predictions.png in {}\n",
             out.string());
}

void predict(const PredictOptions& options) {
  const Device device = chosen_device(options.device);
  Model model =
      Model::load(fs::is_directory(options.model) ? fs::path(options.model) / "model.safetensors"
                                                  : fs::path(options.model));
  model.net.to(device);
  const auto files = find_images(options.images);
  const auto mask_path = [&](const std::string& name) {
    return fs::path(options.out) / (name + ".png");
  };
  for (const auto& [name, path] : files) {
    if (!is_within(mask_path(name), options.images)) continue;
    throw std::runtime_error(fmt::format(
        "the mask {} would be among the images\n  fix  choose an --out folder outside --images",
        mask_path(name).string()));
  }

  for (const auto& [name, path] : files) {
    if (!options.overwrite) require_replaceable(mask_path(name));
  }

  std::size_t unread = 0;
  for (const auto& [name, path] : files) {
    Tensor pixels;
    try {
      pixels = vision::read_image(path, {.mode = vision::ImageMode::rgb});
    } catch (const FileError& error) {
      fmt::print(stderr, "{}\n",
                 message_of(error));  // One bad file should not cost the others their masks.
      ++unread;
      continue;
    }
    make_folder(mask_path(name).parent_path());
    vision::Mask mask = model.classes.to_mask(model.predict(Sample(name, pixels, {})));
    mask.comment = prediction_comment;
    vision::write_mask(mask_path(name), mask);
  }
  fmt::print("Wrote {} of {} masks in {}\n", files.size() - unread, files.size(), options.out);
  if (unread > 0)
    throw std::runtime_error(fmt::format("{} of the images could not be read", unread));
}

}  // namespace segment
