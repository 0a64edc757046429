#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

struct Block : nn::Layer {
  nn::Conv2d& first = child("first", nn::Conv2d(4, 4, 3, {.padding = 1, .bias = false}));
  nn::BatchNorm2d& first_norm = child("first_norm", nn::BatchNorm2d(4));
  nn::Conv2d& second = child("second", nn::Conv2d(4, 4, 3, {.padding = 1, .bias = false}));
  nn::BatchNorm2d& second_norm = child("second_norm", nn::BatchNorm2d(4));

  Tensor forward(Tensor x) const override {
    const Tensor hidden = dropout(relu(first_norm(first(x))), {.p = 0.25, .training = training()});
    return relu(x + second_norm(second(hidden)));
  }
};

/// What one step of a residual net leaves behind.
struct Outcome {
  Reals gradients;
  Reals buffers;
  Reals next_draw;
};

class Residual : public nn::ModuleList {
 public:
  Residual(int blocks, Device device) {
    manual_seed(0);
    for (int i = 0; i < blocks; ++i) append(Block());
    to(device);
  }

  Tensor loss(Tensor x, bool checkpoints) const {
    for (const nn::Layer& block : *this) x = checkpoints ? checkpoint(block, x) : block(x);
    return mean(square(x));
  }

  Outcome step(bool checkpoints, const std::function<void()>& before_backward = [] {}) const {
    Tape tape({.training = true});
    const Tensor value =
        loss(randn({2, 4, 5, 5}, {.device = parameters()[0].device()}), checkpoints);
    const std::vector<Parameter> trained = parameters();
    before_backward();
    Outcome outcome = {reals(tape.backward(value).flatten(trained)), {}, reals(rand({2}))};
    for (const Parameter& buffer : buffers()) {
      for (const double number : reals(buffer)) outcome.buffers.push_back(number);
    }
    return outcome;
  }
};

void check_same(const Outcome& a, const Outcome& b) {
  CHECK(a.gradients == b.gradients);
  CHECK(a.buffers == b.buffers);
  CHECK(a.next_draw == b.next_draw);
}

/// The most memory that a step takes beyond what was there before it.
double peak_of_step(bool checkpoints, Device device) {
  const bool is_meta = device == Device::meta();
  const auto stats = is_meta ? meta::memory_stats : cpu::memory_stats;
  const Residual net(32, device);
  const Tensor x = randn({4, 4, 64, 64}, {.device = device});
  is_meta ? meta::reset_peak_memory_stats() : cpu::empty_cache();
  const std::size_t before = stats().allocated_bytes;
  Tape tape({.training = true});
  static_cast<void>(tape.backward(net.loss(x, checkpoints)));
  return static_cast<double>(stats().peak_bytes - before);
}

Tensor number(double value) { return full({}, value, {DType::float64, devices().front()}); }

}  // namespace

TEST_CASE(
    "32 residual blocks with dropout and batch norm keep their gradients, buffers and draws") {
  const Device device = devices().front();
  const Outcome plain = Residual(32, device).step(false);
  check_same(Residual(32, device).step(true), plain);
  CHECK(plain.gradients.front() != 0);
}

TEST_CASE("with checkpoints those blocks take under a third of the memory") {
  for (const Device device : {Device::cpu(), Device::meta()}) {
    const double plain = peak_of_step(false, device);
    const double saving = peak_of_step(true, device);
    INFO(fmt::format("{} against {} bytes on {}", saving, plain, device));
    CHECK(saving < plain / 3);
  }
}

TEST_CASE("the second run has the first one's mode, trainable parameters and buffers") {
  const auto outcome = [](bool checkpoints, Mode mode) {
    Residual net(2, devices().front());
    net.set_mode(mode);
    return net.step(checkpoints, [&] {
      net.set_mode(mode == Mode::eval ? Mode::train : Mode::eval);
      net.freeze();
      for (const Parameter& buffer : net.buffers()) buffer.assign(buffer + 1);
    });
  };
  for (const Mode mode : {Mode::train, Mode::eval})
    check_same(outcome(true, mode), outcome(false, mode));
}

TEST_CASE("a generator of one's own is replayed too, and not advanced again") {
  Generator generator(5);
  Tape tape;
  const Tensor x = tape.watch(number(1).expand({64}));
  const Tensor y = checkpoint(
      [&](const Tensor& t) { return dropout(t, {.training = true, .generator = &generator}); }, x);
  const Integers state = integers(generator.get_state());
  CHECK(reals(tape.backward(sum(y))[x]) == reals(y));
  CHECK(integers(generator.get_state()) == state);
}

TEST_CASE("captured tensors get gradients, and several results may be returned") {
  const Parameter w("w", number(5));
  Tape tape;
  const Tensor a = tape.watch(number(2));
  const Tensor captured = square(a);
  const auto [first, second] = checkpoint(
      [captured, w](const Tensor& x, const Tensor& y) { return std::pair(x * captured, y * w); },
      {a, number(3)});
  const Gradients gradients = tape.backward(first + second);
  CHECK(gradients[a].item<double>() == 12);
  CHECK(gradients[w].item<double>() == 3);
}

TEST_CASE("checkpoints nest, and hold transforms") {
  const auto cube = [](const Tensor& x) {
    return checkpoint([](const Tensor& t) { return square(t) * t; }, x);
  };
  const auto f = [=](const Tensor& x) {
    return checkpoint([=](const Tensor& t) { return cube(t) * grad(cube)(t); }, x);
  };
  CHECK(grad(f)(number(2)).item<double>() == 240);  // f is 3 x^5.
  CHECK(hessian(f, number(2)).item<double>() == 480);
  Tape tape;
  const Tensor x = tape.watch(number(2));
  CHECK(tape.backward(tape.grad(tape.grad(f(x), x), x))[x].item<double>() == 720);
}

TEST_CASE("a borrowed input may be refilled before the sweep") {
  std::vector<double> buffer = {3};
  const Parameter w("w", ones({1}, f64));
  Tape tape;
  const Tensor y =
      checkpoint([&](const Tensor& x) { return x * w; }, borrow(std::span(buffer), {1}));
  buffer[0] = 10;
  CHECK(tape.backward(y)[w].item<double>() == 3);
}

TEST_CASE("a second run that would not be the first one is refused") {
  const Parameter w("w", number(5));
  const Parameter other("other", number(6));
  const Parameter* used = &w;
  double factor = 2;
  Tensor shift;
  const auto run = [&](const std::function<void()>& change) {
    Tape tape;
    const Tensor x = tape.watch(number(2));
    shift = x + 1;
    const Tensor y =
        checkpoint([&](const Tensor& t) { return sin((t + shift) * *used * factor); }, x);
    change();
    return tape.backward(y);
  };
  const std::string text =
      REFUSES(TapeError, "w has changed since the checkpoint's function read it",
              run([&] { w.assign(number(1)); }));
  CHECK(text.starts_with("checkpoint (backward)"));
  REFUSES(TapeError, "did not repeat the mul at checkpoint_test.cpp", run([&] { factor = 3; }));
  REFUSES(TapeError, "did not repeat the mul", run([&] { used = &other; }));
  REFUSES(TapeError, "did not repeat the add", run([&] { shift = shift * 2; }));
  CHECK(run([] {}).contains(other));
}

TEST_SUITE_END();
