// Where float32 kernels are most likely to lose accuracy.

#include <cmath>
#include <limits>

#include <numbers>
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
  const auto check = [&](const char* name, Tensor (*op)(const TensorArg&), double (*exact)(double),
                         double slack = 0) {
    const Reals results = reals(op(tested(tensor(points))));
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double expected = static_cast<float>(exact(points[i]));
      INFO(std::string(name), "(", points[i], ") is ", results[i], ", not ", expected);
      if (std::isfinite(expected) && (expected != 0 || slack > 0)) {
        CHECK(std::abs(results[i] - expected) <=
              (6e-7 * std::abs(expected)) + slack + std::numeric_limits<float>::min());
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
  check("expm1", expm1, [](double x) { return std::expm1(x); });
  check("log1p", log1p, [](double x) { return std::log1p(x); });
  check("sin", sin, [](double x) { return std::sin(x); }, 1e-8);
  check("cos", cos, [](double x) { return std::cos(x); }, 1e-8);
  check("erf", erf, [](double x) { return std::erf(x); });
  check("erfc", erfc, [](double x) { return std::erfc(x); }, 1e-9);
  check("log_sigmoid", log_sigmoid,
        [](double x) { return std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x))); });
  check(
      "gelu", [](const TensorArg& x) { return gelu(x); },
      [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 1e-8);
  check("relu", relu, [](double x) { return x < 0 ? 0 : x; });
}

TEST_CASE("exp and pow agree with the C library at many points, and at the ends of their ranges") {
  const auto worst = [](const Tensor& actual, const Tensor& exact) {
    const Tensor expected = exact.to(DType::float32).to(DType::float64);
    const Tensor is_same = actual == expected || (isnan(actual) && isnan(expected));
    return amax(where(is_same, 0, abs(actual - expected) / (abs(expected) + 1e-30))).item<double>();
  };
  const Tensor x = tested(arange(-87.4, 88.8, 0.0043, {.dtype = DType::float32}));
  CHECK(worst(exp(x), exp(x.to(DType::float64))) < 3e-7);
  const Tensor bases = cat({exp(x), tested(tensor<float>({0, -2, INFINITY, NAN, 1}))});
  for (const double exponent : {-2.5, -1.0, -0.5, 0.0, 0.25, 0.5, 1.75, 3.0, 4.0, 15.5, 50.0}) {
    INFO(exponent);
    const Tensor wide = bases.to(DType::float64);
    CHECK(worst(pow(bases, exponent), pow(wide, full_like(wide, exponent))) < 6e-7);
  }
}

TEST_CASE("gelu and its slope agree with float64 at many points, far into the lower tail") {
  const Tensor x = tested(arange(-12, 12, 0.0013, {.dtype = DType::float32}));
  const Tensor wide = x.to(DType::float64);
  // Rounding the square of x, as any float32 formula must, has an effect that grows with it.
  const Tensor allowed = 4e-7 * (2 + square(wide));
  const auto slope = grad([](const Tensor& t) { return sum(gelu(t)); });
  CHECK(all(abs(gelu(x) - gelu(wide)) <= allowed * abs(gelu(wide))).item<bool>());
  CHECK(amax(abs(slope(x) - slope(wide))).item<double>() < 4e-7);
}

TEST_CASE("long float32 sums lose nothing, in any layout") {
  const Tensor tenth = tested(full({1, 1}, 0.1F));
  CHECK(sum(tested(ones({1})).expand({20'000'000})).item<double>() == 20'000'000);
  CHECK(error_of(sum(tenth.expand({1'000'000, 3}).contiguous(), 0), Reals(3, 1e6 * 0.1F)) < 3e-7);
  CHECK(error_of(sum(tenth.expand({20'000, 300}).contiguous(), 0), Reals(300, 2e4 * 0.1F)) < 3e-7);
  CHECK(mean(tested(full({100'000}, 3, {.dtype = DType::float16}))).item<double>() == 3);
}

TEST_CASE("a long thin product is summed in blocks") {
  if (devices().front() != Device::cpu()) return;
  const Tensor tenths = full({1 << 22}, 0.1F);
  CHECK(error_of(matmul(tenths, ones_like(tenths)), Reals{(1 << 22) * 0.1F}) < 1e-4);
}

TEST_CASE("every kind of sum is as accurate as a pairwise one, along either dim") {
  constexpr std::int64_t count = 100'000;
  for (const DType dtype : {DType::float32, DType::float64}) {
    // Added one after another, these would be off by thousands of places.
    const double tenth = dtype == DType::float32 ? 0.1F : 0.1;
    const double tolerance = dtype == DType::float32 ? 5e-7 : 1e-15;
    for (const std::int64_t dim : {0, 1}) {
      INFO(fmt::format("{} along dim {}", dtype, dim));
      const Tensor x =
          tested(full(dim == 0 ? Shape(count, 2) : Shape(2, count), 0.1, {.dtype = dtype}));
      const auto check = [&](const char* name, const Tensor& totals, double expected) {
        INFO(std::string(name));
        CHECK(error_of(totals.to(DType::float64).flatten() / expected, Reals(2, 1)) < tolerance);
      };
      const Tensor first = zeros({count}, {DType::int64, x.device()});
      const Tensor rows = x.transpose(dim, 1);
      check("sum", sum(x, dim), count * tenth);
      check("cumsum", cumsum(x, dim).select(dim, -1), count * tenth);
      check("index_add", index_add(x.slice(dim, 0, 1) * 0, dim, first, x), count * tenth);
      check("avg_pool1d", avg_pool1d(rows, count), tenth);
      check("softmax", softmax(pad(rows * -1, {1, 0}), 1).select(1, 0),
            1 / (1 + (count * std::exp(-tenth))));
      check("rms_norm", rms_norm(rows, count, {}, {.eps = 0}).select(1, 0), 1);
      const Tensor signs = tested(1 - (2 * (arange(count) % 2)));
      check("layer_norm", layer_norm(rows * signs, count, {}, {}, {.eps = 0}).select(1, 0), 1);
      check("batch_norm",
            batch_norm((rows * signs).transpose(0, 1), {}, {}, {}, {},
                       {.training = true, .eps = 1e-30})
                .select(0, 0),
            1);
    }
  }
}

TEST_CASE("scatter_add is accurate where only one line of many sends its values to one place") {
  constexpr std::int64_t count = 4096;
  const Tensor spread = arange(count);
  const Tensor index = stack({spread, spread * 0, spread});
  Reals expected(3 * count, 1.0 + 0.1F);
  std::fill_n(expected.begin() + count, count, 1);
  expected[count] = 1 + (count * static_cast<double>(0.1F));
  for (const std::int64_t dim : {0, 1}) {
    const auto turned = [&](const Tensor& t) { return tested(t.transpose(dim, 1).contiguous()); };
    const Tensor totals =
        scatter_add(turned(ones({3, count})), dim, turned(index), turned(full({3, count}, 0.1)));
    CHECK(error_of(totals.transpose(dim, 1).flatten(), expected) < 5e-7);
  }
}

TEST_CASE("16-bit floats accumulate in float32") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    // Counting in the type itself would stop at 2048 or 256.
    const Tensor x = tested(ones({1, 4096}, {.dtype = dtype}));
    const Tensor first = zeros({4096}, {DType::int64, x.device()});
    const Tensor volume = x.reshape({1, 1, 4096, 1, 1});
    for (const Tensor& total :
         {cumsum(x, 1).select(1, -1), index_add(x.slice(1, 0, 1) * 0, 1, first, x),
          einsum("ij,ij->", {x, x}), avg_pool1d(x, 4096) * 4096, conv3d(volume, volume),
          square(norm(x)), conv1d(x, x.unsqueeze(0))})
      CHECK(total.item<double>() == 4096);
    CHECK(norm(x * 256).item<double>() == 16384);
    CHECK(rms_norm(x * 512, 4096).select(1, 0).item<double>() == 1);
    CHECK(prod(tested(tensor<float>({512, 0x1p-10, 512, 0x1p-10})).to(dtype)).item<double>() ==
          0.25);
    const Tensor large = x.reshape({64, 64}) * 256;
    CHECK(reals(scaled_dot_product_attention(large, large, large)) == Reals(4096, 256));
  }
}

TEST_CASE("norms keep a small spread around a large mean") {
  const Tensor x = tested(noise({4000, 3}, 1) + 10'000).to(DType::float32);
  const Tensor y = batch_norm(x, {}, {}, {}, {}, {.training = true}).to(DType::float64);
  CHECK(error_of(var(y, 0, {.correction = 0}), Reals(3, 1)) < 1e-4);
  const Tensor rows = layer_norm(x.transpose(0, 1), 4000).to(DType::float64);
  CHECK(error_of(rows, y.transpose(0, 1)) < 1e-3);
  CHECK(error_of(mean(rows, 1), Reals(3, 0)) < 1e-6);
}

TEST_CASE("a batch norm of few channels finds their moments when rows take turns") {
  // Row r of channel c is 1000 (c + 1) + r % 4, so the variance is 1.25.
  constexpr std::int64_t rows = 1024;
  for (const std::int64_t channels : {1, 3, 8, 12}) {
    CAPTURE(channels);
    const Tensor levels = arange(1, channels + 1, {.dtype = DType::float32}) * 1000;
    const Tensor turns =
        arange(4, {.dtype = DType::float32}).expand({rows / 4, 4}).reshape({rows, 1});
    const Tensor y =
        batch_norm(tested(levels.unsqueeze(0) + turns), {}, {}, {}, {}, {.training = true});
    const Tensor expected = (turns - 1.5).expand({rows, channels}) / std::sqrt(1.25 + 1e-5);
    CHECK(error_of(y, expected) < 1e-6);
  }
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
