// Published weights, in models written with the public API. scripts/check-pretrained runs peer.py
// before and after this.

#include <cstdlib>

#include "common/resnet.hpp"
#include "pretrained/gpt2.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("pretrained");

namespace {

void check_against_pytorch(const std::string& name, nn::Layer&& model,
                           const nn::LoadStateOptions& options) {
  const char* folder = std::getenv("SPOOL_PRETRAINED");
  REQUIRE(folder != nullptr);
  const std::string stem = fmt::format("{}/{}", folder, name);
  const Device device = devices().front();
  model.load_state_dict(io::load(io::load_metadata(stem + ".expected").at("weights")), options);
  model.to(device);
  const StateDict pytorch = io::load(stem + ".expected", {.device = device});
  const Tensor& input = pytorch.at("input");
  const double error = error_of(model(input), pytorch.at("output"));
  fmt::print("{} on {}: {:.1e} from PyTorch's output\n", name, device, error);
  CHECK(error < 1e-4);

  // After a step of training, the file that goes back is not the one that came.
  optim::SGD sgd(model, {.lr = 1e-4});
  Tape tape;
  sgd.step(tape.backward(mean(logsumexp(model(input), -1))));
  CHECK(error_of(model(input), pytorch.at("output")) > 1e-3);
  io::save(stem + ".safetensors", model.state_dict());
  io::save(stem + ".trained", {{"output", model(input)}});
}

}  // namespace

TEST_CASE("ResNet-18" * doctest::skip()) {
  check_against_pytorch("resnet18", resnet::ResNet18(), {});
}

TEST_CASE("DistilGPT2" * doctest::skip()) {
  nn::LoadStateOptions options;  // The file also holds each layer's causal mask.
  for (int i = 0; i < pretrained::gpt_layers; ++i)
    options.skip.push_back(fmt::format("transformer.h.{}.attn.bias", i));
  check_against_pytorch("distilgpt2", pretrained::DistilGpt2(), options);
}

TEST_SUITE_END();
