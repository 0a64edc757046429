#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

using namespace nn::init;

TEST_CASE("each initialiser has its formula's mean, deviation and bound") {
  manual_seed(0);
  const Parameter w("w", zeros({40, 20, 3, 3}, {.device = accelerator()}));
  constexpr double fan_in = 180;
  constexpr double fan_out = 360;
  const auto check = [&](double centre, double deviation, bool is_uniform) {
    CHECK(std::abs(mean(w).item<double>() - centre) < 0.04 * deviation);
    CHECK(stddev(w).item<double>() / deviation == doctest::Approx(1).epsilon(0.015));
    const double reach = amax(abs(w - centre)).item<double>() / deviation;
    CHECK((is_uniform ? std::abs(reach - std::sqrt(3)) < 0.01 : reach > 3));
  };
  uniform_(w, {.a = 1, .b = 3});
  check(2, 2 / std::sqrt(12), true);
  normal_(w, {.mean = -1, .std = 0.02});
  check(-1, 0.02, false);
  xavier_uniform_(w, {.gain = calculate_gain(Nonlinearity::tanh)});
  check(0, 5.0 / 3 * std::sqrt(2 / (fan_in + fan_out)), true);
  xavier_normal_(w);
  check(0, std::sqrt(2 / (fan_in + fan_out)), false);
  kaiming_uniform_(w, {.a = std::sqrt(5)});
  check(0, 1 / std::sqrt(3 * fan_in), true);
  kaiming_normal_(w, {.mode = FanMode::fan_out, .nonlinearity = Nonlinearity::relu});
  check(0, std::sqrt(2 / fan_out), false);

  trunc_normal_(w, {.std = 2, .a = 0, .b = 100});
  CHECK(amin(w).item<double>() >= 0);
  CHECK(mean(w).item<double>() == doctest::Approx(2 * std::sqrt(2 / M_PI)).epsilon(0.02));
  constant_(w, 0.5);
  CHECK(sum(w).item<double>() == 3600);
  ones_(w);
  CHECK(sum(w).item<double>() == 7200);
  zeros_(w);
  CHECK(!any(w).item<bool>());
}

TEST_CASE("orthogonal_ makes the shorter side orthonormal") {
  for (const Shape& shape : {Shape(5, 5), Shape(3, 2, 4), Shape(9, 4)}) {
    const Parameter w("w", zeros(shape, {DType::float64, accelerator()}));
    orthogonal_(w, {.gain = 2});
    const Tensor rows = shape[0] == 9 ? w.transpose(0, 1) : w.flatten(1);
    CHECK(error_of(linear(rows, rows), 4 * eye(rows.size(0))) < 1e-14);
  }
}

TEST_CASE("apply reaches every module, children first") {
  nn::Sequential net(nn::Linear(2, 2), nn::Sequential(nn::ReLU(), nn::Linear(2, 2)));
  std::vector<const nn::Module*> seen;
  net.apply([&](nn::Module& module) {
    seen.push_back(&module);
    if (const auto* layer = dynamic_cast<nn::Linear*>(&module))
      ones_(layer->weight), zeros_(layer->bias);
  });
  CHECK(seen.size() == 5);
  CHECK(seen.back() == &net);
  CHECK(reals(net(ones({2}))) == Reals{4, 4});
}

TEST_CASE("an initialiser refuses what it cannot fill, and changes nothing") {
  const nn::Linear layer(2, 2);
  const StateDict before = layer.state_dict();
  REFUSES(ShapeError, "bias is [2], but must have at least 2 dims", xavier_uniform_(layer.bias));
  REFUSES(ShapeError, "at least 2 dims", orthogonal_(layer.bias));
  REFUSES(ValueError, "a layer with no bias", zeros_(Parameter()));
  REFUSES(ValueError, "deviation -1", normal_(layer.weight, {.std = -1}));
  REFUSES(ValueError, "from 1 to 0", uniform_(layer.weight, {1, 0}));
  REFUSES(ValueError, "under 1%", trunc_normal_(layer.weight, {.a = 5, .b = 6}));
  REFUSES(DTypeError, "is int64", normal_(nn::BatchNorm1d(1).num_batches_tracked));
  CHECK(error_of(layer.weight, before.at("weight")) == 0);
}

TEST_SUITE_END();
