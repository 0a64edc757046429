#include "kernels/rounds.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

std::int64_t between(std::int64_t least, std::int64_t most) {
  return randint(least, most + 1, {}).item<std::int64_t>();
}

std::int64_t size_to(std::int64_t most) {
  return between(1, between(0, 1) == 0 ? std::min<std::int64_t>(most, 9) : most);
}

Dims pair_between(std::int64_t least, std::int64_t most) {
  return {between(least, most), between(least, most)};
}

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

Tensor Round::random(const Shape& shape) const {
  return scrambled(randn(shape, {dtype, devices().front()}));
}

int rounds(std::int64_t usual) {
  const char* factor = std::getenv("SPOOL_TEST_ROUNDS");
  return static_cast<int>(
      std::ceil(static_cast<double>(usual) * (factor != nullptr ? std::stod(factor) : 1)));
}

void for_each_round(std::int64_t count, const std::function<void(const Round&)>& check) {
  for (int seed = 0; seed < rounds(count); ++seed) {
    INFO("seed ", seed);
    manual_seed(seed);
    const Threads threads(std::array{1, 2, 3, 16}.at(between(0, 3)));
    check(between(0, 1) == 0 ? Round{DType::float32, 1e-5} : Round{DType::float64, 1e-13});
  }
}
