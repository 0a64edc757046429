// Trains a small convolutional network on Fashion-MNIST, or on any data set in MNIST's four files.
// On Debian or Ubuntu, the package dataset-fashion-mnist has them.

#include <CLI/CLI.hpp>
#include <filesystem>
#include <spool/spool.hpp>

#include "common/output.hpp"
#include "common/progress.hpp"

using namespace spool;

namespace {

struct Options {
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string out = "classify.safetensors";
  std::string device = to_string(Device::best());
  int epochs = 2;
  bool mixed = false;
  examples::Output::Options output;
};

constexpr int classes = 10;

/// Images as [N, 1, H, W] from 0 to 1, with their labels. `part` is "train" or "t10k".
data::TensorDataset<2> read(const std::string& folder, const std::string& part) {
  const auto load = [&](const char* name) {
    const std::string path = fmt::format("{}/{}-{}-ubyte", folder, part, name);
    return io::load_idx(std::filesystem::exists(path) ? path : path + ".gz");
  };
  return data::TensorDataset(load("images-idx3").unsqueeze(1) / 255, load("labels-idx1"));
}

nn::Sequential block(std::int64_t in, std::int64_t out) {
  return nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(out),
                        nn::ReLU());
}

void train(const Options& options) {
  examples::Output output(options.out, "--out", options.output);
  const Device device = Device::parse(options.device);
  const auto known = read(options.folder, "train");
  data::DataLoader batches(
      known, {.batch_size = 128, .shuffle = true, .num_workers = 1, .device = device});
  data::DataLoader tests(read(options.folder, "t10k"), {.batch_size = 250, .device = device});

  const Shape image = known[0][0].shape();
  nn::Sequential net(block(1, 16), nn::MaxPool2d(2), block(16, 32), block(32, 64), nn::MaxPool2d(2),
                     nn::Flatten(), nn::Dropout(0.25),
                     nn::Linear(64 * (image[1] / 4) * (image[2] / 4), classes));
  net.to(device);
  fmt::print("{}\n", summary(net, {128, 1, image[1], image[2]}));

  const std::int64_t steps = options.epochs * batches.size();
  optim::AdamW adam(net, {.lr = 2e-3});
  optim::CosineAnnealingLR schedule(adam, steps);
  GradScaler scaler({.enabled = options.mixed});
  const io::TrainingState state({{"model", net},
                                 {"optimizer", adam},
                                 {"schedule", schedule},
                                 {"scaler", scaler},
                                 {"loader", batches}});
  if (output.resumes()) state.load(options.out);

  examples::Progress progress(steps, schedule.steps());
  while (batches.epoch() < options.epochs) {
    for (const auto& [images, labels] : batches) {
      Tape tape;  // It records a step of the optimiser, so batch norm and dropout train.
      const Autocast autocast(DType::float16, {.enabled = options.mixed});
      const Tensor loss = cross_entropy(net(images), labels);
      scaler.step(adam, tape.backward(scaler.scale(loss)));
      schedule.step();
      progress.step_done(loss.item<double>());
    }
    output.save(state);
  }
  progress.finish();

  Tensor confusion = zeros({classes, classes}, {DType::int64, device});
  for (const auto& [images, labels] : tests)
    confusion += metrics::confusion_matrix(net(images), labels, classes);
  fmt::print("Test accuracy {:.2f}%. The run is in {}.\n", 100 * metrics::accuracy(confusion),
             options.out);
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a convolutional network on Fashion-MNIST.", "classify");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", options.folder,
                 "A folder with the four IDX files, as Debian's dataset-fashion-mnist installs");
  app.add_option("--out", options.out, "Where the run is saved after each epoch");
  app.add_option("--device", options.device, "cpu, cuda, cuda:N or sim");
  app.add_option("--epochs", options.epochs, "Passes over the data")
      ->check(CLI::Range(1, 1'000'000));
  app.add_flag("--mixed", options.mixed, "Train in mixed precision");
  app.add_flag("--resume", options.output.resume, "Go on from --out, if it is there");
  app.add_flag("--overwrite", options.output.overwrite, "Replace --out, if it is there")
      ->excludes("--resume");
  CLI11_PARSE(app, argc, argv);
  train(options);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
