#pragma once

// A running sum for kernels that must add in sequence. It is more accurate than a pairwise sum.

#include <type_traits>

#include "core/math.hpp"
#include "spool/dtype.hpp"

namespace spool::detail {

/// Floats are added in double, and integers as they are. `Total<T>{}` is zero.
template <class T>
struct Total {
  SPOOL_SHARED static Total of(T term) { return {term}; }
  SPOOL_SHARED void operator+=(T term) { sum += term; }
  SPOOL_SHARED Total operator+(Total other) const { return {sum + other.sum}; }
  [[nodiscard]] SPOOL_SHARED T value() const { return static_cast<T>(sum); }

  std::conditional_t<std::is_same_v<T, float>, double, T> sum;
};

/// Doubles have nothing wider, so what each addition rounds away is kept (Knuth's two-sum).
template <>
struct Total<double> {
  SPOOL_SHARED static Total of(double term) { return {term, 0}; }
  SPOOL_SHARED void operator+=(double term) {
    const double next = sum + term;
    const double added = next - sum;
    lost += (sum - (next - added)) + (term - added);
    sum = next;
  }
  SPOOL_SHARED Total operator+(Total other) const {
    other += sum;
    other.lost += lost;
    return other;
  }
  /// An infinite sum makes `lost` NaN.
  [[nodiscard]] SPOOL_SHARED double value() const { return lost != lost ? sum : sum + lost; }

  double sum;
  double lost;
};

/// What to multiply factors of this dtype by, so that no sum of their products overflows a double.
SPOOL_SHARED constexpr double factor_unit(DType dtype) {
  return dtype == DType::float64 ? 0x1p-544 : 1;
}

/// A `Total` that may pass beyond the range of `T` and come back.
template <class T>
struct WideTotal {
  SPOOL_SHARED static WideTotal of(T term) { return {Total<T>::of(term)}; }
  SPOOL_SHARED void operator+=(T term) { total += term; }
  SPOOL_SHARED WideTotal operator+(WideTotal other) const { return {total + other.total}; }
  [[nodiscard]] SPOOL_SHARED T value() const { return total.value(); }
  [[nodiscard]] SPOOL_SHARED T over(double divisor) const {
    return static_cast<T>(static_cast<double>(total.sum) / divisor);
  }

  Total<T> total;
};

/// Doubles are added a second time in a smaller unit, which is read if the first sum overflows.
template <>
struct WideTotal<double> {
  static constexpr double unit = 0x1p-64;

  SPOOL_SHARED static WideTotal of(double term) { return {{term, 0}, {term * unit, 0}}; }
  SPOOL_SHARED void operator+=(double term) {
    total += term;
    shrunk += term * unit;
  }
  SPOOL_SHARED WideTotal operator+(WideTotal other) const {
    return {total + other.total, shrunk + other.shrunk};
  }
  [[nodiscard]] SPOOL_SHARED double value() const { return over(1); }
  [[nodiscard]] SPOOL_SHARED double over(double divisor) const {
    const double plain = total.value();
    return plain * 0 == 0 ? plain / divisor : shrunk.value() / divisor / unit;
  }

  Total<double> total;
  Total<double> shrunk;
};

}  // namespace spool::detail
