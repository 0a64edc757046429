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
    CHECK(REFUSES(DeviceError, "input is on cpu", t.step(t.images.to(Device::cpu()), t.labels)) ==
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
    const std::string text = REFUSES(ValueError, "is 255", cross_entropy(logits, target));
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

TEST_CASE("every op that takes an index checks it") {
  for (const Device device : devices()) {
    const Tensor table = ones({2, 3}, {.device = device});
    for (const int bad : {2, -1, -100}) {
      const Tensor index = tensor<int>({0, bad}, {2}, {.device = device});
      const std::string text = fmt::format("is {}, but dim 0 of", bad);
      REFUSES(ValueError, fmt::format("embedding: input[1] {} weight has size 2", text),
              embedding(index, table));
      REFUSES(ValueError, "index_select: index[1] " + text, index_select(table, 0, index));
      REFUSES(ValueError, "index_add: index[1] " + text, index_add(table, 0, index, table));
      REFUSES(ValueError, "scatter: index[0, 1] " + text, scatter(table, 0, index.unsqueeze(0), 5));
      REFUSES(ValueError, "scatter_add: index[0, 1] " + text,
              scatter_add(table, 0, index.unsqueeze(0), table));
    }
    CHECK(sum(table).item<double>() == 6);
  }
}

TEST_CASE("bad weights, chances and divisors") {
  for (const Device device : devices()) {
    const auto values = [&](std::initializer_list<float> list) { return tensor(list).to(device); };
    REFUSES(ValueError, "input[1] is -1, but weights must be", multinomial(values({1, -1}), 1));
    REFUSES(ValueError, "input[0] is nan", multinomial(values({NAN, 1}), 1));
    REFUSES(ValueError, "input[1] has 0 weights above 0",
            multinomial(values({1, 1, 0, 0}).reshape({2, 2}), 1));
    REFUSES(ValueError, "has 1 weights above 0, but needs 2", multinomial(values({1, 0}), 2));
    REFUSES(ValueError, "input[0] is 1.5, but must be a probability", bernoulli(values({1.5})));
    const Tensor whole = values({4, 0}).to(DType::int32);
    REFUSES(ValueError, "other[1] is 0, and integers cannot be divided by 0", 7 % whole);
    REFUSES(ValueError, "other is 0", floor_divide(whole, 0));
    CHECK((full({}, INT64_MIN, {.device = device}) % -1).item<int>() == 0);
  }
}

TEST_CASE("labels are resized by their pixels' centres, and never blended") {
  for (const Device device : devices()) {
    const Tensor labels = tensor<std::int64_t>({0, INT64_MAX}, {1, 1, 1, 2}, {.device = device});
    CHECK(integers(interpolate(labels, {.size = {1, 3}})) == Integers{0, INT64_MAX, INT64_MAX});
    REFUSES(DTypeError, "resize labels with InterpolationMode::nearest",
            interpolate(labels, {.size = 3, .mode = InterpolationMode::bilinear}));
  }
}

TEST_CASE("a query that may see no key gives zeros, and has zero gradients") {
  for (const Device device : devices()) {
    const Tensor mask =
        tensor<float>({-INFINITY, -INFINITY, 0, -INFINITY}, {2, 2}, {.device = device});
    for (const Tensor& either : {mask, mask == 0}) {
      const Tensor x = noise({2, 3}, 1).to(DType::float32).to(device);
      const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
        return scaled_dot_product_attention(q, k, v, either);
      };
      const auto [out, gradients] = vjp(attend, {x, x, x}, ones_like(x));
      CHECK(error_of(out, stack({zeros_like(x.select(0, 0)), x.select(0, 0)})) == 0);
      CHECK(reals(gradients[0]) == Reals(6, 0));
      CHECK(reals(gradients[1]) == Reals(6, 0));
      CHECK(reals(gradients[2]) == Reals{1, 1, 1, 0, 0, 0});
    }
  }
}

TEST_CASE("empty braces are options, and never the number 0") {
  const Tensor x = tensor<float>({4, 3, 2, 1}, {2, 2});
  CHECK(reals(sort(x, {}).values) == Reals{3, 4, 1, 2});
  CHECK(integers(argsort(x, {})) == Integers{1, 0, 1, 0});
  CHECK(reals(topk(x, 1, {}).values) == Reals{4, 2});
  CHECK(eye(3, {}).shape() == Shape(3, 3));
}

TEST_SUITE_END();
