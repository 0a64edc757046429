// Whole models, in and out. scripts/check-onnx runs models.py before this, and runtime.py after.

#include <filesystem>

#include "common/resnet.hpp"
#include "onnx/exchange.hpp"
#include "pretrained/gpt2.hpp"

TEST_SUITE_BEGIN("onnx-models");

namespace {

std::string in_folder(const std::string& name) {
  return exchange::folder_in("SPOOL_ONNX_MODELS") + "/" + name;
}

}  // namespace

TEST_CASE("others' models give what ONNX Runtime gives, and can be exported again" *
          doctest::skip()) {
  const std::vector<std::string> stems = exchange::models_in(in_folder(""));
  CHECK(stems.size() >= 9);
  for (const std::string& stem : stems) {
    const std::string name = std::filesystem::path(stem).filename();
    INFO(name);
    const onnx::Model model = onnx::load(stem + ".onnx", {devices().front()});
    const std::vector<exchange::Trial> trials = exchange::trials_of(stem, devices().front());
    double worst = 0;
    for (const exchange::Trial& trial : trials)
      worst = std::max(worst, error_of(flat(model(trial.inputs)), flat(trial.outputs)));
    CHECK(worst <= 1e-4);
    fmt::print("{}: {:.1e} from ONNX Runtime\n", name, worst);

    // After some steps of training, the file that goes back is not the one that came.
    optim::Adam adam(model, {.lr = 1e-5});
    const auto loss = [&] { return mean(square(model(trials[0].inputs)[0] - 1)); };
    const auto before = loss().item<double>();
    for (int step = 0; step < 3; ++step) {
      Tape tape;
      adam.step(tape.backward(loss()));
    }
    CHECK(loss().item<double>() < before);
    std::vector<exchange::Trial> tuned = trials;
    for (exchange::Trial& trial : tuned) trial.outputs = model(trial.inputs);
    onnx::SaveOptions options = {.dynamic = {}};
    const Shape shape = model.inputs()[0].shape.value_or(Shape());
    for (std::int64_t d = 0; d < std::ssize(shape); ++d) {
      if (shape[d] < 0) options.dynamic.push_back({fmt::format("dim{}", d), d});
    }
    CHECK_NOTHROW(exchange::check_export(
        "tuned " + name, [&](const Tensors& x) { return model(x); }, trials[0].inputs, options,
        tuned));
  }
}

TEST_CASE("ResNet-18, from a file of torch.save" * doctest::skip()) {
  resnet::ResNet18 net;
  net.load_state_dict(strip_prefix(io::load(in_folder("resnet18.pt")), "model."));
  exchange::check_export("resnet18", net, {randn({1, 3, 224, 224}), randn({3, 3, 150, 201})},
                         {.dynamic = {{"batch", 0}, {"height", 2}, {"width", 3}}});
}

TEST_CASE("DistilGPT2, from a file of torch.save" * doctest::skip()) {
  pretrained::DistilGpt2 net;
  net.load_state_dict(io::load(in_folder("distilgpt2.bin")));
  exchange::check_export(
      "distilgpt2", net,
      {randint(0, 50257, {1, 8}), randint(0, 50257, {2, 139}), randint(0, 50257, {3, 1})},
      {.dynamic = {{"batch", 0}, {"length", 1}}});
}

TEST_CASE("weights that one file cannot hold go to a second" * doctest::skip()) {
  const nn::Sequential net(nn::Linear(3, 17'001), nn::Tanh(), nn::Linear(17'001, 32'000));
  exchange::check_export("large", net, {randn({2, 3}), randn({1, 3})});
}

TEST_SUITE_END();
