#pragma once

#include <random>

#include "support.hpp"

/// Arguments for one call: often of the right kind, so that the call gets far, and often not.
class Wild {
 public:
  Wild(std::uint64_t seed, Device device);

  /// A tensor that is usually of this shape and dtype, with values from 0 to 1.
  Tensor t(const Shape& shape, DType usual = DType::float32);
  Tensor any() { return t(shape_); }
  Tensor mask() { return t(shape_, DType::boolean); }
  Tensor index(const Shape& shape) { return t(shape, DType::int64); }
  /// [2, 2] and then `axes` dims of `size`.
  Tensor image(int axes, std::int64_t size = 4);
  /// Each is usually the value given.
  std::int64_t n(std::int64_t usual);
  double r(double usual);
  Dims dims(const Dims& usual);
  /// Like `n`, but never so large that the result could fill memory, or a loop run for long.
  std::int64_t small(std::int64_t usual);
  Shape sizes(const Shape& usual);

  std::int64_t dim() { return n(pick({0, 0, 1, -1})); }
  bool flag() { return one_in(2); }
  Reduction reduction() { return static_cast<Reduction>(random_() % 4); }
  std::optional<std::int64_t> ignored() { return flag() ? std::optional(n(0)) : std::nullopt; }
  Tensor maybe(const Shape& shape) { return flag() ? t(shape) : Tensor(); }
  TensorOptions options() { return {flag() ? std::optional(dtype()) : std::nullopt, device}; }
  DType dtype() { return static_cast<DType>(random_() % 8); }
  std::string text(const std::string& usual);

  const Device device;
  Tape* tape = nullptr;  ///< If set, it watches the floating tensors.

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  Shape wild_shape(Shape shape);

  std::mt19937_64 random_;
  unsigned odds_;  ///< One argument in so many is wild.
  Shape shape_;
};

struct WildCall {
  std::string name;
  Tensor (*call)(Wild& w);
};

const std::vector<WildCall>& wild_calls();
