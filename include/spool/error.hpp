#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The base of all that Spool throws. The call that throws one has changed nothing.
class Error : public std::runtime_error {
 public:
  /// `text` becomes `what()`.
  Error(const std::string& text, std::string op, Location where)
      : std::runtime_error(text), op_(std::move(op)), where_(where) {}

  /// The function that refused, such as "conv2d".
  [[nodiscard]] const std::string& op() const noexcept { return op_; }
  /// The innermost line of user code that led to it.
  [[nodiscard]] Location where() const noexcept { return where_; }

 private:
  std::string op_;
  Location where_;
};

/// Tensors on different devices, or a device that cannot do what was asked.
struct DeviceError : Error {
  using Error::Error;
};

/// A rank, size or dim that does not fit.
struct ShapeError : Error {
  using Error::Error;
};

/// A dtype that the function does not take.
struct DTypeError : Error {
  using Error::Error;
};

/// A bad option, an undefined tensor, or a bad value inside a tensor.
struct ValueError : Error {
  using Error::Error;
};

/// A misuse of a `Tape` or of its `Gradients`.
struct TapeError : Error {
  using Error::Error;
};

/// A file that cannot be read or written, or is not what it claims to be.
struct FileError : Error {
  using Error::Error;
};

/// A device has run out of memory.
struct MemoryError : Error {
  using Error::Error;
};

}  // namespace spool
#pragma GCC visibility pop
