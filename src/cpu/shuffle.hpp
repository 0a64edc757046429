// Moving numbers between the lanes of packets.

#pragma once

#include <utility>

#include "cpu/packet.hpp"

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

}  // namespace spool::cpu
