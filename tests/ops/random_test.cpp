#include "core/draw.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("ops");

TEST_CASE("Philox gives the known answers published with Random123") {
  const detail::Bits zero = detail::philox(0, 0, 0);
  CHECK(zero.first == 0xe169c58d'6627e8d5);
  CHECK(zero.second == 0x9b00dbd8'bc57ac4c);
  const detail::Bits pi =
      detail::philox(0x299f31d0'a4093822, 0x85a308d3'243f6a88, 0x03707344'13198a2e);
  CHECK(pi.first == 0x94fdcceb'd16cfe09);
  CHECK(pi.second == 0x24126ea1'5001e420);
}

TEST_CASE("a seed gives the same draws on every device and at any thread count") {
  const auto draw = [](std::uint64_t seed, Device device, int threads) {
    const Threads scope(threads);
    manual_seed(seed);
    const TensorOptions options = {.device = device};
    return reals(cat(
        {rand({20'001}, options), randn({20'001}, options), randint(-5, 5, {20'001}, options)}));
  };
  const Reals first = draw(7, Device::cpu(), 1);
  for (const Device device : devices()) CHECK(draw(7, device, 3) == first);
  CHECK(draw(8, Device::cpu(), 1) != first);
  CHECK(reals(rand({4})) != reals(rand({4})));
}

TEST_CASE("draws have the right distributions") {
  manual_seed(1);
  const Shape many = {200'000};
  const Tensor u = rand(many, f64);
  CHECK(error_of(stack({mean(u), var(u), mean(u.slice(0, 1) * u.slice(0, 0, -1))}),
                 Reals{0.5, 1.0 / 12, 0.25}) < 0.003);
  const Tensor n = randn(many, f64);
  CHECK(error_of(
            stack({mean(n), var(n), mean(n.slice(0, 1) * n.slice(0, 0, -1)), mean(pow(n, 4)) / 3}),
            Reals{0, 1, 0, 1}) < 0.03);
  CHECK(error_of(mean(one_hot(randint(-2, 3, many) + 2, 5).to(DType::float64), 0), Reals(5, 0.2)) <
        0.004);
  for (const DType dtype : {DType::bfloat16, DType::float16})
    CHECK(amax(rand(many, {.dtype = dtype})).item<double>() < 1);
  const Tensor wide = randint(INT64_MIN, INT64_MAX, many);
  CHECK(error_of(mean((wide < 0).to(DType::float64)), Reals{0.5}) < 0.005);
}

TEST_CASE("a refused draw does not move the generator") {
  manual_seed(2);
  const Reals expected = reals(rand({3}));
  manual_seed(2);
  REFUSES(ValueError, "range is empty", randint(3, 3, {2}));
  REFUSES(ValueError, "uint8 cannot hold", randint(0, 300, {2}, {.dtype = DType::uint8}));
  REFUSES(DTypeError, "use randint", rand({2}, {.dtype = DType::int32}));
  REFUSES(ShapeError, "negative size", randn({-1}));
  CHECK(reals(rand({3})) == expected);
}

TEST_CASE("a generator of one's own leaves the default one alone, and its state can be saved") {
  manual_seed(3);
  const Reals expected = reals(rand({5}));
  manual_seed(3);
  Generator generator(3);
  CHECK(reals(rand({5}, {.generator = &generator})) == expected);
  CHECK(reals(rand({5})) == expected);

  const TempDir folder;
  io::save(folder / "state.safetensors", {{"generator", generator.get_state()}});
  Generator restored;
  restored.set_state(io::load(folder / "state.safetensors").at("generator"));
  CHECK(restored.initial_seed() == 3);
  const Reals next = reals(randn({5}));
  CHECK(reals(randn({5}, {.generator = &restored})) == next);
  REFUSES(ValueError, "not a generator's state of version 1",
          restored.set_state(tensor<std::int64_t>({2, 0, 0})));
  REFUSES(ValueError, "not a generator's state", restored.set_state(Tensor()));
}

TEST_CASE("a generator's state of version 1 is its seed and its count of draws") {
  Generator counted(UINT64_MAX);
  static_cast<void>(rand({1}, {.generator = &counted}));
  Generator restored;
  restored.set_state(tensor<std::int64_t>({1, -1, 1}));
  CHECK(reals(rand({3}, {.generator = &restored})) == reals(rand({3}, {.generator = &counted})));
}

TEST_CASE("samples follow their weights") {
  manual_seed(0);
  constexpr std::int64_t count = 4000;
  constexpr double tolerance = 0.03;  // Four deviations.
  const Tensor weights = tensor<float>({0, 1, 6, 0, 3, 0}).to(devices().front());
  const auto shares = [](const Tensor& drawn, std::int64_t classes) {
    return mean(one_hot(drawn, classes).to(DType::float64), 0);
  };
  const Reals expected = {0, 0.1, 0.6, 0, 0.3, 0};
  const Tensor replaced = shares(multinomial(weights, count, {.replacement = true}), 6);
  CHECK(error_of(replaced, expected) < tolerance);
  CHECK(sum(masked_select(replaced, weights == 0)).item<double>() == 0);
  const Tensor distinct = multinomial(weights.expand({count, 6}), 3);
  CHECK(error_of(shares(distinct.select(1, 0), 6), expected) < tolerance);
  CHECK(error_of(sort(distinct).values, tensor<int>({1, 2, 4}).expand({count, 3})) == 0);
  CHECK(error_of(mean(bernoulli(weights.expand({count, 6}) / 10), 0), expected) < tolerance);
  CHECK(error_of(
            mean(dropout(ones_like(weights).expand({count, 6}), {.p = 0.2, .training = true}), 0),
            Reals(6, 1)) < tolerance);
  CHECK(integers(sort(randperm(100, {.device = weights.device()})).values) ==
        integers(arange(100)));
}

TEST_SUITE_END();
