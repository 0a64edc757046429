// Too large for every run: `scripts/check-all huge` runs these.

#include "support.hpp"

TEST_SUITE_BEGIN("huge" * doctest::skip());

TEST_CASE("a tensor of more than 2^31 elements") {
  constexpr std::int64_t columns = (std::int64_t{1} << 30) + 5;
  for (const Device device : devices()) {
    Tensor x = ones({2, columns}, {DType::uint8, device});
    x = slice_scatter(std::move(x), tensor<std::uint8_t>({3, 6}, {2, 1}).to(device), 1, -1);
    x += 1;
    CHECK(sum(x).item<std::int64_t>() == (4 * columns) + 7);
    CHECK(argmax(x).item<std::int64_t>() == (2 * columns) - 1);
    CHECK(flip(x, {0, 1}).select(0, 0).select(0, 0).item<int>() == 7);
  }
}

TEST_CASE("nearest upsampling to more than 2^31 elements") {
  for (const Device device : devices()) {
    const Tensor sevens = full({1, 9, 1, 1024}, 7, {DType::uint8, device});
    const Tensor x =
        slice_scatter(zeros({1, 9, 1024, 1024}, {DType::uint8, device}), sevens, 2, -1);
    const Tensor y = interpolate(x, {.scale_factor = 16});
    CHECK(y.flatten().select(0, -1).item<int>() == 7);
    CHECK(sum(y).item<std::int64_t>() == 7 * sevens.numel() * 256);
  }
}

TEST_CASE("20,000,000 float32 ones scattered into one cell") {
  for (const Device device : devices()) {
    const Tensor index = zeros({20'000'000}, {DType::int64, device});
    const Tensor cell = zeros({1}, {.device = device});
    CHECK(scatter_add(cell, 0, index, cell.expand(index.shape()) + 1).item<double>() == 20'000'000);
  }
}

TEST_SUITE_END();
