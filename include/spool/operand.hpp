#pragma once

#include <type_traits>

#include "spool/location.hpp"
#include "spool/parameter.hpp"
#include "spool/scalar.hpp"
#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {

/// A tensor or number on its way into an op. It carries the caller's line, which an operator
/// cannot take as an argument, and leaves an rvalue untouched until the op's checks have passed.
/// Only the constructors of the classes made from it are API.
struct Argument {
  Argument(const Tensor& value, Location where) : tensor(&value), where(where) {}
  Argument(Tensor* value, Location where) : tensor(value), expiring(value), where(where) {}
  Argument(const Parameter& value, Location where)
      : read(value.value(where)), tensor(&read), parameter(&value), where(where) {}
  Argument(Scalar value, Location where) : number(value), where(where) {}
  explicit Argument(Location where) : tensor(&read), where(where) {}
  Argument(const Argument&) = delete;
  Argument& operator=(const Argument&) = delete;
  ~Argument() = default;

  Tensor read;
  const Tensor* tensor = nullptr;  ///< Null for a number.
  Tensor* expiring = nullptr;      ///< Set for an rvalue, whose buffer the op may take.
  const Parameter* parameter = nullptr;
  Scalar number;
  Location where;
};

}  // namespace detail

/// In a signature: pass a `Tensor` or a `Parameter`. The op may reuse the buffer of an rvalue.
struct TensorArg : detail::Argument {
  TensorArg() : Argument(Location::unknown()) {}
  /// A tensor that is left as it is.
  TensorArg(const Tensor& value, Location where = Location::current()) : Argument(value, where) {}
  /// A tensor whose buffer may be reused.
  TensorArg(Tensor&& value, Location where = Location::current()) : Argument(&value, where) {}
  /// A read of a parameter.
  TensorArg(const Parameter& value, Location where = Location::current())
      : Argument(value, where) {}
};

/// In a signature: pass a `Tensor`, a `Parameter` or a C++ number.
struct Operand : detail::Argument {
  /// A tensor that is left as it is.
  Operand(const Tensor& value, Location where = Location::current()) : Argument(value, where) {}
  /// A tensor whose buffer may be reused.
  Operand(Tensor&& value, Location where = Location::current()) : Argument(&value, where) {}
  /// A read of a parameter.
  Operand(const Parameter& value, Location where = Location::current()) : Argument(value, where) {}
  /// A number, which mixes with any device.
  Operand(Scalar value, Location where = Location::current()) : Argument(value, where) {}
  /// A number, which mixes with any device.
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value, Location where = Location::current()) : Argument(Scalar(value), where) {}
};

}  // namespace spool
#pragma GCC visibility pop
