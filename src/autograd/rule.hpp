#pragma once

// A backward rule turns the gradient of an op's output into gradients of its inputs. Rules are
// written in ordinary ops, so open tapes record them, and that is all that higher orders need.

#include <cstddef>
#include <functional>
#include <span>

#include "spool/operand.hpp"

namespace spool::detail {

/// A tensor or number that a rule keeps from the forward call.
struct Saved {
  Tensor tensor;
  Scalar number;

  operator const Tensor&() const { return tensor; }
  operator Operand() const { return tensor.defined() ? Operand(tensor) : Operand(number); }
};

/// What a rule is given when the sweep reaches its entry.
class Step {
 public:
  Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// The gradient of the output. A rule may move from it, so that its buffer is reused.
  Tensor gradient;
  std::span<const Saved> saved;

  /// Whether the sweep needs the gradient of this input.
  [[nodiscard]] virtual bool wants(std::size_t input) const = 0;
  /// Hands over a wanted gradient. The sweep sums away any broadcast, and converts the dtype.
  virtual void give(std::size_t input, Tensor gradient) = 0;

 protected:
  ~Step() = default;
};

using Rule = std::function<void(Step&)>;

}  // namespace spool::detail
