#include <sstream>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

TEST_CASE("a summary has each layer's shape and size, and leaves the model alone") {
  nn::Sequential net(nn::Sequential(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::Dropout()),
                     nn::Flatten(), nn::Linear(288, 10));
  net.to(accelerator());
  net[0].freeze();
  net.set_mode(Mode::train);
  const Reals before = reals(flat(net.state_dict()));
  const Reals draws = reals(default_generator().get_state());
  const nn::Summary found = summary(net, {4, 3, 8, 8});
  CHECK(reals(flat(net.state_dict())) == before);
  CHECK(reals(default_generator().get_state()) == draws);

  std::ostringstream text;
  text << found;
  CHECK(text.str() == fmt::format("{}", found));
  CHECK(
      text.str().starts_with("Layer                  Output        Parameters  Output size\n"
                             "Sequential             [4, 10]            3,130        160 B\n"
                             "  0 (Sequential)       [4, 8, 6, 6]         240      4.5 KiB\n"
                             "    0.0 (Conv2d)       [4, 8, 6, 6]         224      4.5 KiB\n"
                             "    0.1 (BatchNorm2d)  [4, 8, 6, 6]          16      4.5 KiB\n"
                             "    0.2 (Dropout)      [4, 8, 6, 6]                  4.5 KiB\n"
                             "  1 (Flatten)          [4, 288]                      4.5 KiB\n"
                             "  2 (Linear)           [4, 10]            2,890        160 B\n"
                             "3,130 parameters, 2,890 trainable; 12.3 KiB with buffers\n"));
  CHECK(found.state_bytes == ((3130 + 16) * 4) + 8);
}

TEST_CASE("a summary's memory is what the CPU takes") {
  const nn::Sequential net(nn::Linear(64, 512), nn::ReLU(), nn::Linear(512, 512), nn::Tanh(),
                           nn::Linear(512, 1));
  const nn::Summary found = summary(net, {1024, 64});
  cpu::empty_cache();
  const std::size_t before = cpu::memory_stats().allocated_bytes - found.state_bytes;
  const auto peak = [&] { return static_cast<double>(cpu::memory_stats().peak_bytes - before); };
  const Tensor x = zeros({1024, 64});
  static_cast<void>(net(x));
  CHECK(peak() == doctest::Approx(found.inference_bytes).epsilon(0.3));
  Tape tape;
  static_cast<void>(tape.backward(sum(net(x))));
  CHECK(peak() == doctest::Approx(found.training_bytes.value_or(0)).epsilon(0.2));
  CHECK(found.training_bytes > found.inference_bytes);
}

TEST_CASE("a summary takes tokens, other signatures and huge inputs, and reports mistakes") {
  const nn::Sequential text(nn::Embedding(10, 4), nn::TransformerEncoderLayer(4, 2));
  const nn::Summary found = summary(text, {100'000, 7});
  CHECK(found.rows.at(3).name == "1.self_attn");
  CHECK(found.rows.at(3).outputs.at(0) == Shape(100'000, 7, 4));
  CHECK(found.inference_bytes > 100'000L * 7 * 2048 * 4);
  CHECK(found.training_bytes > 100'000'000'000);  // Dropout needs all of attention's weights.
  CHECK(summary(nn::LSTM(3, 5), {7, 2, 3}).rows.at(0).outputs.at(0) == Shape(7, 2, 5));
  CHECK(!summary(nn::BatchNorm1d(3), {1, 3}).training_bytes);
  CHECK(!summary(nn::ReLU(), {3}).training_bytes);
  REFUSES(ShapeError, "1 (Linear)", summary(nn::Sequential(nn::ReLU(), nn::Linear(2, 2)), {4, 3}));
}

TEST_CASE("a summary takes examples of several inputs, and says how to make a tensor beside them") {
  struct Pair : nn::LayerOf<Tensor(Tensor, Tensor)> {
    nn::Embedding& words = child("words", nn::Embedding(10, 4));
    bool strays = false;
    Tensor forward(Tensor tokens, Tensor shift) const override {
      return words(tokens) + (strays ? zeros({4}) : shift);
    }
  } pair;
  const Tensor tokens = randint(0, 10, {2, 3});
  CHECK(summary(pair, tokens, ones({4})).rows.at(0).outputs.at(0) == Shape(2, 3, 4));
  CHECK(summary(pair.words, tokens).inference_bytes == summary(pair.words, {2, 3}).inference_bytes);
  pair.strays = true;
  REFUSES(DeviceError, "{.device = x.device()}", summary(pair, tokens, ones({4})));
}

TEST_SUITE_END();
