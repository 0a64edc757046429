// Too large for every run: `scripts/check-all huge` runs these.

#include "support.hpp"

TEST_SUITE_BEGIN("huge" * doctest::skip());

TEST_CASE("a tensor of more than 2^31 elements") {
  constexpr std::int64_t columns = (std::int64_t{1} << 30) + 5;
  Tensor x = ones({2, columns}, {.dtype = DType::uint8});
  x = slice_scatter(std::move(x), tensor<std::uint8_t>({3, 6}, {2, 1}), 1, -1);
  x += 1;
  CHECK(sum(x).item<std::int64_t>() == (4 * columns) + 7);
  CHECK(argmax(x).item<std::int64_t>() == (2 * columns) - 1);
  CHECK(flip(x, {0, 1}).select(0, 0).select(0, 0).item<int>() == 7);
}

TEST_CASE("nearest upsampling to more than 2^31 elements") {
  const Tensor sevens = full({1, 9, 1, 1024}, 7, {.dtype = DType::uint8});
  const Tensor x = slice_scatter(zeros({1, 9, 1024, 1024}, {.dtype = DType::uint8}), sevens, 2, -1);
  const Tensor y = interpolate(x, {.scale_factor = 16});
  CHECK(y.flatten().select(0, -1).item<int>() == 7);
  CHECK(sum(y).item<std::int64_t>() == 7 * sevens.numel() * 256);
}

TEST_CASE("20,000,000 float32 ones scattered into one cell") {
  const Tensor index = zeros({20'000'000}, {.dtype = DType::int64});
  CHECK(scatter_add(zeros({1}), 0, index, ones(index.shape())).item<double>() == 20'000'000);
}

TEST_SUITE_END();
