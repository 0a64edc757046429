// Where float32 kernels are most likely to lose accuracy.

#include <cmath>
#include <limits>

#include "support.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

Tensor tested(const Tensor& t) { return t.to(devices().front()); }

}  // namespace

TEST_CASE("vectorised functions agree with the C library over the whole range") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> points = {0, -0.0F, infinity, -infinity, NAN, 88.5F, 89, -87, -100, -200};
  for (int power = -145 * 4; power < 128 * 4; ++power) {
    points.push_back(std::exp2(static_cast<float>(power) / 4));
    points.push_back(-points.back());
  }
  const auto check = [&](const char* name, Tensor (*op)(const TensorArg&),
                         double (*exact)(double)) {
    const Reals results = reals(op(tested(tensor(points))));
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double expected = static_cast<float>(exact(points[i]));
      INFO(std::string(name), "(", points[i], ") is ", results[i], ", not ", expected);
      if (std::isfinite(expected) && expected != 0) {
        CHECK(std::abs(results[i] - expected) <=
              (6e-7 * std::abs(expected)) + std::numeric_limits<float>::min());
      } else {
        CHECK((results[i] == expected || (std::isnan(results[i]) && std::isnan(expected))));
      }
    }
  };
  check("exp", exp, [](double x) { return std::exp(x); });
  check("log", log, [](double x) { return std::log(x); });
  check("sqrt", sqrt, [](double x) { return std::sqrt(x); });
  check("tanh", tanh, [](double x) { return std::tanh(x); });
  check("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
  check("selu", selu, [](double x) {
    return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x));
  });
  check(
      "softplus",
      [](const TensorArg& x) {
        const Tensor finite = nan_to_num(abs(x), {.posinf = 0});
        return binary_cross_entropy_with_logits(finite, finite >= 0,
                                                {.reduction = Reduction::none});
      },
      [](double x) { return std::log1p(std::exp(std::isfinite(x) ? -std::abs(x) : 0)); });
  check("relu", relu, [](double x) { return x < 0 ? 0 : x; });
}

TEST_CASE("long float32 sums lose nothing, in any layout") {
  const Tensor tenth = tested(full({1, 1}, 0.1F));
  CHECK(sum(tested(ones({1})).expand({20'000'000})).item<double>() == 20'000'000);
  CHECK(error_of(sum(tenth.expand({1'000'000, 3}).contiguous(), 0), Reals(3, 1e6 * 0.1F)) < 3e-7);
  CHECK(error_of(sum(tenth.expand({20'000, 300}).contiguous(), 0), Reals(300, 2e4 * 0.1F)) < 3e-7);
  CHECK(mean(tested(full({100'000}, 3, {.dtype = DType::float16}))).item<double>() == 3);
}

TEST_CASE("batch norm keeps a small spread around a large mean") {
  const Tensor x = tested(noise({4000, 3}, 1) + 10'000).to(DType::float32);
  const Tensor y = batch_norm(x, {}, {}, {}, {}, {.training = true}).to(DType::float64);
  CHECK(error_of(var(y, 0, {.correction = 0}), Reals(3, 1)) < 1e-4);
}

TEST_CASE("softmax survives huge logits and masks, and shows a NaN") {
  const Tensor logits =
      tested(tensor<float>({1e30F, 0, -INFINITY, 5, 5, -INFINITY, 1, NAN, 2}, {3, 3}));
  CHECK(error_of(softmax(logits, 1), Reals{1, 0, 0, 0.5, 0.5, 0, NAN, NAN, NAN}) == 0);
  CHECK(cross_entropy(tested(tensor<float>({1000, 0}, {1, 2})), tested(tensor<int>({1})))
            .item<double>() == 1000);
  CHECK(std::isnan(max_pool2d(logits.unsqueeze(0), 3).item<double>()));
  CHECK(std::isnan(amax(logits).item<double>()));
}

TEST_CASE("float16 gradients neither overflow on the way nor vanish in a comparison") {
  Tape tape;
  const Tensor small = tape.watch(full({1}, 0x1p-17, {.dtype = DType::float16}));
  CHECK(tape.grad(log(small) / 1024, small).item<double>() == 128);
  const Tensor floor = tape.watch(full({}, 0.1));
  CHECK(tape.grad(maximum(small, floor), floor).item<double>() == 1);
}

TEST_CASE("nan_to_num gives each dtype's largest value by default") {
  const Tensor odd = tested(tensor<float>({NAN, INFINITY, -INFINITY}));
  CHECK(reals(nan_to_num(odd.to(DType::float16))) == Reals{0, 65504, -65504});
  CHECK(reals(nan_to_num(odd))[1] == std::numeric_limits<float>::max());
  CHECK(all(isfinite(nan_to_num(odd.to(DType::bfloat16)))).item<bool>());
}

TEST_CASE("a bad thread count is refused") {
  REFUSES(ValueError, "count is 0", set_num_threads(0));
}

TEST_SUITE_END();
