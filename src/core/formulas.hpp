#pragma once

// Every elementwise formula, written once for all backends. `T` is a number or a vector of them,
// so a formula chooses with `?:` and never with `if`. `T{}` is zero. Predicates get numbers only.

#include <cstdint>
#include <variant>

#include "core/math.hpp"

namespace spool::detail::formula {

enum class Kind : std::uint8_t {
  numeric,   ///< Integers give integers, and floats give floats.
  floating,  ///< Integers are first converted to float32.
  predicate  ///< Gives booleans.
};

template <int Arity, Kind K>
struct Is {
  static constexpr int arity = Arity;
  static constexpr Kind kind = K;
};

/// The type of a constant that goes with `T`.
template <class T>
using Real = typename Math<T>::Real;

// clang-format off
struct Add : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a + b; }
};
struct Subtract : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a - b; }
};
struct Multiply : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a * b; }
};
struct Divide : Is<2, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a / b; }
};
struct Power : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return Math<T>::pow(a, b); }
};
struct Minimum : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a != a ? a : (a < b ? a : b); }
};
struct Maximum : Is<2, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T a, T b) const { return a != a ? a : (a > b ? a : b); }
};
struct Clamp : Is<3, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x, T low, T high) const { return Minimum()(Maximum()(x, low), high); }
};
struct Where : Is<3, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T condition, T a, T b) const { return condition != T{} ? a : b; }
};
struct Negate : Is<1, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return -x; }
};
struct Abs : Is<1, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return x <= T{} ? T{} - x : x; }
};
struct Sign : Is<1, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return x > T{} ? T{} + 1 : (x < T{} ? T{} - 1 : x); }
};
struct Square : Is<1, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return x * x; }
};
struct Sqrt : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return Math<T>::sqrt(x); }
};
struct Rsqrt : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return 1 / Math<T>::sqrt(x); }
};
struct Exp : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return Math<T>::exp(x); }
};
struct Log : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return Math<T>::log(x); }
};
struct Relu : Is<1, Kind::numeric> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return x < T{} ? T{} : x; }
};
struct Sigmoid : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return 1 / (1 + Math<T>::exp(-x)); }
};
struct Tanh : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x) const { return Math<T>::tanh(x); }
};

struct Selu : Is<1, Kind::floating> {
  static constexpr double scale = 1.0507009873554805;
  static constexpr double floor = -1.7580993408473766;  // -scale * alpha
  template <class T> SPOOL_SHARED T operator()(T x) const { return x > T{} ? Real<T>(scale) * x : Real<T>(-floor) * Math<T>::expm1(x); }
};
/// The derivative of a SELU whose output was `y`.
struct SeluSlope : Is<1, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T y) const { return y > T{} ? T{} + Real<T>(Selu::scale) : y - Real<T>(Selu::floor); }
};

/// As in PyTorch, logarithms stop at -100, so that a sure and wrong answer costs a finite loss.
struct BinaryCrossEntropy : Is<2, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T p, T t) const { return ((t - 1) * Maximum()(Math<T>::log1p(-p), T{} - 100)) - (t * Maximum()(Math<T>::log(p), T{} - 100)); }
};
struct BinaryCrossEntropyWithLogits : Is<2, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T x, T t) const { return ((x > T{} ? 1 - t : -t) * x) + Math<T>::log1p(Math<T>::exp(-Abs()(x))); }
};

/// The chain rule's product, in which a zero gradient beats an infinite or NaN derivative.
struct Chain : Is<2, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T g, T derivative) const { return g == T{} ? T{} : g * derivative; }
};
/// The gradient through a ReLU whose output was `y`.
struct ReluGradient : Is<2, Kind::floating> {
  template <class T> SPOOL_SHARED T operator()(T g, T y) const { return y <= T{} ? T{} : g; }
};

struct Equal : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a == b; }
};
struct NotEqual : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a != b; }
};
struct Less : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a < b; }
};
struct LessEqual : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a <= b; }
};
struct Greater : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a > b; }
};
struct GreaterEqual : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a >= b; }
};
struct And : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a != 0 && b != 0; }
};
struct Or : Is<2, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T a, T b) const { return a != 0 || b != 0; }
};
struct Not : Is<1, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T x) const { return x == 0; }
};
struct IsNan : Is<1, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T x) const { return x != x; }
};
struct IsFinite : Is<1, Kind::predicate> {
  template <class T> SPOOL_SHARED bool operator()(T x) const { return x * 0 == 0; }
};
// clang-format on

using Any =
    std::variant<Add, Subtract, Multiply, Divide, Power, Minimum, Maximum, Clamp, Where, Negate,
                 Abs, Sign, Square, Sqrt, Rsqrt, Exp, Log, Relu, Sigmoid, Tanh, Selu, SeluSlope,
                 BinaryCrossEntropy, BinaryCrossEntropyWithLogits, Chain, ReluGradient, Equal,
                 NotEqual, Less, LessEqual, Greater, GreaterEqual, And, Or, Not, IsNan, IsFinite>;

}  // namespace spool::detail::formula
