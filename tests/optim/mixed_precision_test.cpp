#include <cmath>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("optim");

namespace {

struct Scaled {
  explicit Scaled(const GradScalerOptions& options = {}) : scaler(options) {}

  Gradients gradients(double slope) const {
    Tape tape;
    return tape.backward(scaler.scale(sum(w * slope)));
  }

  Parameter w{"w", zeros({1}, {.device = accelerator()})};
  optim::SGD sgd{{w}, {.lr = 1}};
  GradScaler scaler;
};

}  // namespace

TEST_CASE("Autocast is a scope on one thread, and leaves float64 alone") {
  const Tensor x = ones({2, 2});
  const auto dtype = [&] { return matmul(x, x).dtype(); };
  {
    const Autocast outer(DType::bfloat16);
    CHECK(matmul(x.to(DType::float16), x).dtype() == DType::bfloat16);
    CHECK(matmul(x.to(DType::float64), x.to(DType::float64)).dtype() == DType::float64);
    std::thread([&] { CHECK(dtype() == DType::float32); }).join();
    {
      const Autocast off(DType::bfloat16, {.enabled = false});
      CHECK(dtype() == DType::float32);
      CHECK(!Autocast::dtype());
    }
    REFUSES(DeviceError, "matmul: a is on cpu", matmul(x, x.to(accelerator())));
    REFUSES(ShapeError, "linear: input has 2 features", linear(x, ones({3, 3})));
    CHECK(dtype() == DType::bfloat16);
  }
  CHECK(dtype() == DType::float32);
  REFUSES(DTypeError, "dtype is int32", Autocast(DType::int32));
}

TEST_CASE(
    "every kind of layer runs under Autocast, near its float32 gradients, with or without a "
    "checkpoint") {
  struct Mixed : nn::Layer {
    nn::Sequential& images =
        child("images",
              nn::Sequential(nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::SiLU(),
                             nn::ConvTranspose2d(4, 4, 2), nn::GroupNorm(2, 4), nn::Conv2d(4, 4, 1),
                             nn::InstanceNorm2d(4, {.affine = true, .track_running_stats = true}),
                             nn::AvgPool2d(2), nn::Flatten(2)));
    nn::TransformerEncoderLayer& encoder =
        child("encoder", nn::TransformerEncoderLayer(4, 2, {8, 0, nn::Activation::gelu}));
    nn::LSTM& lstm = child("lstm", nn::LSTM(4, 4));
    nn::GRUCell& cell = child("cell", nn::GRUCell(4, 4));
    nn::Linear& head = child("head", nn::Linear(4, 3));
    Tensor forward(Tensor x) const override {
      x = images(x);
      return head(cell(lstm(encoder(x), {lstm(x).state}).output.select(1, 0)));
    }
  };
  manual_seed(0);
  Mixed net;
  net.to(accelerator());
  const Tensor x = noise({3, 2, 5, 5}, 1).to(DType::float32).to(accelerator());
  const auto gradients = [&](DType dtype, bool checkpoints) {
    Tape tape({.training = true});
    Tensor loss;
    {
      const Autocast autocast(dtype);
      const Tensor logits = checkpoints ? checkpoint(net, x) : net(x);
      CHECK(logits.dtype() == dtype);
      loss = cross_entropy(logits, arange(3, {.device = accelerator()}));
    }
    CHECK(loss.dtype() == DType::float32);
    return tape.backward(loss).flatten(net.parameters());
  };
  const Tensor exact = gradients(DType::float32, false);
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::float16, 0.01), {DType::bfloat16, 0.08}}) {
    const Tensor found = gradients(dtype, false);
    CHECK(found.dtype() == DType::float32);
    CHECK((norm(found - exact) / norm(exact)).item<double>() < tolerance);
    CHECK(reals(gradients(dtype, true)) == reals(found));
    const Autocast autocast(dtype);
    CHECK(net(x).dtype() == dtype);
  }
  for (const Parameter& buffer : net.buffers()) CHECK(element_size(buffer.dtype()) > 2);
}

TEST_CASE("a backward pass inside Autocast keeps the dtypes of its forward pass") {
  Tape tape;
  const Tensor x = tape.watch(full({1, 1}, 1.001F));
  const Tensor y = matmul(x, x);
  const Autocast autocast(DType::bfloat16);
  CHECK(tape.backward(y)[x].item<float>() == 2.002F);
}

TEST_CASE("scaling saves a gradient that float16 would lose") {
  for (const bool enabled : {false, true}) {
    Scaled run({.enabled = enabled});
    Tape tape;
    const Autocast autocast(DType::float16);
    const Tensor loss = sum(matmul(run.w, ones_like(run.w))) * 0x1p-30;
    CHECK(run.scaler.step(run.sgd, tape.backward(run.scaler.scale(loss))));
    CHECK(run.w.item<double>() == (enabled ? -0x1p-30 : 0));
  }
}

TEST_CASE("the scale follows PyTorch's rule, and a skipped step changes nothing") {
  Scaled run({.init_scale = 8, .growth_interval = 2});
  Reals scales;
  for (const double slope : {1.0, HUGE_VAL, 1.0, 1.0, 1.0, double{NAN}, 1.0}) {
    CHECK(run.scaler.step(run.sgd, run.gradients(slope)) == (slope == 1));
    scales.push_back(run.scaler.get_scale());
  }
  CHECK(scales == Reals{8, 4, 4, 8, 8, 4, 4});
  CHECK(run.w.item<double>() == -5);

  Scaled resumed({.growth_interval = 2});
  resumed.scaler.load_state_dict(run.scaler.state_dict());
  resumed.scaler.step(resumed.sgd, resumed.gradients(1));
  CHECK(resumed.scaler.get_scale() == 8);
}

TEST_CASE("gradients remember their scale, through sums and changes of scale") {
  Scaled run({.init_scale = 8});
  Gradients total;
  total += run.gradients(1);
  const Gradients overflowed = run.gradients(INFINITY);
  CHECK(!run.scaler.step(run.sgd, overflowed));
  CHECK(!run.scaler.step(run.sgd, overflowed));
  CHECK(run.scaler.get_scale() == 4);
  total += run.gradients(2);
  CHECK(total[run.w].item<double>() == 24);
  REFUSES(ValueError, "call scaler.unscale", total.clip_norm(1));
  REFUSES(ValueError, "still scaled by 8", run.sgd.step(total));
  run.scaler.unscale(total);
  run.scaler.unscale(total);
  CHECK(total.clip_norm(1) == 3);
  CHECK(run.scaler.step(run.sgd, total));
  CHECK(run.w.item<double>() == doctest::Approx(-1));
}

TEST_CASE("mistakes in scaling") {
  Scaled run;
  Tape tape;
  const Tensor loss = sum(run.w);
  static_cast<void>(run.scaler.scale(loss));
  REFUSES(ValueError, "scaler.scale(loss)", run.scaler.step(run.sgd, tape.backward(loss)));
  // NaN that no scale mends is not skipped for ever.
  for (int i = 0; i < 30; ++i) CHECK(!run.scaler.step(run.sgd, run.gradients(NAN)));
  REFUSES(ValueError, "the gradient of w is not finite",
          run.scaler.step(run.sgd, run.gradients(NAN)));
  REFUSES(ValueError, "backoff_factor is 2", GradScaler({.backoff_factor = 2}));
  run.w = Parameter("half", zeros({1}, {DType::float16}));
  REFUSES(DTypeError, "keep the model in float32", run.scaler.step(run.sgd, run.gradients(1)));
}

TEST_CASE("many 16-bit gradients of one tensor add in float32") {
  Tape tape;
  const Tensor w = tape.watch(ones({2}, {DType::bfloat16, accelerator()}));
  const Tensor gradient =
      tape.backward(sum(stack(Tensors(1024, w))) + sum(w.slice(0, 1)) * 1024)[w];
  CHECK(gradient.dtype() == DType::bfloat16);
  CHECK(reals(gradient) == Reals{1024, 2048});
}

TEST_CASE("a saturated sigmoid still has a gradient under Autocast") {
  const Autocast autocast(DType::float16);
  const auto loss = [](const Tensor& x) { return binary_cross_entropy(sigmoid(x), zeros({1})); };
  CHECK(grad(loss)(full({1}, 10, {DType::float16})).item<double>() ==
        doctest::Approx(1).epsilon(0.01));
}

TEST_CASE("a user's optimiser may keep float32 state for a 16-bit parameter") {
  struct WithMaster : optim::Optimizer {
    explicit WithMaster(const optim::Parameters& parameters)
        : Optimizer(parameters, {.lr = 0x1p-12}) {}
    void update(optim::Update& u) override {
      if (u.step == 1) u.state["master"] = u.value.to(DType::float32);
      u.state["master"] -= u.lr * u.gradient;
      u.value = u.state["master"].to(u.value.dtype());
    }
  };
  const Parameter w("w", ones({1}, {DType::bfloat16}));
  WithMaster optimizer({w});
  for (int step = 0; step < 64; ++step) {
    optimizer.load_state_dict(optimizer.state_dict());
    Tape tape;
    optimizer.step(tape.backward(sum(w)));
  }
  CHECK(w.item<double>() == 1 - 0x1p-6);
}

TEST_CASE("tape.grad refuses a scaled loss, whose gradients nothing would unscale") {
  const Parameter w("w", full({}, 3.0));
  const GradScaler scaler;
  Tape tape;
  const Tensor loss = square(w);
  REFUSES(TapeError, "output is a scaled loss", tape.grad(scaler.scale(loss), w));
  Gradients gradients = tape.backward(scaler.scale(loss + square(tape.grad(loss, w))));
  scaler.unscale(gradients);
  CHECK(reals(gradients[w]) == Reals{30});
}

TEST_SUITE_END();
