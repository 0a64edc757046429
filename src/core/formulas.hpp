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

using Any = std::variant<Add, Subtract, Multiply, Divide, Power, Minimum, Maximum, Clamp, Where,
                         Negate, Abs, Sign, Square, Sqrt, Rsqrt, Exp, Log, Relu, Sigmoid, Tanh,
                         Chain, ReluGradient, Equal, NotEqual, Less, LessEqual, Greater,
                         GreaterEqual, And, Or, Not, IsNan, IsFinite>;

}  // namespace spool::detail::formula
