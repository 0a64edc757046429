// A result that fits its dtype is not lost on the way to it, and one that cannot be held is
// refused.

#include <cfloat>
#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

using Inputs = Tensors;
using Function = std::function<Tensor(const Inputs&)>;

Device device() { return devices().front(); }

Tensor values(const Reals& list, DType dtype = DType::float32) {
  return tensor(list).to(dtype).to(device());
}

struct Limits {
  DType dtype;
  double least;  ///< Below it, results lose digits or are flushed to 0.
  double most;
  double tolerance;
};

constexpr Limits float32 = {DType::float32, 1e-36, FLT_MAX, 2e-5};
constexpr Limits bfloat16 = {DType::bfloat16, 1e-36, 3.38e38, 4e-2};
constexpr Limits float16 = {DType::float16, 6.2e-5, 65504, 5e-3};
constexpr Limits float64 = {DType::float64, 1e-306, DBL_MAX, 1e-12};

/// The worst error where the expected value fits: relative to that value or, unless `is_each`, to
/// the largest.
double relative_error(const Reals& actual, const Reals& expected, const Limits& limits,
                      bool is_each) {
  const auto fits = [&](double value) { return std::abs(value) <= limits.most; };
  double largest = limits.least;
  for (const double value : expected) {
    if (!is_each && std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  double worst = actual.size() == expected.size() ? 0 : HUGE_VAL;
  for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    if (!fits(expected[i])) continue;
    const double error =
        std::abs(actual[i] - expected[i]) / std::max(largest, std::abs(expected[i]));
    worst = std::max(worst, std::isnan(error) ? HUGE_VAL : error);
  }
  return worst;
}

bool is_near(const Tensor& actual, const Reals& expected, const Limits& limits = float32) {
  return relative_error(reals(actual), expected, limits, true) <= limits.tolerance;
}

Inputs converted(Inputs x, DType dtype, Device to) {
  for (Tensor& t : x) t = t.to(is_floating_point(t.dtype()) ? dtype : t.dtype()).to(to);
  return x;
}

/// The gradients from the rule that runs when a tape is recording it.
Products recorded_vjp(const Function& f, Inputs x, const Tensor& seed) {
  Tape outer;
  for (Tensor& t : x) t = is_floating_point(t.dtype()) ? outer.watch(t) : t;
  return vjp(f, x, seed);
}

/// Compares the result, and the gradients by both kinds of rule, with those of float64. With
/// `is_each`, the op is elementwise. A gradient of about `size` enters wherever the result fits.
void check_against_float64(const Function& f, const Inputs& given, const Limits& limits,
                           bool is_each, double size = 1) {
  const Inputs x = converted(given, limits.dtype, device());
  const Inputs wide = converted(x, DType::float64, Device::cpu());
  const Tensor y = f(wide);
  CHECK(relative_error(reals(f(x)), reals(y), limits, is_each) <= limits.tolerance);
  const Tensor is_held = abs(y) <= limits.most && abs(y) >= (is_each ? limits.least : 0);
  const Tensor seed = where(is_held, size * pattern(y.shape()), 0).to(limits.dtype);
  const Products expected = vjp(f, wide, seed.to(DType::float64));
  for (const Products& actual :
       {vjp(f, x, seed.to(device())), recorded_vjp(f, x, seed.to(device()))}) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (!is_floating_point(x[i].dtype())) continue;
      INFO("the gradient of input ", i);
      CHECK(relative_error(reals(actual.products[i]), reals(expected.products[i]), limits,
                           is_each) <= limits.tolerance);
    }
  }
}

struct Row {
  const char* name;
  Function call;
};

#define ROW(...) {#__VA_ARGS__, [](const Inputs& x) { return __VA_ARGS__; }}

Tensor labels_for(const Tensor& x) { return arange(x.size(0), {.device = x.device()}) % 3; }
Tensor channels_last(const Tensor& x) { return x.transpose(1, 2).contiguous().transpose(1, 2); }

/// Ops on [4, 4, 64] that grow as a power of their input. The norms have no eps to speak of.
struct Homogeneous {
  Row row;
  int degree;
};

const std::vector<Homogeneous>& homogeneous() {
  static const std::vector<Homogeneous> rows = {
      {ROW(sum(x[0], 2)), 1},
      {ROW(sum(x[0], 0)), 1},
      {ROW(mean(x[0])), 1},
      {ROW(mean(x[0], 1)), 1},
      {ROW(cumsum(x[0], 2)), 1},
      {ROW(adaptive_avg_pool1d(x[0], 1)), 1},
      {ROW(avg_pool1d(x[0], 4)), 1},
      {ROW(var(x[0], 2)), 2},
      {ROW(stddev(x[0], {0, 2})), 1},
      {ROW(norm(x[0], {.dim = 1})), 1},
      {ROW(norm(x[0], {.p = 7, .dim = 1})), 1},
      {ROW(norm(x[0], {.p = -2, .dim = 1})), 1},
      {ROW(norm(x[0], {.p = 0.5, .dim = 1})), 1},
      {ROW(mse_loss(x[0], flip(x[0], 2))), 2},
      {ROW(l1_loss(x[0], flip(x[0], 2))), 1},
      {ROW(layer_norm(x[0], 64, {}, {}, {.eps = 0})), 0},
      {ROW(layer_norm(x[0], {4, 4, 64}, {}, {}, {.eps = 0})), 0},
      {ROW(rms_norm(x[0], 64, {}, {.eps = 0})), 0},
      {ROW(group_norm(x[0], 2, {}, {}, {.eps = 0})), 0},
      {ROW(group_norm(channels_last(x[0]), 2, {}, {}, {.eps = 0})), 0}};
  return rows;
}

const std::vector<Row>& others() {
  static const std::vector<Row> rows = {
      ROW(layer_norm(x[0], 64, x[1].flatten().slice(0, 0, 64), x[1].flatten().slice(0, 1, 65))),
      ROW(rms_norm(x[0], 64, {}, {.eps = 1e-6})),
      ROW(instance_norm(x[0])),
      ROW(instance_norm(channels_last(x[0]), {}, {}, {}, {}, {.eps = 1e-70})),
      ROW(batch_norm(x[0], {}, {}, x[1].flatten().slice(0, 0, 4), x[1].flatten().slice(0, 4, 8),
                     {.training = true})),
      ROW(batch_norm(x[0], {}, {}, {}, {}, {.training = true, .eps = 1e-70})),
      ROW(smooth_l1_loss(x[0], flip(x[0], 2))),
      ROW(smooth_l1_loss(x[0], flip(x[0], 2), {.beta = 1e30})),
      ROW(smooth_l1_loss(x[0], flip(x[0], 2), {.beta = 1e-25})),
      ROW(cross_entropy(x[0].flatten(0, 1) / 2, labels_for(x[0].flatten(0, 1)))),
      ROW(cross_entropy(x[0].flatten(0, 1) / 2, labels_for(x[0].flatten(0, 1)),
                        {.ignore_index = 1})),
      ROW(cross_entropy(x[0].flatten(0, 1) / 2, labels_for(x[0].flatten(0, 1)),
                        {.label_smoothing = 0.1})),
      ROW(cross_entropy(x[1].flatten(0, 1), labels_for(x[0].flatten(0, 1)),
                        {.weight = abs(x[0].detach()).select(0, 0).select(0, 0)})),
      ROW(focal_loss(x[0].flatten(0, 1) / 2, labels_for(x[0].flatten(0, 1)))),
      ROW(nll_loss(-abs(x[0]).flatten(0, 1), labels_for(x[0].flatten(0, 1)))),
      ROW(kl_div(-abs(x[0]), abs(x[1].detach()))),
      ROW(binary_cross_entropy_with_logits(x[0], x[1] > 0)),
      ROW(binary_focal_loss(x[0], x[1] > 0))};
  return rows;
}

/// Each is a spread and an offset.
std::vector<std::pair<double, double>> extremes(const Limits& limits) {
  if (limits.dtype == DType::float16) return {{6e4, 0}, {2e4, 4e4}, {300, 0}, {1e-3, 0}, {8, 2e3}};
  if (limits.dtype == DType::bfloat16) return {{3e38, 0}, {1e20, 0}, {1e-30, 0}};
  return {{3e38, 0},  {1e38, 2e38}, {1e30, 0}, {2e19, 0},
          {1e-20, 0}, {1e-30, 0},   {4, 1e7},  {1e24, 1e30}};
}

}  // namespace

TEST_CASE("reductions, norms and losses agree with float64 on very large and very small values") {
  std::vector<Row> rows = others();
  rows.reserve(rows.size() + homogeneous().size());
  for (const Homogeneous& one : homogeneous()) rows.push_back(one.row);
  for (const Row& row : rows) {
    for (const Limits& limits : {float32, bfloat16, float16}) {
      for (const auto& [spread, offset] : extremes(limits)) {
        INFO(fmt::format("{} in {}, {} around {}", row.name, limits.dtype, spread, offset));
        const Tensor x = (noise({4, 4, 64}, 1) * spread) + offset;
        check_against_float64(row.call, {x, noise(x.shape(), 2)}, limits, false);
      }
    }
  }
}

TEST_CASE("float64 at its own extremes gives its usual results, scaled") {
  std::vector<Homogeneous> rows = homogeneous();
  rows.push_back({ROW(batch_norm(x[0], {}, {}, {}, {}, {.training = true, .eps = 1e-320})), 0});
  const Tensor x = noise({4, 4, 64}, 1).to(device());
  for (const auto& [row, degree] : rows) {
    const Tensor seed = pattern(row.call({x}).shape()).to(device());
    const Products usual = vjp(row.call, {x}, seed);
    for (const int power : {1023, 600, 512, -480, -600}) {
      if (power < -500 && has(row.name, "batch_norm")) continue;  // No eps is so small.
      INFO(fmt::format("{} times 2^{}", row.name, power));
      const auto scaled = [&](const Tensor& t, int times) {
        Reals list = reals(t);
        for (double& value : list) value = std::ldexp(value, power * times);
        return list;
      };
      const Inputs far = {x * std::ldexp(1, power)};
      for (const Products& actual : {vjp(row.call, far, seed), recorded_vjp(row.call, far, seed)}) {
        CHECK(relative_error(reals(actual.output), scaled(usual.output, degree), float64, false) <
              1e-12);
        if (!all(isfinite(actual.output) && actual.output != 0).item<bool>()) continue;
        CHECK(relative_error(reals(actual.products[0]), scaled(usual.products[0], degree - 1),
                             float64, false) < 1e-12);
      }
    }
  }
}

TEST_CASE("elementwise ops and their gradients agree with float64 over the whole range") {
  const std::vector<Row> rows = {ROW(x[0] / x[1]),
                                 ROW(x[0] * x[1]),
                                 ROW(reciprocal(x[0])),
                                 ROW(square(x[0])),
                                 ROW(sqrt(x[0])),
                                 ROW(rsqrt(x[0])),
                                 ROW(pow(x[0], 3)),
                                 ROW(pow(x[0], -1.25)),
                                 ROW(pow(x[0], -2)),
                                 ROW(pow(x[0], 0.25)),
                                 ROW(log(x[0])),
                                 ROW(log2(x[0])),
                                 ROW(log10(x[0])),
                                 ROW(log1p(x[0])),
                                 ROW(atan(x[0])),
                                 ROW(atan2(x[0], x[1])),
                                 ROW(asinh(x[0])),
                                 ROW(acosh(x[0])),
                                 ROW(atanh(x[0])),
                                 ROW(asin(x[0])),
                                 ROW(sinh(x[0])),
                                 ROW(cosh(x[0])),
                                 ROW(exp(x[0])),
                                 ROW(expm1(x[0])),
                                 ROW(sin(x[0])),
                                 ROW(tan(x[0])),
                                 ROW(erf(x[0])),
                                 ROW(softplus(x[0])),
                                 ROW(silu(x[0])),
                                 ROW(hardswish(x[0])),
                                 ROW(gelu(x[0])),
                                 ROW(log_sigmoid(x[0])),
                                 ROW(elu(x[0])),
                                 ROW(x[0] * 1e5),
                                 ROW(x[0] * 1e50),
                                 ROW(x[0] / 1e-50),
                                 ROW(1e-50 / x[0]),
                                 ROW(lerp(x[0], x[1], 0.25)),
                                 ROW(gelu(x[0], {GeluApproximation::tanh}))};
  for (const Limits& limits : {float32, bfloat16, float16}) {
    const bool is_half = limits.dtype == DType::float16;
    const Tensor sizes = is_half ? tensor<double>({1e-7, 1e-4, 0.003, 0.7, 300, 6e4})
                                 : tensor<double>({1e-40, 1e-30, 1e-20, 0.7, 1e20, 1e30, 3e38});
    const Tensor points = cat({sizes, -sizes});
    const Tensor a = points.unsqueeze(0).expand({points.numel(), -1});
    for (const Row& row : rows) {
      for (const double size : {1.0, is_half ? 1e-3 : 1e-30, is_half ? 1e4 : 1e30}) {
        INFO(fmt::format("{} in {}, with a gradient of {}", row.name, limits.dtype, size));
        check_against_float64(row.call, {a, a.transpose(0, 1)}, limits, true, size);
      }
    }
  }
}

TEST_CASE("partial results may leave the range and come back") {
  CHECK(is_near(sum(values({3e38, 3e38, -3e38, 3e38, -3e38})), {3e38}));
  CHECK(is_near(cumsum(values({1e308, 1e308, -1e308}, DType::float64), 0).select(0, 2), {1e308}));
  CHECK(is_near(mean(full({100'000}, 3e38, {.device = device()})), {3e38}));
  const auto product = [](const Tensor& x) { return prod(x); };
  const Tensor factors = values({1e30, 1e-30, 2e30, 1e-30});
  CHECK(is_near(prod(factors), {2}));
  CHECK(is_near(grad(product)(factors), {2e-30, 2e30, 1e-30, 2e30}));
  CHECK(is_near(grad(product)(values({1e30, 0, 1e30, 1e-30})), {0, 1e30, 0, 0}));
  CHECK(is_near(grad(product)(values({1e-30, 2e-30})), {2e-30, 1e-30}));
  CHECK(is_near(prod(values({1e300, 1e-300, 2e300, 1e-300}, DType::float64)), {2}));
  CHECK(is_near(lerp(values({-3e38}), 3e38, 0.75), {1.5e38}));
  CHECK(is_near(dice_loss(values({1e-30, 1e-30}).reshape({2, 1}), values({0, 0}).reshape({2, 1}),
                          {.smooth = 0, .squared = true}),
                {1}));
  const auto entropy = [](const Tensor& p) { return binary_cross_entropy(p, ones_like(p)); };
  CHECK(is_near(grad(entropy)(values({1e-20})), {-1e20}));
  const Tensor ties = zeros({100'000}, {DType::float16, device()});
  const auto largest = [](const Tensor& x) { return amax(x) * 1000; };
  CHECK(is_near(grad(largest)(ties).select(0, 0), {0.01}, float16));
}

TEST_CASE("a huge row of a norm changes no bit of the others, and a constant one has only eps") {
  const Tensor usual = noise({3, 40}, 1).to(DType::float32).to(device());
  const Tensor x = usual * values({1, 1e30, 0}).unsqueeze(1) + values({0, 0, 3e38}).unsqueeze(1);
  const auto by_rows = [](const Inputs& t) { return layer_norm(t[0], 40); };
  const auto by_channels = [](const Inputs& t) {
    return batch_norm(t[0].unsqueeze(0), {}, {}, {}, {}, {.training = true}).squeeze(0);
  };
  for (const Function& f : {Function(by_rows), Function(by_channels)}) {
    CHECK(reals(f({x}).select(0, 0)) == reals(f({usual}).select(0, 0)));
    CHECK(reals(f({x}).select(0, 2)) == Reals(40, 0));
    const Tensor seed = pattern({3, 40}).to(DType::float32).to(device());
    const Tensor last = seed.select(0, 2);
    for (const Products& actual : {vjp(f, {x}, seed), recorded_vjp(f, {x}, seed)})
      CHECK(error_of(actual.products[0].select(0, 2), (last - mean(last)) / std::sqrt(1e-5)) <
            1e-5);
  }
}

TEST_CASE("a number or an integer keeps its value in a comparison") {
  const Tensor ends = values({0, HUGE_VAL}, DType::float16);
  CHECK(integers(ends < 1e-10) == Integers{1, 0});
  CHECK(integers(ends > 1e5) == Integers{0, 1});
  CHECK(integers(ends.to(DType::float32) == 1e50) == Integers{0, 0});
  CHECK(integers(values({0.1, 1e-6}, DType::float16) == 1e-6) == Integers{0, 1});
  CHECK(integers(values({0x1p24, 0x1p24 + 1}, DType::int64) > 0x1p24 + 0.5) == Integers{0, 1});
  CHECK(is_near(values({1e-30}) * full({}, 1e50, {DType::float64, device()}), {1e20}));
}

TEST_CASE("a number that the result cannot hold is refused") {
  const Tensor half = values({1}, DType::float16);
  REFUSES(ValueError, "value is 65520, which float16 cannot hold", full_like(half, 65520));
  REFUSES(ValueError, "which float32 cannot hold", full({}, 1e39));
  REFUSES(ValueError, "which float16 cannot hold", masked_fill(half, half > 0, -1e9));
  REFUSES(ValueError, "which float16 cannot hold", where(half > 0, half, 1e5));
  REFUSES(ValueError, "which float16 cannot hold", pad(half, {1, 1}, {.value = 1e5}));
  REFUSES(ValueError, "min is 300, which uint8", clamp(half.to(DType::uint8), 300));
  REFUSES(ValueError, "which float16 cannot hold", minimum(half, -1e5));
  REFUSES(ValueError, "b is 256, which uint8", half.to(DType::uint8) * 256);
  CHECK(reals(full_like(half, 65519)) == Reals{65504});
  CHECK(reals(masked_fill(half, half > 0, -HUGE_VAL)) == Reals{-HUGE_VAL});
  CHECK(reals(clamp(half, -1e9, 1e9)) == Reals{1});
}

TEST_CASE("positions that their dtype cannot hold are refused") {
  const TensorOptions brain = {DType::bfloat16, device()};
  REFUSES(ValueError, "bfloat16 cannot hold the positions from 0 to 2047", arange(2048, brain));
  REFUSES(ValueError, "cannot hold the positions", arange(258, brain));
  REFUSES(ValueError, "cannot hold the positions", arange(0, -1000, -5, brain));
  REFUSES(ValueError, "cannot hold the positions", arange(2048.0, brain));
  REFUSES(ValueError, "cannot hold the positions", arange(128.5, 140.0, brain));
  REFUSES(ValueError, "cannot hold the positions", linspace(0, 1, 1000, brain));
  REFUSES(ValueError, "float32 cannot", arange(1 << 24, (1 << 24) + 2, {DType::float32}));
  REFUSES(ValueError, "int64 cannot", arange(0, 1, 0.25, {DType::int64}));
  REFUSES(ValueError, "which float16 cannot hold", linspace(0, 1e5, 3, {DType::float16}));
  CHECK(reals(arange(257, brain)) == reals(arange(257)));
  CHECK(reals(arange(257.0, brain)) == reals(arange(257)));
  CHECK(reals(arange(0, 1024, 4, brain)) == reals(arange(0, 1024, 4)));
  CHECK(reals(linspace(3, 3, 2, brain)) == Reals{3, 3});
  CHECK(reals(linspace(-1e308, 1e308, 3, {DType::float64, device()})) == Reals{-1e308, 0, 1e308});
}

TEST_CASE("the terms and partial sums of products and scatters need not fit") {
  const Threads two(2);
  for (const Limits& limits : {float32, float64}) {
    const double big = std::ldexp(1, std::ilogb(limits.most));
    // Only the last row is huge, so that on the CPU it is another thread that overflows.
    const auto rows = [&](std::int64_t count) {
      const Tensor last = values({big, big, big, big, -big, -big, -big, 0}, limits.dtype);
      return cat({full({count - 1, 8}, 1, {limits.dtype, device()}), last.unsqueeze(0)});
    };
    const auto all_ones = [&](const Shape& shape) { return ones(shape, {limits.dtype, device()}); };
    const auto is_right = [&](const Tensor& t) {
      const Reals found = reals(t);
      return found.front() == 8 && found.back() == big;
    };
    CHECK(is_right(matmul(rows(2048), all_ones({8, 128}))));
    CHECK(is_right(linear(rows(2), 2 * all_ones({3, 8}), values({-8, 0, -big}, limits.dtype))));
    const Tensor images = rows(2).reshape({2, 8, 1, 1});
    CHECK(is_right(conv2d(images, all_ones({3, 8, 1, 1}))));
    CHECK(is_right(
        conv2d(pad(images, {3, 3, 3, 3}), all_ones({3, 8, 3, 3})).select(3, 2).select(2, 2)));
    CHECK(is_right(conv_transpose2d(images, all_ones({8, 3, 2, 2}))));
    const auto total = [&](const Tensor& w) { return sum(conv1d(rows(2).unsqueeze(0), w)); };
    CHECK(is_right(grad(total)(0 * all_ones({1, 2, 1}))));
    CHECK(is_right(
        scatter_add(0 * all_ones({2, 1}), 1, zeros({2, 8}, {DType::int64, device()}), rows(2))));
    CHECK(reals(matmul(rows(1), 2 * all_ones({8, 1}))) == Reals{HUGE_VAL});
  }
}

TEST_CASE("a position's own loss need not fit, nor a value less its running mean, nor a quotient") {
  for (const Limits& limits : {float32, float64}) {
    const double big = 0.9 * limits.most;
    const Tensor logits = values({big, -big, 0, 0, 0, 0, 0, 0}, limits.dtype).reshape({4, 2});
    const Tensor labels = ones({4}, {DType::int64, device()});
    const auto entropy = [&](const Tensor& x) { return cross_entropy(x, labels); };
    CHECK(is_near(entropy(logits), {big / 2}));
    CHECK(is_near(grad(entropy)(logits).slice(0, 0, 2), {0.25, -0.25, 0.125, -0.125}));
    CHECK(is_near(cross_entropy(logits, labels, {.label_smoothing = 0.2}), {0.45 * big}));
    CHECK(is_near(cross_entropy(logits, one_hot(labels, 2)), {big / 2}));
    CHECK(is_near(focal_loss(logits, labels), {big / 2}));

    const auto evaluate = [&](const Tensor& x) {
      return batch_norm(x, values({-big}, limits.dtype), values({16}, limits.dtype));
    };
    const Tensor x = values({big}, limits.dtype).reshape({1, 1});
    CHECK(is_near(evaluate(x), {big / 2}));
    CHECK(is_near(vjp(evaluate, x, ones_like(x)).output, {big / 2}));
  }
  const auto rest = [](const Tensor& b) { return fmod(values({1e30}), b); };
  CHECK(is_near(vjp(rest, values({1e-30}), values({1e-30})).product, {-1e30}));
}

TEST_CASE("a norm's gradient may be tiny or huge beside its input") {
  for (const Row& row : others()) {
    if (!has(row.name, "_norm(")) continue;
    for (const double spread : {1e-14, 1e14}) {
      for (const double size : {1e-28, 1e28}) {
        INFO(fmt::format("{} on {}, with a gradient of {}", row.name, spread, size));
        if (std::abs(std::log10(size / spread)) > 30) continue;
        check_against_float64(row.call, {noise({4, 4, 64}, 1) * spread, noise({4, 4, 64}, 2)},
                              float32, false, size);
      }
    }
  }
}

TEST_CASE("a running variance that does not fit is refused, or on a GPU spoils evaluation") {
  const Tensor x = values({1e30, -1e30}).reshape({1, 1, 2});
  nn::BatchNorm1d by_batch(1);
  nn::InstanceNorm1d by_sample(1, {.track_running_stats = true});
  for (nn::Layer* norm : std::initializer_list<nn::Layer*>{&by_batch, &by_sample}) {
    norm->to(device());
    norm->set_mode(Mode::train);
    const Tensor before = flat(norm->state_dict());
    if (device().type() != Device::Type::cuda) {
      REFUSES(ValueError, "variance is beyond float32", (*norm)(x));
      CHECK(error_of(flat(norm->state_dict()), before) == 0);
      continue;
    }
    CHECK(is_near((*norm)(x), {1, -1}));
    norm->set_mode(Mode::eval);
    CHECK(all(isnan((*norm)(x))).item<bool>());
  }
}

TEST_CASE("einsum keeps a sum over one operand's own letter wide") {
  const TensorOptions half = {DType::float16, devices().front()};
  const Tensors operands = {full({128, 2}, 1024, half), full({2}, 1.0 / 1024, half)};
  CHECK(reals(einsum("ij,j->j", operands)) == Reals{128, 128});
  CHECK(reals(einsum("ij,j->", operands)) == Reals{256});
}

TEST_SUITE_END();
