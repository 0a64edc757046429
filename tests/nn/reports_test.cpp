// The five mistakes that Spool exists for, in small forms of the programs that first met them. Each
// gets its error, and then the mended program trains on the same device.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

nn::Sequential block(std::int64_t in, std::int64_t out, bool selu = false) {
  nn::Sequential layers(nn::Conv2d(in, out, 3, {.padding = 1}), nn::BatchNorm2d(out));
  selu ? void(layers.append(nn::SELU())) : void(layers.append(nn::ReLU()));
  return layers;
}

struct UNet : nn::Layer {
  UNet(std::int64_t classes, bool selu) : classes(classes), selu(selu) { to(accelerator()); }

  std::int64_t classes;
  bool selu;
  nn::Sequential& encoder = child("encoder", block(3, 4, selu));
  nn::Sequential& middle =
      child("middle", nn::Sequential(nn::MaxPool2d(2), block(4, 8, selu), nn::Dropout2d(0.1)));
  nn::ConvTranspose2d& up = child("up", nn::ConvTranspose2d(8, 4, 2, {.stride = 2}));
  nn::Sequential& decoder =
      child("decoder", nn::Sequential(block(8, 4, selu), nn::Conv2d(4, classes, 1)));

  Tensor forward(Tensor x) const override {
    x = encoder(x);
    return decoder(cat({x, up(middle(x))}, 1));
  }
};

/// It doubles its channels at each pooling, and halves them on the way back.
nn::Sequential encoder_decoder(std::int64_t least, std::int64_t most) {
  nn::Sequential net;
  net.append(block(3, least));
  for (std::int64_t width = least; width < most; width *= 2)
    net.append(nn::Sequential(nn::MaxPool2d(2), block(width, 2 * width)));
  for (std::int64_t width = most; width > least; width /= 2)
    net.append(nn::Sequential(nn::Upsample({.scale_factor = 2}), block(width, width / 2)));
  net.append(nn::Conv2d(least, 2, 1));
  net.to(accelerator());
  return net;
}

/// Images whose top rows are brighter, by more in each image, and a mask of those rows.
struct Batch {
  explicit Batch(std::int64_t side = 8)
      : mask((arange(side).reshape({1, side, 1}) < (arange(1, 4).reshape({3, 1, 1}) * (side / 4)))
                 .expand({3, side, side})
                 .to(accelerator())),
        images(mask.unsqueeze(1) +
               (noise({3, 3, side, side}, 1) / 4).to(DType::float32).to(accelerator())) {
    manual_seed(1);
  }
  Tensor mask;
  Tensor images;
};

double step_on(optim::Optimizer& optimizer, const std::function<Tensor()>& find_loss) {
  Tape tape;
  const Tensor loss = find_loss();
  optimizer.step(tape.backward(loss));
  return loss.item<double>();
}

void check_trains(const std::function<double()>& step, int steps = 8) {
  const double first = step();
  for (int i = 2; i < steps; ++i) step();
  CHECK(step() < 0.8 * first);
}

void check_mask_of_255(std::int64_t least, std::int64_t most, std::int64_t side) {
  const Batch batch(side);
  const auto step_of = [&](const nn::Sequential& net, optim::Adam& adam, const Tensor& target) {
    return step_on(adam, [&] { return cross_entropy(net(batch.images), target); });
  };
  const nn::Sequential net = encoder_decoder(least, most);
  optim::Adam adam(net);
  REFUSES(ValueError, "target[0, 0, 0] is 255, but input has 2 classes",
          step_of(net, adam, batch.mask * 255));

  const nn::Sequential fresh = encoder_decoder(least, most);
  optim::Adam fresh_adam(fresh, {.lr = 0.1 / static_cast<double>(least)});
  check_trains([&] { return step_of(fresh, fresh_adam, batch.mask * 255 == 255); });
}

}  // namespace

TEST_CASE("1: a SELU U-Net is moved, and its batch is left on the host") {
  const Batch batch;
  const Tensor target =
      one_hot(batch.mask.to(DType::int64), 2).permute({0, 3, 1, 2}).to(DType::int32);
  struct Run {
    UNet net{2, true};
    optim::RMSprop rmsprop{net, {.lr = 2e-3, .momentum = 0.9}};
    optim::StepLR schedule{rmsprop, 3, {.gamma = 0.5}};
    io::TrainingState state{{"model", net}, {"optimizer", rmsprop}, {"schedule", schedule}};
  };
  const auto step = [&](Run& run, const Tensor& images) {
    const double loss = step_on(run.rmsprop, [&] {
      const Tensor logits = run.net(images);
      return cross_entropy(logits, target) + dice_loss(softmax(logits, 1), target);
    });
    run.schedule.step();
    return loss;
  };
  Run run;
  const std::string text =
      REFUSES(DeviceError, "conv2d: input is on cpu but weight is on " + to_string(accelerator()),
              step(run, batch.images.to(Device::cpu())));
  CHECK(has(text, "encoder.0 (Conv2d)"));

  const TempDir dir;
  check_trains([&] {
    if (run.schedule.steps() % 3 == 0) run.state.save(dir / "run");
    return step(run, batch.images);
  });
  Run resumed;
  resumed.state.load(dir / "run");
  while (resumed.schedule.steps() < run.schedule.steps()) step(resumed, batch.images);
  CHECK(reals(flat(resumed.net.state_dict())) == reals(flat(run.net.state_dict())));
}

TEST_CASE("2: an encoder and decoder of two classes meets a mask of 0 and 255") {
  check_mask_of_255(4, 8, 24);
}

TEST_CASE("2, with its full 64 to 1,024 channels" * doctest::test_suite("huge") * doctest::skip()) {
  check_mask_of_255(64, 1024, 48);
}

TEST_CASE("3: binary cross-entropy meets an output that is not a probability") {
  const Batch batch;
  const Tensor target = batch.mask.unsqueeze(1);
  const UNet net(1, false);
  optim::Adam adam(net, {.lr = 0.03});
  const Tensor first = arange(8, {.device = accelerator()}) == 0;
  const auto step = [&](const std::function<Tensor(const Tensor&)>& spoil, bool mends) {
    return step_on(adam, [&] {
      const Tensor output = spoil(sigmoid(net(batch.images)));
      return binary_cross_entropy(mends ? clamp(nan_to_num(output), 0, 1) : output, target);
    });
  };
  const auto with_nan = [&](const Tensor& p) { return where(first && !target, NAN, p); };
  const auto stretched = [](const Tensor& p) { return p + 0.75; };
  CHECK(
      has(REFUSES(ValueError, "but must be a probability", step(stretched, false)), "with_logits"));
  REFUSES(ValueError, "is -0.", step([](const Tensor& p) { return p - 1; }, false));
  CHECK(has(REFUSES(ValueError, "input[0, 0, 2, 0] is NaN", step(with_nan, false)), "with_logits"));
  check_trains([&] { return step(with_nan, true); });
}

TEST_CASE("4: focal plus Dice loss under autocast meets a label one past the last class") {
  const Batch batch;
  const Tensor labels = batch.mask * 20;
  int line = 0;
  const auto step = [&](const UNet& net, optim::Optimizer& optimizer, GradScaler& scaler) {
    Tape tape;
    const Autocast autocast(DType::float16);
    const Tensor logits = net(batch.images);
    CHECK(logits.dtype() == DType::float16);
    line = __LINE__ + 1;
    Tensor loss = focal_loss(logits, labels);
    loss += dice_loss(softmax(logits, 1), labels);
    Gradients gradients = tape.backward(scaler.scale(loss));
    scaler.unscale(gradients);
    gradients.clip_norm(1);
    scaler.step(optimizer, gradients);
    return loss.item<double>();
  };
  for (const std::int64_t classes : {20, 21}) {
    const UNet net(classes, false);
    optim::AdamW adam(net, {.lr = 0.05});
    GradScaler scaler;
    if (classes == 21) {
      check_trains([&] { return step(net, adam, scaler); }, 10);
    } else {
      const std::string text =
          REFUSES(ValueError, "focal_loss: target[0, 0, 0] is 20, but input has 20 classes",
                  step(net, adam, scaler));
      CHECK(has(text, fmt::format("reports_test.cpp:{}\n", line)));
      CHECK(has(text, "label 20 needs 21 classes"));
    }
  }
}

TEST_CASE("5: Dice loss of a sigmoid output against boolean or one-hot targets") {
  for (const Shape& shape : {Shape(3, 5), Shape(2, 3, 4, 4)}) {
    const Tensor p = abs(noise(shape, 1)).to(accelerator());
    const Tensor t = (noise(shape, 2) > 0).to(accelerator());
    const Dims others = shape.size() == 2 ? Dims(0) : Dims(0, 2, 3);
    const Tensor above = (2 * sum(p * t, others, {.keepdim = true})) + 1;
    const Tensor below = sum(square(p) + t, others, {.keepdim = true}) + 1;
    const Tensor expected = ((2 * p * above) - (2 * below * t)) / square(below) / shape[1];
    for (const DType dtype : {DType::boolean, DType::int32}) {
      Tape tape;
      const Tensor x = tape.watch(p);
      const Tensor loss = dice_loss(x, t.to(dtype), {.squared = true});
      const auto on_entry = [](const EntryInfo& entry) {
        CHECK(entry.gradient.dtype() == DType::float64);
      };
      CHECK(error_of(tape.backward(loss, {.on_entry = on_entry})[x], expected) < 1e-15);
    }
  }
  const Batch batch;
  const UNet net(1, false);
  optim::Adam adam(net, {.lr = 0.03});
  const auto step = [&](const Tensor& target) {
    return step_on(
        adam, [&] { return dice_loss(sigmoid(net(batch.images)), target, {.squared = true}); });
  };
  REFUSES(ShapeError, "add the channel dim", step(batch.mask));
  check_trains([&] { return step(batch.mask.unsqueeze(1)); });
}

TEST_SUITE_END();
