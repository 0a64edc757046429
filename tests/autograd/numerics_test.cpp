#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

TEST_CASE("CheckNumerics stops at the forward op that makes a NaN, and takes no buffer") {
  for (const Device device : devices()) {
    Tensor x = tensor<float>({4, -1, -9}).to(device);
    {
      const CheckNumerics check;
      const std::string text = REFUSES(ValueError, "sqrt: result[1] is NaN", sqrt(std::move(x)));
      CHECK(has(text, "2 of 3 values are NaN"));
      REFUSES(ValueError, "softmax: result[0] is NaN",
              softmax(full({2}, -INFINITY, {.device = device}), 0));
    }
    CHECK(reals(x) == Reals{4, -1, -9});  // NOLINT(bugprone-use-after-move)
    CHECK(std::isnan(sum(sqrt(x)).item<double>()));
  }
}

TEST_CASE("it lets infinities through, and a NaN that was there before, so that it can be mended") {
  const Tensor x = tensor<float>({NAN, 0}).to(devices().front());
  const CheckNumerics check;
  CHECK(reals(nan_to_num(log(x), {.neginf = -5})) == Reals{0, -5});
}

TEST_CASE("in the reverse sweep it names the forward line") {
  for (const Device device : devices()) {
    const Parameter w("w", zeros({2}, {.device = device}));
    constexpr int line = __LINE__ + 3;
    const auto gradients = [&] {
      Tape tape;
      return tape.backward(sqrt(sum(w * w)));
    };
    optim::SGD sgd({w}, {.lr = 0.1});
    REFUSES(ValueError, "w", sgd.step(gradients()));
    const CheckNumerics check;
    CHECK(has(REFUSES(ValueError, "mul (backward): gradient[0] is NaN", gradients()),
              fmt::format("numerics_test.cpp:{}", line)));
    CHECK(reals(grad([](const Tensor& x) { return norm(x); })(w)) == Reals{0, 0});
  }
}

TEST_CASE("an infinite gradient times a slope of 0 is NaN, since its limit could be anything") {
  const auto slope = [](const auto& f, double at) { return reals(grad(f)(full({}, at)))[0]; };
  // Both are 1.
  CHECK(std::isnan(slope([](const Tensor& x) { return pow(pow(x, 3), 1.0 / 3); }, 0)));
  CHECK(std::isnan(slope([](const Tensor& x) { return log(sigmoid(x)); }, -200)));
}

TEST_SUITE_END();
