// Each fast kernel against plain loops, on seeded random shapes, layouts, dtypes and thread counts.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference.hpp"
#include "kernels/rounds.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

double total_of(const Reals& values) {
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L));
}

Reals each(const std::vector<Reals>& groups, const std::function<double(const Reals&)>& reduce) {
  Reals results(groups.size());
  std::ranges::transform(groups, results.begin(), reduce);
  return results;
}

}  // namespace

TEST_CASE("a linear layer on a small batch, whose weight is read where it lies") {
  for_each_round(60, [](const Round& round) {
    const Tensor x = round.random({1, size_to(70), 1 + size_to(600)});
    const Tensor w = round.random({size_to(600), x.size(2)});
    const Tensor bias = round.random({w.size(0)});
    CHECK(error_of(linear(x, w, bias) - bias,
                   reference::matmul(x, w.transpose(0, 1).unsqueeze(0))) < round.tolerance);
  });
}

TEST_CASE("a batch of tiny products") {
  for_each_round(60, [](const Round& round) {
    const Tensor a = round.random({size_to(50), between(1, 9), between(1, 9)});
    const Tensor b = round.random({a.size(0), a.size(2), between(1, 17)});
    CHECK(error_of(matmul(a, b), reference::matmul(a, b)) < round.tolerance);
  });
}

TEST_CASE("matmul") {
  for_each_round(120, [](const Round& round) {
    Shape sizes = {between(1, 3), size_to(100), size_to(100), size_to(100)};
    sizes[between(1, 3)] *= between(1, 30);
    const Tensor a = round.random({sizes[0], sizes[1], sizes[2]});
    const Tensor b = round.random({sizes[0], sizes[2], sizes[3]});
    CHECK(error_of(matmul(a, b), reference::matmul(a, b)) < round.tolerance);
  });
}

TEST_CASE("matmul of every narrow width, whose lanes are folded by depth or by rows") {
  std::int64_t columns = 0;
  for_each_round(100, [&](const Round& round) {
    const auto size = [] { return (between(0, 1) == 0 ? 2 : 4) * (8 + size_to(300)); };
    const Tensor square = round.random({size(), size()}).contiguous();
    const Tensor a = between(0, 1) == 0 ? square : square.transpose(0, 1);
    const Tensor b = round.random({1, a.size(1), 1 + (columns++ % 25)});
    CHECK(error_of(matmul(a, b), reference::matmul(a.unsqueeze(0), b)) < round.tolerance);
  });
}

TEST_CASE("max pooling and its gradient") {
  for_each_round(60, [](const Round& round) {
    const Dims kernel = pair_between(1, 4);
    const MaxPoolOptions options = {pair_between(1, 3),
                                    {between(0, kernel[0] / 2), between(0, kernel[1] / 2)},
                                    pair_between(1, 2),
                                    between(0, 1) == 0};
    Tape tape;
    const Tensor x =
        tape.watch(round.random({between(1, 3), size_to(40), 6 + size_to(30), 6 + size_to(30)}));
    const Tensor y = max_pool2d(x, kernel, options);
    const Tensor g = round.random(y.shape());
    const reference::Pooled expected = reference::max_pool2d(x, g, kernel, options);
    CHECK(error_of(y, expected.y) == 0);
    CHECK(error_of(tape.backward(y, {.seed = g})[x], expected.dx) < round.tolerance);
  });
}

TEST_CASE("max pooling by windows side by side, whose gradient is written in one pass") {
  for_each_round(30, [](const Round& round) {
    const Dims kernel = pair_between(1, 4);
    const MaxPoolOptions options = {kernel, {0, 0}, {1, 1}, between(0, 1) == 0};
    Tape tape;
    const Tensor x =
        tape.watch(round.random({2, size_to(40), 3 + size_to(20), kernel[1] * size_to(9)}));
    const Tensor y = max_pool2d(x, kernel, options);
    const Tensor g = round.random(y.shape());
    CHECK(error_of(tape.backward(y, {.seed = g})[x],
                   reference::max_pool2d(x, g, kernel, options).dx) == 0);
  });
}

TEST_CASE("cat puts each part in its place, whether or not their layouts agree") {
  for_each_round(60, [](const Round& round) {
    const Shape shape = {size_to(40), size_to(30), size_to(60)};
    const std::int64_t dim = between(0, 2);
    const Tensor whole = round.random(shape);
    const std::int64_t first = between(0, shape[dim]);
    const std::int64_t second = between(0, shape[dim] - first);
    Tensors parts = split(whole, {first, second, shape[dim] - first - second}, dim);
    const bool agree = between(0, 2) > 0;
    for (Tensor& part : parts) part = agree ? part.contiguous() : scrambled(part);
    CHECK(error_of(cat(parts, dim), whole) == 0);
  });
}

TEST_CASE("reductions over any dims") {
  for_each_round(150, [](const Round& round) {
    Shape shape = {size_to(6), size_to(6), size_to(12), size_to(12)};
    shape[between(0, 3)] *= size_to(150);
    const auto chosen = static_cast<unsigned>(between(1, 15));
    Dims dims;
    for (unsigned d = 0; d < 4; ++d) {
      if ((chosen >> d & 1U) != 0) dims.push_back(d);
    }
    const Tensor x = round.random(shape);
    const std::vector<Reals> groups = reference::groups(x, chosen);
    const ReduceOptions options = {.keepdim = between(0, 1) == 0};
    CHECK(error_of(sum(x, dims, options), each(groups, total_of)) < 10 * round.tolerance);
    CHECK(error_of(amin(x, dims, options),
                   each(groups, [](const Reals& v) { return std::ranges::min(v); })) == 0);
    const auto first_largest = [](const Reals& v) {
      return static_cast<double>(std::ranges::max_element(v) - v.begin());
    };
    CHECK(error_of(argmax(x, dims, options), each(groups, first_largest)) == 0);
  });
}

TEST_CASE("the first NaN is the extreme, and of equal extremes the first is found") {
  for_each_round(40, [](const Round& round) {
    const Tensor steps = floor(round.random({size_to(40), size_to(2500), 1, 1}) * 2);
    const Tensor x = scrambled(where(rand_like(steps) < 1.0 / steps.size(1), NAN, steps));
    const std::int64_t dim = between(0, 1);
    const std::vector<Reals> lines = reference::groups(x, 1U << dim);
    const auto first_least = [](const Reals& v) {
      return std::ranges::min_element(v, {},
                                      [](double a) { return std::isnan(a) ? -HUGE_VAL : a; });
    };
    CHECK(error_of(amin(x, dim), each(lines, [&](const Reals& v) { return *first_least(v); })) ==
          0);
    CHECK(error_of(argmin(x, dim), each(lines, [&](const Reals& v) {
                     return static_cast<double>(first_least(v) - v.begin());
                   })) == 0);
  });
}

TEST_CASE("copies between any two layouts") {
  for_each_round(60, [](const Round& round) {
    Shape shape = {size_to(12), size_to(12), size_to(12)};
    shape[between(0, 2)] *= size_to(500);
    const Tensor numbers = arange(shape[0] * shape[1] * shape[2], {round.dtype, devices().front()});
    const Tensor x = scrambled(numbers.reshape(shape));
    Reals expected(numbers.numel());
    std::iota(expected.begin(), expected.end(), 0);
    CHECK(reals(x.contiguous()) == expected);
    const std::int64_t dim = between(0, 2);
    CHECK(reals(cat({scrambled(x * 0), x}, dim).slice(dim, shape[dim])) == expected);
  });
}

TEST_CASE("copies that move short runs whole, of every length in bytes") {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::float64}) {
    for (std::int64_t run = 2; run <= (dtype == DType::uint8 ? 65 : 17); ++run) {
      const Shape shape = {2, size_to(20), run < 6 ? 300 : size_to(20), run};
      INFO(fmt::format("{} {}", dtype, shape));
      const Tensor x = randint(0, 256, shape, {.device = devices().front()}).to(dtype);
      const Reals values = reals(x);
      Reals expected;
      for (std::int64_t at = 0; at < x.numel(); at += run) {
        const std::int64_t row = at / run % shape[1];
        const std::int64_t column = at / run / shape[1] % shape[2];
        const std::int64_t slab = at / run / shape[1] / shape[2];
        const auto first =
            values.begin() + (((((slab * shape[1]) + row) * shape[2]) + column) * run);
        expected.insert(expected.end(), first, first + run);
      }
      CHECK(reals(x.transpose(1, 2).contiguous()) == expected);
    }
  }
}

TEST_CASE("elementwise ops over any layouts and broadcasts") {
  for_each_round(60, [](const Round& round) {
    const Shape shape = {size_to(5), size_to(40), size_to(30), size_to(30)};
    Shape smaller = shape;
    for (std::int64_t& size : smaller) size = between(0, 1) == 0 ? 1 : size;
    const Tensor a = round.random(shape);
    const Tensor b = round.random(smaller);
    Reals expected = reals(a);
    const Reals other = reals(b);
    for (std::int64_t at = 0; at < a.numel(); ++at) {
      std::int64_t in_b = 0;
      for (std::int64_t d = 0, inner = a.numel(); d < 4; ++d) {
        inner /= shape[d];
        in_b = (in_b * smaller[d]) + (at / inner % shape[d] % smaller[d]);
      }
      expected[at] = (expected[at] * other[in_b]) - 2;
    }
    CHECK(error_of((a * b) - 2, expected) < round.tolerance);
  });
}

TEST_CASE("softmax and cross-entropy") {
  for_each_round(40, [](const Round& round) {
    const Shape shape = {size_to(4), 1 + size_to(between(0, 3) == 0 ? 1500 : 40), size_to(9),
                         size_to(40)};
    Tape tape;
    const Tensor x = tape.watch(round.random(shape) * 3);
    const Tensor labels =
        randint(0, shape[1], {shape[0], shape[2], shape[3]}, {.device = x.device()});
    const Integers classes = integers(labels);
    Reals chances;
    Reals losses;
    Reals slopes;
    for (const Reals& row : reference::groups(x, 0b10)) {
      Reals powers(row.size());
      std::ranges::transform(row, powers.begin(), [](double v) { return std::exp(v); });
      const double total = total_of(powers);
      const std::int64_t label = classes[losses.size()];
      losses.push_back(std::log(total) - row[label]);
      for (std::int64_t c = 0; c < shape[1]; ++c) {
        chances.push_back(powers[c] / total);
        slopes.push_back(chances.back() - (c == label ? 1 : 0));
      }
    }
    const Tensor loss = cross_entropy(x, labels, {.reduction = Reduction::none});
    CHECK(error_of(softmax(x, 1).permute({0, 2, 3, 1}), chances) < round.tolerance);
    CHECK(error_of(exp(log_softmax(x, 1)).permute({0, 2, 3, 1}), chances) < round.tolerance);
    CHECK(error_of(loss, losses) < round.tolerance);
    CHECK(error_of(tape.backward(sum(loss))[x].permute({0, 2, 3, 1}), slopes) < round.tolerance);
  });
}

TEST_CASE("batch norm and its gradients, against its formula in float64") {
  for_each_round(40, [](const Round& round) {
    const Shape shape = {1 + size_to(4), size_to(70), 1 + size_to(40), size_to(40)};
    Tape tape;
    const Tensor x = tape.watch(round.random(shape));
    const Tensor w = tape.watch(round.random({shape[1]}));
    const Tensor b = tape.watch(round.random({shape[1]}));
    const Tensor g = round.random(shape);
    const Tensor wide = x.to(DType::float64);
    const Tensor normal = (wide - mean(wide, {0, 2, 3}, {.keepdim = true})) /
                          sqrt(var(wide, {0, 2, 3}, {.correction = 0, .keepdim = true}) + 1e-5);
    const Tensor plain = (normal * w.reshape({-1, 1, 1})) + b.reshape({-1, 1, 1});
    const std::vector<Tensor> expected = tape.grad(plain, {x, w, b}, {.seed = g});
    const Tensor y = batch_norm(x, {}, {}, w, b, {.training = true});
    const Gradients gradients = tape.backward(y, {.seed = g});
    CHECK(error_of(y, plain) < round.tolerance);
    CHECK(error_of(gradients[x], expected[0]) < 10 * round.tolerance);
    CHECK(error_of(gradients[w], expected[1]) < 10 * round.tolerance);
    CHECK(error_of(gradients[b], expected[2]) < 10 * round.tolerance);
  });
}

TEST_SUITE_END();
