// An optimiser's arithmetic is wide enough, whatever its parameters and gradients are.

#include <cmath>
#include <memory>

#include "support.hpp"

TEST_SUITE_BEGIN("optim");

namespace {

using Make = std::function<std::unique_ptr<optim::Optimizer>(const Parameter&)>;

template <class Kind, class Options>
Make maker(const Options& options) {
  return [=](const Parameter& w) { return std::make_unique<Kind>(std::vector{w}, options); };
}

struct Plain : optim::Optimizer {
  Plain(const optim::Parameters& parameters, const optim::GroupOptions& options)
      : Optimizer(parameters, options) {}
  void update(optim::Update& u) override { u.value -= u.lr * u.gradient; }
};

std::vector<Make> built_in() {
  return {maker<optim::Adam>(optim::AdamOptions()),
          maker<optim::Adam>(optim::AdamOptions{.eps = 1e-30}),
          maker<optim::AdamW>(optim::AdamWOptions()),
          maker<optim::SGD>(optim::SGDOptions{.momentum = 0.9}),
          maker<optim::RMSprop>(optim::RMSpropOptions{.lr = 1e-3, .momentum = 0.5}),
          maker<optim::RMSprop>(optim::RMSpropOptions{.lr = 1e-3, .centered = true})};
}

void step(optim::Optimizer& optimizer, const Parameter& w, double slope) {
  Gradients grads;
  grads.set(w, full_like(w, slope));
  optimizer.step(grads);
}

/// The weight after these gradients. Halfway, the run is saved and resumed.
Tensor trained(const Make& make, DType dtype, const Reals& slopes) {
  const Parameter w("w", ones({1}, {dtype, accelerator()}));
  auto optimizer = make(w);
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    step(*optimizer, w, slopes[i]);
    if (i != slopes.size() / 2) continue;
    const StateDict saved = optimizer->state_dict();
    optimizer = make(w);
    optimizer->load_state_dict(saved);
    w.assign(w * 1);
  }
  return w.detach();
}

}  // namespace

TEST_CASE("a 16-bit parameter is the float32 one, rounded") {
  Reals slopes(60, 0.25);
  slopes[0] = 0x1p-10;
  slopes[1] = 0;
  std::vector<Make> all = built_in();
  all.push_back(maker<Plain>(optim::GroupOptions()));
  for (const Make& make : all) {
    const Tensor exact = trained(make, DType::float32, slopes);
    CHECK(exact.item<double>() < 0.99);
    for (const DType dtype : {DType::float16, DType::bfloat16})
      CHECK(reals(trained(make, dtype, slopes)) == reals(exact.to(dtype)));
  }
}

TEST_CASE("a value that was assigned replaces the optimiser's precise one") {
  const Parameter w("w", ones({2}, {DType::bfloat16}));
  optim::SGD sgd({w}, {.lr = 0x1p-10});
  for (int i = 0; i < 8; ++i) {
    step(sgd, w, 1);
    w.assign(where(arange(2) == 0, 0.25, w));
  }
  CHECK(reals(w) == Reals{0.25, 1 - 0x1p-7});
}

TEST_CASE("huge and tiny gradients give what float64 gives") {
  for (const Make& make : built_in()) {
    for (const Reals& slopes : {Reals{1e21, 1, 1, 1, 1}, Reals(5, 3e38), Reals(5, 1e-25)}) {
      CHECK(error_of(trained(make, DType::float32, slopes).to(DType::float64),
                     trained(make, DType::float64, slopes)) < 1e-6);
    }
  }
  const Parameter w("w", ones({1}, f64));
  optim::Adam adam({w});
  REFUSES(ValueError, "too large to square", step(adam, w, 1e200));
}

TEST_CASE("states of format 1 whose squares vanished or overflowed are mended") {
  // ff3eaee wrote it, after one step of Adam from a weight of 1: in float16 with a gradient of
  // 1e-3, and in float32 with 1e21.
  const StateDict saved = io::load(fixture("narrow_states_1.safetensors"));
  const auto second_step = [&](const std::string& name, double slope) {
    const Parameter w("w", saved.at(name + "_weight"));
    optim::Adam adam({w});
    adam.load_state_dict(strip_prefix(saved, name + "."));
    const auto before = w.item<double>();
    step(adam, w, slope);
    return before - w.item<double>();
  };
  CHECK(std::abs(second_step("half", 0) - 0.00067) < 0.0005);
  const double moved = second_step("huge", 1);
  CHECK((moved > 0.0005 && moved < 0.002));

  GradScaler scaler;
  scaler.load_state_dict(strip_prefix(saved, "scaler."));
  CHECK(scaler.get_scale() == 8);
}

TEST_CASE("many 16-bit gradients accumulate in float32") {
  const Parameter w("w", zeros({1}, {DType::bfloat16, accelerator()}));
  Gradients one;
  one.set(w, ones_like(w));
  Gradients total;
  for (int i = 0; i < 1024; ++i) total += one;
  CHECK(total[w].dtype() == DType::bfloat16);
  CHECK(total[w].item<double>() == 1024);
}

TEST_CASE("a loss that is not scaled once, as a whole, is refused") {
  const Parameter w("w", ones({}));
  const GradScaler scaler({.init_scale = 8});
  const GradScaler other({.init_scale = 4});
  Tape tape;
  const Tensor a = w * 2;
  REFUSES(TapeError, "are not all scaled", tape.backward(scaler.scale(a) + (w * 3)));
  REFUSES(TapeError, "are not all scaled", tape.backward(sum(stack({a, scaler.scale(a)}))));
  REFUSES(TapeError, "different scales", tape.backward(scaler.scale(a) + other.scale(a)));
  REFUSES(TapeError, "scaled already", tape.backward(scaler.scale(scaler.scale(a))));
  REFUSES(TapeError, "was given a scaled loss", tape.backward(sqrt(scaler.scale(a))));
  REFUSES(TapeError, "was given a scaled loss", tape.backward(scaler.scale(a) * scaler.scale(a)));
  Gradients grads = tape.backward((scaler.scale(a) / 2) + (scaler.scale(w) * full({}, 3.0)));
  REFUSES(ValueError, "call scaler.unscale", grads.set(w, ones({})));
  scaler.unscale(grads);
  CHECK(grads[w].item<double>() == 4);
}

TEST_CASE("a gradient that is still scaled cannot get into others") {
  const Parameter w("w", ones({}));
  const GradScaler scaler({.init_scale = 8});
  Tape first;
  Gradients scaled = first.backward(scaler.scale(w * 2));
  Tape second;
  REFUSES(ValueError, "still scaled", w * (scaled[w] / 2));
  REFUSES(ValueError, "still scaled", second.backward(w * 1, {.seed = scaled[w]}));
  REFUSES(ValueError, "still scaled", w.assign(scaled[w]));
  Gradients others;
  REFUSES(ValueError, "still scaled", others.set(w, scaled[w]));
  scaler.unscale(scaled);
  CHECK(second.backward(w * 1, {.seed = scaled[w]})[w].item<double>() == 2);
}

TEST_CASE("the scale falls at each overflow when every step has a new optimiser") {
  const Parameter w("w", ones({}));
  GradScaler scaler({.init_scale = 1024});
  for (int i = 0; i < 10; ++i) {
    optim::SGD sgd({w});
    Tape tape;
    CHECK(!scaler.step(sgd, tape.backward(scaler.scale(w * HUGE_VAL))));
  }
  CHECK(scaler.get_scale() == 8);  // The first four steps were one round.
}

TEST_CASE("two optimisers change one scaler once in an iteration, as in PyTorch") {
  const Parameter a("a", zeros({}));
  const Parameter b("b", zeros({}));
  optim::SGD of_a({a});
  optim::SGD of_b({b});
  GradScaler scaler({.init_scale = 8, .growth_interval = 2});
  const auto scaled_step = [&](optim::SGD& sgd, const Parameter& w, double slope) {
    Tape tape;
    CHECK(scaler.step(sgd, tape.backward(scaler.scale(w * slope))) == (slope == 1));
  };
  constexpr double bad = HUGE_VAL;
  Reals scales;
  for (const auto& [first, second] :
       {std::pair(1.0, 1.0), {1, 1}, {1, 1}, {1, bad}, {bad, 1}, {bad, bad}, {1, 1}, {1, 1}}) {
    scaled_step(of_a, a, first);
    const StateDict saved = scaler.state_dict();
    scaler = GradScaler({.growth_interval = 2});
    scaler.load_state_dict(saved);
    scaled_step(of_b, b, second);
    scales.push_back(scaler.get_scale());
  }
  CHECK(scales == Reals{8, 16, 16, 8, 4, 2, 2, 4});
}

TEST_CASE("a step that float16 cannot hold is refused, and changes nothing") {
  const Parameter narrow("narrow", full({2}, 65000, {DType::float16, devices().front()}));
  const Parameter wide("wide", ones({2}, {.device = devices().front()}));
  optim::SGD sgd({wide, narrow}, {.lr = 300, .momentum = 0.5});
  const auto step = [&] {
    Tape tape;
    sgd.step(tape.backward(-sum(narrow.value().to(DType::float32) + wide)));
  };
  step();
  const Tensor state = flat(sgd.state_dict());
  REFUSES(ValueError, "would take narrow beyond float16", step());
  CHECK(reals(narrow) == Reals{65280, 65280});
  CHECK(reals(wide) == Reals{301, 301});
  CHECK(reals(flat(sgd.state_dict())) == reals(state));
}

TEST_CASE("an average of parameters that 16 bits would stall is refused") {
  const Parameter slow("slow", ones({2}, {DType::bfloat16}));
  const Parameter fast("fast", full({2}, 1.25, {DType::bfloat16}));
  REFUSES(DTypeError, "would round steps of 0.01 away", lerp(slow, fast, 0.01));
  REFUSES(DTypeError, "end is a bfloat16 parameter", lerp(fast.detach(), slow, 0.99));
  CHECK(reals(lerp(slow, fast, 0.5)) == Reals{1.125, 1.125});
  CHECK(reals(lerp(slow, fast, 1)) == Reals{1.25, 1.25});
}

TEST_SUITE_END();
