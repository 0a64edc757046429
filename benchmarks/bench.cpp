// Times training steps of the workloads in peer/workloads.py, by the same method: float32, random
// data, Adam, three steps to warm up, then the median. Every check is on, as it always is.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <memory>
#include <spool/spool.hpp>

#include "segment/unet.hpp"

using namespace spool;

namespace {

struct Workload {
  std::unique_ptr<nn::Layer> model;
  Tensor input;
  Tensor target;
};

Workload unet() {
  return {std::make_unique<segment::UNet>(1, 2, 16, 4), randn({4, 1, 128, 128}),
          randint(0, 2, {4, 128, 128})};
}

Workload unet64() {
  return {std::make_unique<segment::UNet>(3, 21, 64, 4), randn({2, 3, 128, 128}),
          randint(0, 21, {2, 128, 128})};
}

Workload cnn() {
  return {std::make_unique<nn::Sequential>(nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(),
                                           nn::MaxPool2d(2), nn::Conv2d(32, 64, 3, {.padding = 1}),
                                           nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                                           nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10)),
          randn({64, 1, 28, 28}), randint(0, 10, {64})};
}

Workload mlp() {
  return {std::make_unique<nn::Sequential>(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128),
                                           nn::ReLU(), nn::Linear(128, 10)),
          randn({64, 784}), randint(0, 10, {64})};
}

double median_step_ms(const Workload& workload, Device device, double seconds) {
  nn::Layer& model = *workload.model;
  model.to(device);
  const Tensor input = workload.input.to(device);
  const Tensor target = workload.target.to(device);
  optim::Adam adam(model);
  const auto step = [&] {
    const auto start = std::chrono::steady_clock::now();
    {
      Tape tape;
      adam.step(tape.backward(cross_entropy(model(input), target)));
    }
    cuda::synchronize(device);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  std::vector<double> times;
  for (double spent = 0; times.size() < 5 || spent < seconds; spent += times.back())
    times.push_back(step());
  std::ranges::sort(times);
  return 1e3 * (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

int run(int argc, char** argv) {
  const std::vector<std::pair<std::string, Workload (*)()>> workloads = {
      {"unet", unet}, {"unet64", unet64}, {"cnn", cnn}, {"mlp", mlp}};
  std::vector<std::string> known;
  std::ranges::transform(workloads, std::back_inserter(known),
                         [](const auto& entry) { return entry.first; });

  std::vector<std::string> names;
  int threads = get_num_threads();
  std::string device = "cpu";
  double seconds = 2;
  bool tf32 = false;
  CLI::App app("Times a training step of each workload, and prints one JSON line for each.",
               "bench");
  app.add_option("NAME", names, "The workloads (default: all)")->check(CLI::IsMember(known));
  app.add_option("--threads", threads, "CPU threads")->capture_default_str();
  app.add_option("--device", device, "Where to run")->capture_default_str();
  app.add_option("--seconds", seconds, "How long to time each")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  app.add_flag("--tf32", tf32, "On a GPU, let float32 products round to TF32");
  CLI11_PARSE(app, argc, argv);

  const Device chosen = Device::parse(device);
  const std::string processor =
      chosen.type() == Device::Type::cuda
          ? cuda::device_name(chosen) + (cuda::cudnn_enabled() ? " with cuDNN" : " without cuDNN")
          : std::string(cpu::instruction_set());
  cuda::set_allow_tf32(tf32);
  set_num_threads(threads);
  for (const std::string& name : names.empty() ? known : names) {
    manual_seed(0);
    const Workload workload = workloads[std::ranges::find(known, name) - known.begin()].second();
    std::int64_t parameters = 0;
    for (const Parameter& parameter : workload.model->parameters()) parameters += parameter.numel();
    const double ms = median_step_ms(workload, chosen, seconds);
    fmt::print(
        R"({{"workload": "{}", "ms": {:.4f}, "layout": "{}", "threads": {}, "parameters": {}, "processor": "{}"}})"
        "\n",
        name, ms, workload.input.dim() == 4 ? "channels_last" : "contiguous", threads, parameters,
        processor);
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return 1;
  }
}
