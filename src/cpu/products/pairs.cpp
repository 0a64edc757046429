#include "cpu/products/pairs.hpp"

#include <cfenv>
#include <optional>

#include "cpu/moves/patch.hpp"
#include "cpu/products/gemm.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

/// A matrix [lines, depth] as one of floats [lines, depth / 2], rounded up with a zero.
class Paired {
 public:
  explicit Paired(const Tensor& t) : lines_(t.shape()[0]), pairs_(ceil_div(t.shape()[1], 2)) {
    const auto* const from = address<std::uint16_t>(t);
    const std::int64_t depth = t.shape()[1];
    const std::int64_t apart = t.strides()[0];
    const std::int64_t step = t.strides()[1];
    if (step == 1 && (depth | apart) % 2 == 0 &&
        reinterpret_cast<std::uintptr_t>(from) % sizeof(float) == 0) {
      data_ = reinterpret_cast<const float*>(from);
      strides_ = {apart / 2, 1};
      return;
    }
    strides_ = {1, lines_};
    auto* const to = room_.emplace(lines_ * pairs_).data();
    data_ = reinterpret_cast<const float*>(to);
    parallel_for(pairs_, grain_for(lines_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t k = begin; k < end; ++k) {
        const std::uint16_t* const even = from + (2 * k * step);
        const std::uint16_t* const odd = (2 * k) + 1 < depth ? even + step : even;
        const std::uint32_t factor = (2 * k) + 1 < depth ? 1U << 16U : 0;
        const auto join = [=, out = to + (k * lines_), count = lines_](auto stride) {
          for (std::int64_t i = 0; i < count; ++i)
            out[i] = even[i * stride] | (odd[i * stride] * factor);
        };
        apart == 1 ? join(std::integral_constant<int, 1>()) : join(apart);
      }
    });
  }

  [[nodiscard]] Matrix<float> rows(std::int64_t first, std::int64_t count) const {
    return {data_ + (first * strides_[0]), Axis(count, strides_[0]), Axis(pairs_, strides_[1]),
            true};
  }
  [[nodiscard]] Matrix<float> columns() const {
    return {data_, Axis(pairs_, strides_[1]), Axis(lines_, strides_[0]), true};
  }

 private:
  std::int64_t lines_;
  std::int64_t pairs_;
  Pair strides_{};
  const float* data_ = nullptr;
  std::optional<Scratch<std::uint32_t>> room_;
};

}  // namespace

bool multiplies_pairs() {
#ifdef EIGEN_VECTORIZE_AVX512
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

void multiply_by_pairs(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  const Paired left(a);
  const Paired right(flipped(b));
  const Tensor shift = widened(bias, row_major(1));
  const std::int64_t m = out.shape()[0];
  const std::int64_t n = out.shape()[1];
  // The sums of a band of rows are rounded while they are in the cache.
  const std::int64_t band = std::max<std::int64_t>((1 << 17) / n, 192);
  const std::int64_t grain =
      m < 48 * available_threads() ? m : grain_for(n * a.shape()[1], 2 * products_per_thread);
  parallel_for(m, grain, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t rows = ceil_div(end - begin, ceil_div(end - begin, band));
    const Scratch<float> sums(rows * n);
    for (std::int64_t row = begin; row < end; row += rows) {
      const std::int64_t count = std::min(rows, end - row);
      gemm<float>(left.rows(row, count), right.columns(), address_or_null<float>(shift),
                  sums.data(), Axis(count, n));
      std::uint16_t* const to = address<std::uint16_t>(out) + (row * n);
      patch_copy(DType::float32, DType::bfloat16)({sums.data(), 0, 1}, {to, 0, 1}, 1, count * n);
      // The instruction does not report an overflow.
      std::uint16_t largest = 0;
      for (std::int64_t i = 0; i < count * n; ++i)
        largest = std::max<std::uint16_t>(largest, to[i] & 0x7FFFU);
      if (largest >= 0x7F80U) std::feraiseexcept(FE_OVERFLOW);
    }
  });
}

}  // namespace spool::cpu
