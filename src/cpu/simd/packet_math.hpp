// The functions that formulas call, on packets.

#pragma once

#include <bit>
#include <limits>
#include <numbers>

#include "core/math.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

/// What both packet types share: exact functions, most of them a lane at a time.
template <class T>
struct PacketMath {
  using Real = T;
  using P = Packet<T>;

  static P sqrt(P x) { return Eigen::internal::psqrt(x); }
  static P exp(P x) {
    return each(x, [](T v) { return std::exp(v); });
  }
  static P log(P x) {
    return each(x, [](T v) { return std::log(v); });
  }
  static P expm1(P x) {
    return each(x, [](T v) { return std::expm1(v); });
  }
  static P log1p(P x) {
    return each(x, [](T v) { return std::log1p(v); });
  }
  static P tanh(P x) {
    return each(x, [](T v) { return std::tanh(v); });
  }
  static P sin(P x) {
    return each(x, [](T v) { return std::sin(v); });
  }
  static P cos(P x) {
    return each(x, [](T v) { return std::cos(v); });
  }
  static P erf(P x) {
    return each(x, [](T v) { return std::erf(v); });
  }
  static P erfc(P x) {
    return each(x, [](T v) { return std::erfc(v); });
  }
  static P bell(P x) { return each(x, detail::Math<T>::bell); }
  static P normal_mass(P x) { return each(x, detail::Math<T>::normal_mass); }
  static P pow(P x, P y) {
    for (int i = 0; i < lanes<T>; ++i) x[i] = std::pow(x[i], y[i]);
    return x;
  }

  template <class Function>
  static P each(P x, Function function) {
    for (int i = 0; i < lanes<T>; ++i) x[i] = function(x[i]);
    return x;
  }
};

}  // namespace spool::cpu

template <>
struct spool::detail::Math<spool::cpu::Packet<double>> : spool::cpu::PacketMath<double> {};

/// Eigen's float approximations, with the ends of their ranges put right.
template <>
struct spool::detail::Math<spool::cpu::Packet<float>> : spool::cpu::PacketMath<float> {
  /// `2^n exp(r)` with `|r| <= log(2) / 2`. Every result below the least normal is 0.
  static P exp(P x) {
    const P shifted = (x * std::numbers::log2e_v<float>)+rounder;
    const P n = shifted - rounder;
    constexpr float coarse = 2839.0F / 4096;  // Nearly log(2), and exact when multiplied by n.
    const P r = x - (n * coarse) - (n * static_cast<float>(std::numbers::ln2 - coarse));
    const P near_one = polynomial(
        r, {0.0013751314F, 0.00836894219F, 0.0416695372F, 0.166665182F, 0.499999886F, 1, 1});
    const P y = doubled(near_one, shifted);
    return x < -87.33654F ? P{} : (x <= 88.72283F ? y : x + std::numeric_limits<float>::infinity());
  }

#if !defined(EIGEN_VECTORIZE_SSE2) || defined(EIGEN_VECTORIZE_SSE4_1)  // It has to round packets.
  /// Eigen's is good to a few places for a small exponent, and away from the ends of the range.
  static P pow(P x, P y) {
    const P size = y * Eigen::internal::plog(x);
    const auto usual = (x > 0x1p-120F) & (x < 0x1p120F) & (size * size < 6400) & (y * y < 256);
    const P odd = usual ? P{} : P{} + 1;
    return Eigen::internal::predux(odd) == 0 ? Eigen::internal::generic_pow(x, y)
                                             : PacketMath::pow(x, y);
  }
#endif

  /// Eigen treats a subnormal as the least normal, so those are scaled up by 2^23 first.
  static P log(P x) {
    const auto tiny = x < std::numeric_limits<float>::min();
    const P y = Eigen::internal::plog<P>(tiny ? x * 0x1p23F : x);
    return tiny ? y - 15.942385F : y;
  }
  /// Near 0, where `exp(x) - 1` would cancel, Taylor's series is exact to rounding.
  static P expm1(P x) {
    P series = 1 + (x / 7);
    for (const float inverse : {1.0F / 6, 1.0F / 5, 1.0F / 4, 1.0F / 3, 1.0F / 2})
      series = 1 + (x * inverse * series);
    return x * x < 0.125F ? x * series : exp(x) - 1;
  }
  /// The quotient undoes the rounding of `1 + x`.
  static P log1p(P x) {
    const P sum = 1 + x;
    return sum == 1 ? x : (sum == x ? log(x) : log(sum) * (x / (sum - 1)));
  }
  static P tanh(P x) { return x != x ? x : Eigen::internal::ptanh(x); }
  static P sin(P x) { return Eigen::internal::psin_float(x); }
  static P cos(P x) { return Eigen::internal::pcos_float(x); }

  // The polynomials here and in `exp` are least-squares fits of the relative error, which is under
  // 1.3e-7.

  /// Below 1, `x` times a polynomial in its square.
  static P erf(P x) {
    const P near = x * polynomial(x * x, {7.84725926e-05F, -0.000800818903F, 0.00518809911F,
                                          -0.0268536918F, 0.112835824F, -0.37612626F, 1.12837911F});
    const P far = 1 - erfc(x < 0 ? -x : x);
    return x * x < 1 ? near : (x < 0 ? -far : far);
  }
  /// `exp(-x^2)` times a polynomial in `2 / (2 + x)`, for `x` above 0.
  static P erfc(P x) {
    const P t = 2 / (2 + (x < 0 ? -x : x));
    const P tail =
        exp(-x * x) * t *
        polynomial(t, {-0.0601549409F, 0.289665937F, -0.497271866F, 0.289005101F, -0.0337246135F,
                       0.205492795F, 0.242447361F, 0.282458037F, 0.28208214F});
    return x < 0 ? 2 - tail : tail;
  }

  /// Quicker than `exp`, since it cannot overflow and its argument is rounded already. NaN gives 0.
  static P bell(P x) {
    const P power = x * (x * (-std::numbers::log2e_v<float> / 2));
    const P shifted = power + rounder;
    const P near_one = polynomial(
        power - (shifted - rounder),
        // NOLINTNEXTLINE(modernize-use-std-numbers): one is near log(2), but fitted.
        {0.00132761108F, 0.00967547721F, 0.0555071374F, 0.240221211F, 0.693146967F, 1.00000007F});
    return power >= -125 ? doubled(near_one, shifted) : P{};
  }
  /// The tail is `bell` times a polynomial in `4.25 / (4.25 + |x|)`.
  static P normal_mass(P x) {
    const P t = 4.25F / (4.25F + Eigen::internal::pabs(x));
    const P tail = bell(x) * t *
                   polynomial(t, {-0.0634195634F, 0.206294502F, -0.139976516F, 0.17510433F,
                                  0.0378029875F, 0.0974474572F, 0.0928259261F, 0.0939208168F});
    return x < 0 ? tail : 1 - tail;
  }

  /// Adding it to a small number leaves the nearest integer in the low bits.
  static constexpr float rounder = 0x1.8p23F;
  /// `x` times 2 to the power of that integer.
  static P doubled(P x, P shifted) {
    // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
    typedef std::uint32_t Bits __attribute__((vector_size(sizeof(P))));
    return std::bit_cast<P>(std::bit_cast<Bits>(x) + (std::bit_cast<Bits>(shifted) << 23));
  }

  /// The highest power comes first.
  template <std::size_t Count>
  static P polynomial(P x, const float (&coefficients)[Count]) {
    P total = P{} + coefficients[0];
    for (std::size_t i = 1; i < Count; ++i) total = (total * x) + coefficients[i];
    return total;
  }
};
