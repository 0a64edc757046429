// Moving numbers between the lanes of packets, and the reductions of short lines that do so.

#pragma once

#include <utility>

#include "core/formulas.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

/// Lane `i` is lane `Source(i)` of `a` and `b` laid end to end.
template <auto Source, class P>
P shuffled(P a, P b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return P(__builtin_shufflevector(a, b, Source(I)...));
  }(std::make_integer_sequence<int, sizeof(P) / sizeof(a[0])>());
}

constexpr int even(int i) { return 2 * i; }
constexpr int odd(int i) { return (2 * i) + 1; }

/// `Fold` numbers, over and over.
template <int Fold>
Packet<float> repeated(const float* from) {
  if constexpr (Fold == 2) {
    double pair = 0;
    std::memcpy(&pair, from, sizeof(pair));
    return std::bit_cast<Packet<float>>(broadcast(pair));
  } else {
#ifdef EIGEN_VECTORIZE_AVX512
    return _mm512_broadcast_f32x4(_mm_loadu_ps(from));
#elif defined(EIGEN_VECTORIZE_AVX)
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
    return load(from);
#endif
  }
}

/// Lane `r` combines all the lanes of `row(r)`, for up to a packet of rows; the others repeat the
/// last. For short rows that is several times quicker than combining each on its own.
template <class T, class Combine, class Row>
Packet<T> combine_each(std::int64_t rows, const Row& row) {
  Packet<T> parts[lanes<T>];
  for (std::int64_t r = 0; r < lanes<T>; ++r) parts[r] = r < rows ? row(r) : parts[r - 1];
#pragma GCC unroll 4
  for (int count = lanes<T> / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      const Packet<T> a = parts[2 * i];
      const Packet<T> b = parts[(2 * i) + 1];
      parts[i] = Combine()(shuffled<even>(a, b), shuffled<odd>(a, b));
    }
  }
  return parts[0];
}

/// The sum or an extreme of each of some short contiguous lines. A line's packets are added in
/// turn.
template <class T, class Combine>
[[gnu::flatten]] void combine_short_lines(const T* values, std::int64_t lines, std::int64_t length,
                                          T* results) {
  constexpr bool is_sum = std::is_same_v<Combine, detail::formula::Add>;
  for_each_packet<T>(lines, [=](std::int64_t first, auto count) {
    const auto part_of_packet = [=](std::int64_t r) {
      const T* const own = values + ((first + r) * length);
      return is_sum ? load(own, length)
                    : first_lanes<T>(load(own, length), length, broadcast(*own));
    };
    if (std::is_same_v<decltype(count), Full> && length < lanes<T>)  // With no branch to take.
      return store(results + first, combine_each<T, Combine>(lanes<T>, part_of_packet));
    const auto line = [=](std::int64_t r) {
      const T* const own = values + ((first + r) * length);
      if constexpr (is_sum)
        return short_sum_of_packets<T>(0, length,
                                       [=](std::int64_t i, auto n) { return load(own + i, n); });
      if (length < lanes<T>) return part_of_packet(r);
      Packet<T> best = load(own + length - lanes<T>);
      for (std::int64_t i = 0; i + lanes<T> < length; i += lanes<T>)
        best = Combine()(best, load(own + i));
      return best;
    };
    store(results + first, combine_each<T, Combine>(std::min(lanes<T>, lines - first), line),
          count);
  });
}

}  // namespace spool::cpu
