// Some of the host's kernels take bfloat16 as it lies. Each gives what float32 would, rounded once.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

using OfTwo = std::function<Tensor(const Tensor&, const Tensor&)>;

struct Applying : nn::Layer {
  explicit Applying(std::function<Tensor(const Tensor&)> function)
      : function(std::move(function)) {}
  Tensor forward(Tensor x) const override { return function(x); }

  std::function<Tensor(const Tensor&)> function;
};

Tensor narrow_noise(const Shape& shape, int salt) { return noise(shape, salt).to(DType::bfloat16); }

/// The result and both gradients, computed in `dtype` and rounded to bfloat16.
std::vector<double> outcome(const OfTwo& function, const Tensor& a, const Tensor& b, DType dtype,
                            bool in_module = false) {
  Tape tape;
  const Tensor x = tape.watch(a.to(dtype));
  const Tensor w = tape.watch(b.to(dtype));
  const Applying layer([&](const Tensor& t) { return function(t, w); });
  const Tensor y = in_module ? layer(x) : function(x, w);
  const Gradients gradients =
      tape.backward(sum(y * narrow_noise(y.shape(), 3).to(dtype)) + sum(w * 0));
  return reals(flat({y, gradients[x], gradients[w]}).to(DType::bfloat16));
}

void check_rounds_once(const OfTwo& function, const Tensor& x, const Tensor& w) {
  CAPTURE(to_string(x.shape()));
  CHECK(outcome(function, x, w, DType::bfloat16) == outcome(function, x, w, DType::float32));
}

Tensor padded_conv(const Tensor& x, const Tensor& w) {
  return x.dim() == 5 ? conv3d(x, w, {}, {.padding = 1}) : conv2d(x, w, {}, {.padding = 1});
}

Tensor trained_norm(const Tensor& x) {
  const Tensor weight = noise({x.size(1)}, 4).to(DType::float32);
  return batch_norm(x, {}, {}, weight, weight, {.training = true});
}

}  // namespace

TEST_CASE("convolutions, norms and pools in bfloat16 are the float32 ones, rounded") {
  for (const std::int64_t channels : {3, 16, 21, 72}) {
    for (const std::int64_t side : {7, 26}) {
      const Tensor x = narrow_noise({2, channels, side, side + 2}, 1);
      const Tensor w = narrow_noise({19, channels, 3, 3}, 2);
      check_rounds_once(padded_conv, x, w);
      check_rounds_once([](auto& t, auto&) { return trained_norm(t); }, x, w);
      check_rounds_once([](auto& t, auto&) { return trained_norm(t * 0x1p100); }, x, w);
      check_rounds_once([](auto& t, auto&) { return max_pool2d(t, 2); }, x, w);
      check_rounds_once([](auto& t, auto&) { return max_pool2d(t, 3, {.stride = 1}); }, x, w);
    }
    const Tensor x = narrow_noise({2, channels, 4, 9, 12}, 1);
    const Tensor w = narrow_noise({19, channels, 3, 3, 3}, 2);
    check_rounds_once(padded_conv, x, w);
    check_rounds_once([](auto& t, auto&) { return max_pool3d(t, 2); }, x, w);
    check_rounds_once([](auto& t, auto&) { return max_pool3d(t, 3, {.stride = 1}); }, x, w);
  }
}

TEST_CASE("a NaN in bfloat16 reaches only the sums that read it") {
  const Tensor x = index_put(narrow_noise({1, 16, 12, 12}, 1), {0, 5, 6, 6}, NAN);
  CHECK(sum(isnan(padded_conv(x, narrow_noise({16, 16, 3, 3}, 2)))).item<int>() == 16 * 9);
}

TEST_CASE("fusion changes no bit in bfloat16") {
  const std::vector<OfTwo> ways = {
      [](auto& x, auto& w) { return relu(padded_conv(x, w)); },
      [](auto& x, auto& w) { return clamp(padded_conv(x, w), -0.3001, 0.7001); },
      [](auto& x, auto& w) { return relu(padded_conv(x, w) + padded_conv(sin(x), w)); },
      [](auto& x, auto& w) { return relu(trained_norm(padded_conv(x, w))); },
      [](auto& x, auto& w) { return relu(padded_conv(x, w) + trained_norm(padded_conv(x, w))); },
      [](auto& x, auto& w) { return padded_conv(cat({x, sin(x)}, 1), cat({w, w}, 1)); }};
  for (std::size_t i = 0; i < ways.size(); ++i) {
    CAPTURE(i);
    for (const std::int64_t channels : {3, 16}) {
      const Tensor x = narrow_noise({2, channels, 25, 26}, 1);
      const Tensor w = narrow_noise({20, channels, 3, 3}, 2);
      CHECK(outcome(ways[i], x, w, DType::bfloat16, true) ==
            outcome(ways[i], x, w, DType::bfloat16));
    }
  }
}

TEST_CASE("evaluation under Autocast follows each change of the weights") {
  manual_seed(0);
  nn::Sequential planar(nn::Conv2d(16, 16, 3, {.padding = 1}), nn::BatchNorm2d(16), nn::ReLU(),
                        nn::Conv2d(16, 4, 1), nn::Linear(12, 3));
  nn::Sequential deep(nn::Conv3d(2, 16, 3, {.padding = 1}), nn::BatchNorm3d(16),
                      nn::Conv3d(16, 16, 3, {.padding = 1}), nn::BatchNorm3d(16));
  for (const auto& [net, shape] :
       {std::pair(&planar, Shape{2, 16, 12, 12}), {&deep, Shape{2, 2, 3, 12, 12}}}) {
    const Tensor x = noise(shape, 1).to(DType::float32);
    optim::Adam adam(*net, {.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      const Tensor expected = nn::clone(*net)(x);
      const Autocast autocast(DType::bfloat16);
      const Tensor first = (*net)(x);
      CHECK(first.dtype() == DType::bfloat16);
      CHECK((norm(first - expected) / norm(expected)).item<double>() < 0.02);
      for (int again = 0; again < 3; ++again) CHECK(reals((*net)(x)) == reals(first));
      Tape tape;
      adam.step(tape.backward(mean(sin((*net)(x)))));
    }
  }
}

TEST_CASE("a weight that is used under one Autocast and then another is rounded for each") {
  const Tensor weight = tensor({1 + 0x1p-10}, {DType::float32}).reshape({1, 1});
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::bfloat16}) {
    const Autocast autocast(dtype);
    for (int again = 0; again < 3; ++again)
      CHECK(linear(ones({1}), weight).item<double>() ==
            (dtype == DType::float16 ? 1 + 0x1p-10 : 1));
  }
}

TEST_CASE("a product in bfloat16 is the float32 one, rounded, in any layout") {
  for (const auto& [m, k, n] : {std::array{8, 8, 8}, {33, 17, 70}, {200, 601, 40}, {20, 64, 700}}) {
    for (int layout = 0; layout < 8; ++layout) {
      const auto matrix = [&](int rows, int columns, bool is_turned) {
        const int skipped = layout / 4;
        const Tensor whole =
            narrow_noise(
                is_turned ? Shape(columns, rows + skipped) : Shape(rows, columns + skipped), rows)
                .slice(1, skipped);
        return is_turned ? whole.transpose(0, 1) : whole;
      };
      const Tensor a = matrix(m, k, layout % 2 == 1);
      const Tensor b = matrix(n, k, layout / 2 % 2 == 1);
      const Tensor bias = narrow_noise({n}, 3);
      CHECK(error_of(linear(a, b, bias), linear(a.to(DType::float64), b.to(DType::float64),
                                                bias.to(DType::float64))) < 0x1p-8);
    }
  }
  // Partial sums that overflow.
  const Tensor huge = cat({full({8, 8}, 3e38), full({8, 8}, -3e38)}, 1).to(DType::bfloat16);
  CHECK(error_of(matmul(huge, ones({16, 8}, {DType::bfloat16})), zeros({8, 8})) == 0);
}
