// The kernels that work along one dim, against plain loops over each line.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/rounds.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

using Line = std::function<Reals(const Reals&, const Reals&)>;

/// `f` of each pair of lines of `a` and `b` along `dim`, in float64 on the host.
Tensor along(std::int64_t dim, const Tensor& a, const Tensor& b, const Line& f) {
  const Reals first = reals(a.transpose(dim, -1));
  const Reals second = reals(b.transpose(dim, -1));
  Reals results;
  for (std::int64_t line = 0; line < a.numel() / a.size(dim); ++line) {
    const auto part = [&](const Reals& all, std::int64_t size) {
      return Reals(all.begin() + (line * size), all.begin() + ((line + 1) * size));
    };
    const Reals result = f(part(first, a.size(dim)), part(second, b.size(dim)));
    results.insert(results.end(), result.begin(), result.end());
  }
  Shape shape = a.transpose(dim, -1).shape();
  shape[-1] = -1;
  return tensor(results).reshape(shape).transpose(dim, -1);
}

/// Three dims, of which `dim` may be long and another may be wide.
Shape shape_for(std::int64_t dim) {
  Shape shape = {size_to(5), size_to(5), size_to(5)};
  shape[(dim + between(1, 2)) % 3] = size_to(140);
  shape[dim] = size_to(300);
  return shape;
}

/// The matrix [inputs, outputs] of a resampling, from what `share(input, output)` says.
Tensor matrix_of(std::int64_t inputs, std::int64_t outputs,
                 const std::function<double(double, double)>& share) {
  return build<double>({inputs, outputs}, [&](std::span<double> values) {
    for (std::int64_t at = 0; at < inputs * outputs; ++at) {
      const std::int64_t row = at / outputs;
      values[at] = share(static_cast<double>(row), static_cast<double>(at % outputs));
    }
  });
}

void check_resampling(const Round& round, const Tensor& x,
                      const std::function<Tensor(const Tensor&)>& op,
                      const std::function<Tensor(std::int64_t axis)>& matrix) {
  const Tensor g = round.random(op(x).shape());
  const auto [y, dx] = vjp(op, x, g);
  const auto host = [](const Tensor& t) { return t.to(Device::cpu()).to(DType::float64); };
  CHECK(error_of(y, einsum("nchw,hi,wj->ncij", {host(x), matrix(0), matrix(1)})) < round.tolerance);
  CHECK(error_of(dx, einsum("ncij,hi,wj->nchw", {host(g), matrix(0), matrix(1)})) <
        round.tolerance);
}

}  // namespace

TEST_CASE("gathering and scattering, by elements and by whole slices") {
  for_each_round(40, [](const Round& round) {
    const std::int64_t dim = between(0, 2);
    Shape shape = shape_for(dim);
    const Tensor x = round.random(shape);
    Shape one_line = {1, 1, 1};
    one_line[dim] = shape[dim] = size_to(between(0, 3) == 0 ? 4 : 150);
    const Tensor index =
        randint(0, x.size(dim), between(0, 1) == 0 ? shape : one_line, {.device = x.device()})
            .expand(shape);
    const Tensor g = round.random(shape);
    const auto scatter_with = [&](bool adds) {
      return along(dim, g, index, [&](const Reals& values, const Reals& positions) {
        Reals line(x.size(dim));
        for (std::size_t i = 0; i < values.size(); ++i) {
          double& place = line[static_cast<std::size_t>(positions[i])];
          place = values[i] + (adds ? place : 0);
        }
        return line;
      });
    };
    const auto [y, dx] = vjp([&](const Tensor& t) { return gather(t, dim, index); }, x, g);
    CHECK(error_of(y, along(dim, x, index, [](const Reals& values, Reals positions) {
                     for (double& position : positions)
                       position = values[static_cast<std::size_t>(position)];
                     return positions;
                   })) == 0);
    CHECK(error_of(dx, scatter_with(true)) < round.tolerance);
    CHECK(error_of(scatter(zeros_like(x), dim, index, g), scatter_with(false)) == 0);
  });
}

TEST_CASE("sort and topk keep equal values in order") {
  for_each_round(30, [](const Round& round) {
    const std::int64_t dim = between(0, 2);
    const Tensor x = scrambled(floor(round.random(shape_for(dim)) * size_to(50)));
    const bool largest = between(0, 1) == 0;
    const Tensor expected = along(dim, x, x, [&](const Reals& values, const Reals&) {
      std::vector<std::pair<double, double>> pairs;
      pairs.reserve(values.size());
      for (const double value : values) pairs.emplace_back(largest ? -value : value, pairs.size());
      std::ranges::sort(pairs);
      Reals order;
      for (const auto& [value, position] : pairs) order.push_back(position);
      return order;
    });
    CHECK(error_of(argsort(x, dim, {.descending = largest}), expected) == 0);
    const std::int64_t k = size_to(x.size(dim));
    CHECK(error_of(topk(x, k, dim, {.largest = largest}).indices, expected.slice(dim, 0, k)) == 0);
  });
}

TEST_CASE("cumsum") {
  for_each_round(30, [](const Round& round) {
    const std::int64_t dim = between(0, 2);
    const Tensor x = round.random(shape_for(dim));
    CHECK(error_of(cumsum(x, dim), along(dim, x, x, [](Reals values, const Reals&) {
                     std::partial_sum(values.begin(), values.end(), values.begin());
                     return values;
                   })) < round.tolerance);
  });
}

TEST_CASE("interpolation and adaptive pooling, and their gradients") {
  for_each_round(20, [](const Round& round) {
    const Tensor x = round.random({size_to(2), size_to(20), size_to(40), size_to(40)});
    const Dims size = {size_to(40), size_to(40)};
    const auto by = [&](double (*share)(double i, double o, double inputs, double outputs)) {
      return [&, share](std::int64_t axis) {
        return matrix_of(x.size(2 + axis), size[axis], [&](double i, double o) {
          return share(i, o, static_cast<double>(x.size(2 + axis)),
                       static_cast<double>(size[axis]));
        });
      };
    };
    check_resampling(
        round, x, [&](const Tensor& t) { return interpolate(t, {.size = size}); },
        by([](double i, double o, double n, double m) {
          return i == std::floor((o + 0.5) * n / m) ? 1.0 : 0.0;
        }));
    check_resampling(
        round, x,
        [&](const Tensor& t) {
          return interpolate(t, {.size = size, .mode = InterpolationMode::linear});
        },
        by([](double i, double o, double n, double m) {
          return std::max(1 - std::abs(i - std::clamp(((o + 0.5) * n / m) - 0.5, 0.0, n - 1)), 0.0);
        }));
    check_resampling(
        round, x, [&](const Tensor& t) { return adaptive_avg_pool2d(t, size); },
        by([](double i, double o, double n, double m) {
          const double begin = std::floor(o * n / m);
          const double end = std::ceil((o + 1) * n / m);
          return i >= begin && i < end ? 1 / (end - begin) : 0;
        }));
  });
}

TEST_CASE("layer norm and RMS norm and their gradients, against their formulas in float64") {
  for_each_round(30, [](const Round& round) {
    const Tensor x = round.random({size_to(40), 2 + size_to(1500)});
    const Tensor g = round.random(x.shape());
    const bool centred = between(0, 1) == 0;
    const auto fused = [&](const Tensor& t) {
      return centred ? layer_norm(t, t.size(1)) : rms_norm(t, t.size(1), {}, {.eps = 1e-5});
    };
    const auto formula = [&](const Tensor& t) {
      const Tensor d = centred ? t - mean(t, 1, {.keepdim = true}) : t;
      return d / sqrt(mean(square(d), 1, {.keepdim = true}) + 1e-5);
    };
    const Product actual = vjp(fused, x, g);
    const Product expected =
        vjp(formula, x.to(Device::cpu()).to(DType::float64), g.to(Device::cpu()));
    CHECK(error_of(actual.output, expected.output) < round.tolerance);
    CHECK(error_of(actual.product, expected.product) < round.tolerance);
  });
}

TEST_CASE("instance norm moves its running statistics, unless they would not be finite") {
  const TensorOptions options = {DType::float64, devices().front()};
  const Parameter means("mean", zeros({2}, options));
  const Parameter variances("var", ones({2}, options));
  const Tensor x = tensor<double>({0, 2, 1, NAN, 1, 5, 1, 2}, {2, 2, 2}, options);
  static_cast<void>(instance_norm(x, means, variances, {}, {}, {.momentum = 0.5}));
  CHECK(reals(means) == Reals{1, 0});
  CHECK(reals(variances) == Reals{3, 1});
}

TEST_SUITE_END();
