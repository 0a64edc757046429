// Each fast kernel against plain loops, on seeded random shapes, layouts, dtypes and thread counts.
// SPOOL_TEST_ROUNDS=N runs N times as many, and may be a fraction.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "kernels/reference.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

std::int64_t between(std::int64_t least, std::int64_t most) {
  return randint(least, most + 1, {}).item<std::int64_t>();
}

/// Mostly small, and now and then up to `most`, so that both tails and blocking are met.
std::int64_t size_to(std::int64_t most) {
  return between(1, between(0, 1) == 0 ? std::min<std::int64_t>(most, 9) : most);
}

Dims pair_between(std::int64_t least, std::int64_t most) {
  return {between(least, most), between(least, most)};
}

/// The same values with their dims in a random order in memory, and sometimes with gaps.
Tensor scrambled(const Tensor& t) {
  Dims order;
  for (std::int64_t d = 0; d < t.dim(); ++d) {
    order.push_back(d);
    std::swap(order[d], order[between(0, d)]);
  }
  if (t.dim() == 4 && between(0, 1) == 0)
    order = between(0, 1) == 0 ? Dims(0, 2, 3, 1) : Dims(2, 3, 1, 0);
  Dims back = order;
  for (std::int64_t d = 0; d < t.dim(); ++d) back[order[d]] = d;
  const std::int64_t gap = between(0, 3) == 0 ? 3 : 0;
  return pad(t.permute(order), {gap, 0}, {.value = NAN}).contiguous().slice(-1, gap).permute(back);
}

struct Round {
  DType dtype;
  double tolerance;

  [[nodiscard]] Tensor random(const Shape& shape) const {
    return scrambled(randn(shape, {dtype, devices().front()}));
  }
};

void for_each_round(std::int64_t count, const std::function<void(const Round&)>& check) {
  const char* factor = std::getenv("SPOOL_TEST_ROUNDS");
  const double rounds = static_cast<double>(count) * (factor != nullptr ? std::stod(factor) : 1);
  for (int seed = 0; seed < rounds; ++seed) {
    INFO("seed ", seed);
    manual_seed(seed);
    const Threads threads(static_cast<int>(between(1, 3)));
    check(between(0, 1) == 0 ? Round{DType::float32, 1e-5} : Round{DType::float64, 1e-13});
  }
}

void check_convolution(const Round& round, const Shape& input, const Shape& filters,
                       const ConvOptions& options) {
  INFO(fmt::format("input {}, weight {}, stride {}, padding {}, dilation {}", input, filters,
                   options.stride, options.padding, options.dilation));
  Tape tape;
  const Tensor x = tape.watch(round.random(input));
  const Tensor w = tape.watch(round.random(filters));
  const Tensor bias = round.random({filters[0]});
  const Tensor y = conv2d(x, w, bias, options);
  const Tensor g = round.random(y.shape());
  const Gradients gradients = tape.backward(y, {.seed = g});
  const reference::Convolved expected = reference::conv2d(x, w, bias, g, options);
  CHECK(error_of(y, expected.y) < round.tolerance);
  CHECK(error_of(gradients[x], expected.dx) < round.tolerance);
  CHECK(error_of(gradients[w], expected.dw) < round.tolerance);
}

double total_of(const Reals& values) {
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L));
}

Reals each(const std::vector<Reals>& groups, const std::function<double(const Reals&)>& reduce) {
  Reals results(groups.size());
  std::ranges::transform(groups, results.begin(), reduce);
  return results;
}

}  // namespace

TEST_CASE("Winograd convolution, in all three passes") {
  for_each_round(60, [](const Round& round) {
    const std::int64_t in = between(8, 70);
    check_convolution(round, {between(1, 3), in, 2 + size_to(34), 2 + size_to(34)},
                      {size_to(70), in, 3, 3}, {.padding = pair_between(0, 3)});
  });
}

TEST_CASE("Winograd convolution with many channels") {
  for_each_round(6, [](const Round& round) {
    const std::int64_t in = between(65, 130);
    check_convolution(round, {1, in, between(3, 50), between(20, 30)},
                      {between(100, 400), in, 3, 3}, {.padding = 1});
  });
}

TEST_CASE("every other convolution, in all three passes") {
  for_each_round(200, [](const Round& round) {
    const ConvOptions options = {pair_between(1, 3), pair_between(0, 3), pair_between(1, 3),
                                 between(0, 1) == 0 ? 1 : between(2, 5)};
    const Shape filters = {options.groups * size_to(40), size_to(24), between(1, 5), between(1, 5)};
    const auto side = [&](int axis) {
      return std::max<std::int64_t>(
                 ((filters[2 + axis] - 1) * options.dilation[axis]) - (2 * options.padding[axis]),
                 0) +
             size_to(30);
    };
    check_convolution(round, {between(1, 3), filters[1] * options.groups, side(0), side(1)},
                      filters, options);
  });
}

TEST_CASE("depthwise convolution, in all three passes") {
  for_each_round(40, [](const Round& round) {
    const ConvOptions options = {pair_between(1, 3), pair_between(0, 3), pair_between(1, 2),
                                 1 + size_to(70)};
    check_convolution(round, {between(1, 3), options.groups, 8 + size_to(40), 8 + size_to(40)},
                      {options.groups, 1, between(1, 5), between(1, 5)}, options);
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

TEST_CASE("gather and its gradient") {
  for_each_round(40, [](const Round& round) {
    Shape shape = {size_to(20), size_to(60), size_to(70)};
    const std::int64_t dim = between(0, 2);
    Tape tape;
    const Tensor x = tape.watch(round.random(shape));
    shape[dim] = size_to(100);
    const Tensor index = randint(0, x.size(dim), shape, {.device = x.device()});
    const Tensor g = round.random(shape);
    const Reals values = reals(x);
    const Reals slopes = reals(g);
    Reals expected;
    Reals dx(values.size());
    for (const std::int64_t position : integers(index)) {
      const std::int64_t at = std::ssize(expected);
      Shape place = {at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]};
      place[dim] = position;
      const std::int64_t from = (((place[0] * x.size(1)) + place[1]) * x.size(2)) + place[2];
      expected.push_back(values[from]);
      dx[from] += slopes[at];
    }
    const Tensor y = gather(x, dim, index);
    CHECK(error_of(y, expected) == 0);
    CHECK(error_of(tape.backward(y, {.seed = g})[x], dx) < round.tolerance);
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
