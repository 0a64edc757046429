#pragma once

// Winograd's F(4x4, 3x3) (Lavin and Gray, 2016). A 4x4 tile of outputs comes from a 6x6 tile of
// inputs d and a 3x3 filter g as
//
//     Y = A' [(G g G') . (B' d B)] A
//
// with 36 products where the plain sum has 144. The matrices interpolate at 0, +-p, +-q and
// infinity. These p and q give half the rounding error of the usual 1 and 2, and are exact in
// binary.
//
// Each struct is one matrix, applied to a line of packets. The lanes are channels.

#include <array>

#include "cpu/simd/packet.hpp"

namespace spool::cpu::winograd {

constexpr int output_size = 4;
constexpr int input_size = 6;
constexpr int planes = input_size * input_size;

template <class T, int N>
using Line = std::array<Packet<T>, N>;

template <class T>
struct Points {
  static constexpr T p = 0.625;
  static constexpr T q = 1.5;
  static constexpr T pp = p * p;
  static constexpr T qq = q * q;
  // The denominators of Lagrange's formula.
  static constexpr T at_0 = 1 / (pp * qq);
  static constexpr T at_p = 1 / (2 * pp * (pp - qq));
  static constexpr T at_q = 1 / (2 * qq * (qq - pp));
};

/// B'
template <class T>
struct InputTransform {
  static constexpr int from = 6, to = 6;
  [[gnu::always_inline]] static Line<T, to> apply(const Line<T, from>& d) {
    using K = Points<T>;
    const auto even_p = d[4] - (K::qq * d[2]);
    const auto odd_p = d[3] - (K::qq * d[1]);
    const auto even_q = d[4] - (K::pp * d[2]);
    const auto odd_q = d[3] - (K::pp * d[1]);
    return {(K::pp * K::qq * d[0]) + (d[4] - ((K::pp + K::qq) * d[2])),
            even_p + (K::p * odd_p),
            even_p - (K::p * odd_p),
            even_q + (K::q * odd_q),
            even_q - (K::q * odd_q),
            (K::pp * K::qq * d[1]) + (d[5] - ((K::pp + K::qq) * d[3]))};
  }
};

/// G
template <class T>
struct FilterTransform {
  static constexpr int from = 3, to = 6;
  [[gnu::always_inline]] static Line<T, to> apply(const Line<T, from>& g) {
    using K = Points<T>;
    const auto even_p = (K::at_p * g[0]) + (K::at_p * K::pp * g[2]);
    const auto even_q = (K::at_q * g[0]) + (K::at_q * K::qq * g[2]);
    return {K::at_0 * g[0],
            even_p + (K::at_p * K::p * g[1]),
            even_p - (K::at_p * K::p * g[1]),
            even_q + (K::at_q * K::q * g[1]),
            even_q - (K::at_q * K::q * g[1]),
            g[2]};
  }
};

/// A'
template <class T>
struct OutputTransform {
  static constexpr int from = 6, to = 4;
  [[gnu::always_inline]] static Line<T, to> apply(const Line<T, from>& m) {
    using K = Points<T>;
    const auto even_p = m[1] + m[2];
    const auto odd_p = m[1] - m[2];
    const auto even_q = m[3] + m[4];
    const auto odd_q = m[3] - m[4];
    return {m[0] + even_p + even_q, (K::p * odd_p) + (K::q * odd_q),
            (K::pp * even_p) + (K::qq * even_q),
            m[5] + (K::pp * K::p * odd_p) + (K::qq * K::q * odd_q)};
  }
};

/// A, which takes the output's gradient into the transformed domain.
template <class T>
struct OutputGradientTransform {
  static constexpr int from = 4, to = 6;
  [[gnu::always_inline]] static Line<T, to> apply(const Line<T, from>& y) {
    using K = Points<T>;
    const auto even_p = y[0] + (K::pp * y[2]);
    const auto odd_p = y[1] + (K::pp * y[3]);
    const auto even_q = y[0] + (K::qq * y[2]);
    const auto odd_q = y[1] + (K::qq * y[3]);
    return {y[0],
            even_p + (K::p * odd_p),
            even_p - (K::p * odd_p),
            even_q + (K::q * odd_q),
            even_q - (K::q * odd_q),
            y[3]};
  }
};

/// G', which brings the filter's gradient back from it.
template <class T>
struct FilterGradientTransform {
  static constexpr int from = 6, to = 3;
  [[gnu::always_inline]] static Line<T, to> apply(const Line<T, from>& u) {
    using K = Points<T>;
    const auto even_p = u[1] + u[2];
    const auto even_q = u[3] + u[4];
    return {(K::at_0 * u[0]) + (K::at_p * even_p) + (K::at_q * even_q),
            (K::at_p * K::p * (u[1] - u[2])) + (K::at_q * K::q * (u[3] - u[4])),
            u[5] + (K::at_p * K::pp * even_p) + (K::at_q * K::qq * even_q)};
  }
};

/// Applies a matrix down the columns of a square and then along its rows. `read(i, j)` gives the
/// square, and `write(i, j, value)` takes the result.
template <class T, template <class> class Transform, class Read, class Write>
[[gnu::always_inline]] inline void transform_square(const Read& read, const Write& write) {
  using M = Transform<T>;
  std::array<Line<T, M::from>, M::to> half_done;
#pragma GCC unroll 6
  for (int j = 0; j < M::from; ++j) {
    Line<T, M::from> column;
#pragma GCC unroll 6
    for (int i = 0; i < M::from; ++i) column[i] = read(i, j);
    const Line<T, M::to> result = M::apply(column);
#pragma GCC unroll 6
    for (int i = 0; i < M::to; ++i) half_done[i][j] = result[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < M::to; ++i) {
    const Line<T, M::to> result = M::apply(half_done[i]);
#pragma GCC unroll 6
    for (int j = 0; j < M::to; ++j) write(i, j, result[j]);
  }
}

}  // namespace spool::cpu::winograd
