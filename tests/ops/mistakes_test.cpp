// The mistakes that Spool exists for, each followed by training on the same device.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

struct SmallUNet : nn::Layer {
  static nn::Sequential block(std::int64_t in, std::int64_t out) {
    return nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1}), nn::BatchNorm2d(out), nn::SELU());
  }

  nn::Sequential& encoder1 = child("encoder1", block(3, 8));
  nn::Sequential& encoder2 = child("encoder2", block(8, 8));
  nn::ConvTranspose2d& up = child("up", nn::ConvTranspose2d(8, 8, 2, {.stride = 2}));
  nn::Conv2d& head = child("head", nn::Conv2d(16, 2, 1));

  static constexpr int line = __LINE__ + 2;
  Tensor forward(Tensor x) const override {
    x = encoder1(x);
    return head(cat({x, up(encoder2(max_pool2d(x, 2)))}, 1));
  }
};

/// A new model with a batch, all on one device.
struct Training {
  explicit Training(Device device)
      : images(noise({3, 3, 24, 24}, 1).to(DType::float32).to(device)),
        labels((images.select(1, 0) > 0).to(DType::int64)) {
    net.to(device);
  }

  double step(const Tensor& input, const Tensor& target) {
    Tape tape;
    const Tensor loss = cross_entropy(net(input), target);
    sgd.step(tape.backward(loss));
    return loss.item<double>();
  }

  Reals losses() { return {step(images, labels), step(images, labels), step(images, labels)}; }

  SmallUNet net;
  optim::SGD sgd{net, {.lr = 0.1}};
  Tensor images;
  Tensor labels;
};

/// After `mistake`, the same model and then a new one train as they would on the CPU without it.
void check_training_after(const std::function<void(Training&)>& mistake) {
  manual_seed(3);
  const Reals expected = Training(Device::cpu()).losses();
  CHECK(expected.back() < expected.front());
  for (const bool is_new : {false, true}) {
    manual_seed(3);
    Training training(accelerator());
    if (!is_new) mistake(training);
    CHECK(error_of(tensor(training.losses()), expected) < 1e-5);
  }
}

}  // namespace

TEST_CASE("a host batch meets device weights") {
  check_training_after([](Training& t) {
    const Device device = accelerator();
    CHECK(REFUSES(DeviceError, "", t.step(t.images.to(Device::cpu()), t.labels)) ==
          fmt::format("conv2d: input is on cpu but weight is on {0}\n"
                      "  input   float32[3, 3, 24, 24]  cpu\n"
                      "  weight  float32[8, 3, 3, 3]    {0}\n"
                      "  bias    float32[8]             {0}\n"
                      "  in      encoder1.0 (Conv2d)\n"
                      "  at      mistakes_test.cpp:{1}\n"
                      "  fix     move the input with .to(Device::{2}(0))",
                      device, SmallUNet::line, device == Device::sim() ? "sim" : "cuda"));
  });
}

TEST_CASE("a 0/255 mask meets a two-class loss") {
  const Tensor mask = build<std::int64_t>(
      {3, 24, 24}, [](auto out) { std::fill_n(out.begin() + (5L * 24) + 7, 861, 255); });
  for (const Device device : {Device::cpu(), accelerator()}) {
    const Tensor logits = zeros({3, 2, 24, 24}, {.device = device});
    // In this layout the first bad value in memory is not the first by its index.
    const Tensor target = mask.to(device).transpose(0, 2).contiguous().transpose(0, 2);
    const int line = __LINE__ + 1;
    const std::string text = REFUSES(ValueError, "", cross_entropy(logits, target));
    CHECK(text ==
          fmt::format("cross_entropy: target[0, 5, 7] is 255, but input has 2 classes (0 to 1)\n"
                      "  target  int64[3, 24, 24]  {}   861 of 1728 values are out of range\n"
                      "  at      mistakes_test.cpp:{}\n"
                      "  fix     if 255 means foreground, map it to 1; if it means unlabelled, "
                      "pass {{.ignore_index = 255}}",
                      device, line));
  }
  check_training_after([](Training& t) {
    REFUSES(ValueError, "is 255, but input has 2 classes", t.step(t.images, t.labels * 255));
  });
}

TEST_CASE("binary cross-entropy meets an input that is not a probability") {
  const auto mistake_on = [](Device device, float bad) {
    std::vector<float> values(640UL * 32, 0.5F);
    values[(300 * 32) + 7] = bad;
    const Tensor input = tensor(values, {640, 32}, {.device = device});
    const Tensor target = full({640, 32}, bad > 1, {.device = device});
    std::string text = REFUSES(ValueError, "binary_cross_entropy_with_logits",
                               binary_cross_entropy(input, target));
    const Tensor mended = clamp(nan_to_num(input), 0, 1);
    CHECK(binary_cross_entropy(mended, target).item<double>() ==
          doctest::Approx(std::log(2) * 20479 / 20480));
    return text.erase(text.find(to_string(device)), to_string(device).size());
  };
  check_training_after([&](Training&) {
    for (const auto& [bad, start] :
         {std::pair(1.5F, "is 1.5, but must be a probability (0 to 1)\n"),
          std::pair(-0.25F, "is -0.25, but must be a probability (0 to 1)\n"),
          std::pair(std::nextafter(1.0F, 2.0F), "is 1.0000001"), std::pair(NAN, "is NaN\n")}) {
      const std::string text = mistake_on(accelerator(), bad);
      CHECK(text.starts_with(std::string("binary_cross_entropy: input[300, 7] ") + start));
      CHECK(text == mistake_on(Device::cpu(), bad));
    }
  });
}

TEST_CASE("an index is out of range") {
  check_training_after([](Training&) {
    const Tensor table = ones({2, 3}, {.device = accelerator()});
    const auto index = [](const Integers& values) {
      return tensor(values, {1, 2}, {.device = accelerator()});
    };
    REFUSES(ValueError, "gather: index[0, 1] is 2, but dim 0 of input has size 2 (0 to 1)",
            gather(table, 0, index({0, 2})));
    REFUSES(ValueError, "does not count from the end", gather(table, 1, index({-1, 2})));
    REFUSES(ValueError, "no index is in range", gather(table.slice(0, 0, 0), 0, index({0, 0})));
    REFUSES(DTypeError, "index is float32", gather(table, 0, table));
    REFUSES(ShapeError, "index has rank 1", gather(table, 0, index({0, 0}).flatten()));
    REFUSES(ShapeError, "larger than input in dim 0",
            gather(table, 1, index({0, 0}).expand({3, 2})));
  });
}

TEST_SUITE_END();
