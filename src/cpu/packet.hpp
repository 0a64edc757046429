#pragma once

// SIMD vectors. Eigen picks the widest that the compiler targets, and kernels are written once for
// any width. A packet takes the usual operators, with numbers too, and `?:` chooses lane by lane.

#include <Eigen/Core>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

#include "core/math.hpp"

namespace spool::cpu {

template <class T>
using Packet = typename Eigen::internal::packet_traits<T>::type;

template <class T>
inline constexpr std::int64_t lanes = Eigen::internal::packet_traits<T>::size;

/// How many packets fit in the processor's registers.
#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int registers = 32;
#else
inline constexpr int registers = 16;
#endif

/// As a count of lanes: all of them, known at compile time.
struct Full {};

template <class T>
Packet<T> broadcast(T value) {
  return Eigen::internal::pset1<Packet<T>>(value);
}

template <class T>
Packet<T> load(const T* from, Full /*count*/ = {}) {
  return Eigen::internal::ploadu<Packet<T>>(from);
}

template <class T>
void store(T* to, Packet<T> value, Full /*count*/ = {}) {
  Eigen::internal::pstoreu(to, value);
}

/// The first `count` lanes, and zeros. Memory past them is not touched.
template <class T>
Packet<T> load(const T* from, std::int64_t count) {
#ifdef EIGEN_VECTORIZE_AVX512
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
  } else {
    return _mm512_maskz_loadu_pd((1U << count) - 1, from);
  }
#elif defined(EIGEN_VECTORIZE_AVX2)
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                                       _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
  } else {
    return _mm256_maskload_pd(
        from, _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3)));
  }
#else
  if (count == lanes<T>) return load(from);
  Packet<T> value{};
  for (int i = 0; i < lanes<T>; ++i) value[i] = i < count ? from[i] : 0;
  return value;
#endif
}

template <class T>
void store(T* to, Packet<T> value, std::int64_t count) {
  if (count == lanes<T>) return store(to, value);
#ifdef EIGEN_VECTORIZE_AVX512
  if constexpr (std::is_same_v<T, float>) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
  } else {
    _mm512_mask_storeu_pd(to, (1U << count) - 1, value);
  }
#else
  // By halves, since a masked store is slow on some processors.
  const auto* from = reinterpret_cast<const T*>(&value);
  for (std::int64_t part = lanes<T> / 2; part > 0; part /= 2) {
    if ((count & part) == 0) continue;
    std::memcpy(to, from, part * sizeof(T));
    to += part;
    from += part;
  }
#endif
}

/// A load that stays one. With no register to spare, g++ would load the packet again for each use.
template <class T>
Packet<T> load_once(const T* from) {
  Packet<T> value = load(from);
#ifdef EIGEN_VECTORIZE_AVX
  asm("" : "+v"(value));
#endif
  return value;
}

/// Starts to load an address into the L2 cache. It need not exist.
inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <class T>
void prefetch(const T* from, std::int64_t ahead) {
  prefetch(reinterpret_cast<std::uintptr_t>(from) + (ahead * sizeof(T)));
}

/// For a loop that writes in sequence: asks for the memory a little past `to`. The processor
/// foresees reads better than writes, which must fetch their lines too.
inline void prepare_to_write(const void* to) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(to) + 2048), 1);
}

/// Calls `visit(start, count)` for each packet of `size` values. Pass `count` to `load` and
/// `store`.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_packet(std::int64_t size, const Visit& visit) {
  std::int64_t start = 0;
  for (; start + lanes<T> <= size; start += lanes<T>) visit(start, Full());
  if (start < size) visit(start, size - start);
}

/// The sum of `term(start, count)` over the packets from `begin` up to `end`, by halves.
template <class T, class Term>
Packet<T> sum_of_packets(std::int64_t begin, std::int64_t end, const Term& term) {
  const std::int64_t packets = (end - begin) / lanes<T>;
  if (packets > 32) {
    const std::int64_t middle = begin + (packets / 2 * lanes<T>);
    return sum_of_packets<T>(begin, middle, term) + sum_of_packets<T>(middle, end, term);
  }
  Packet<T> total{};
  Packet<T> other{};
  for (; begin + (2 * lanes<T>) <= end; begin += 2 * lanes<T>) {
    total += term(begin, Full());
    other += term(begin + lanes<T>, Full());
  }
  total += other;
  for (; begin + lanes<T> <= end; begin += lanes<T>) total += term(begin, Full());
  if (begin < end) {
    total += Eigen::internal::plset<Packet<T>>(0) < static_cast<T>(end - begin)
                 ? term(begin, end - begin)
                 : Packet<T>{};
  }
  return total;
}

/// A square of packets, for `Eigen::internal::ptranspose`.
template <class T>
using Square = Eigen::internal::PacketBlock<Packet<T>, lanes<T>>;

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
    // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
    typedef std::uint32_t Bits __attribute__((vector_size(sizeof(P))));
    constexpr float rounder = 0x1.8p23F;  // Adding it leaves n in the low bits.
    const P shifted = (x * std::numbers::log2e_v<float>)+rounder;
    const P n = shifted - rounder;
    constexpr float coarse = 2839.0F / 4096;  // Nearly log(2), and exact when multiplied by n.
    const P r = x - (n * coarse) - (n * static_cast<float>(std::numbers::ln2 - coarse));
    const P near_one = polynomial(
        r, {0.0013751314F, 0.00836894219F, 0.0416695372F, 0.166665182F, 0.499999886F, 1, 1});
    const auto y =
        std::bit_cast<P>(std::bit_cast<Bits>(near_one) + (std::bit_cast<Bits>(shifted) << 23));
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

  // The polynomials of these two and of `exp` are least-squares fits of the relative error, which
  // is under 6e-8.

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

  /// The highest power comes first.
  template <std::size_t Count>
  static P polynomial(P x, const float (&coefficients)[Count]) {
    P total = P{} + coefficients[0];
    for (std::size_t i = 1; i < Count; ++i) total = (total * x) + coefficients[i];
    return total;
  }
};
