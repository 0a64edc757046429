#pragma once

#include <functional>
#include <string>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// What the function of a `custom_op` returns.
struct CustomResult {
  Tensors outputs;  ///< The results of the op.
  /// From the gradient of each output, that of each input. It is given contiguous tensors: zeros
  /// for an output that was not used, and an undefined one for an output that is not
  /// floating-point. It runs later, so it should capture by value.
  std::function<Tensors(const Tensors& gradients)> backward;
};

/// The options of `custom_op`.
struct CustomOpOptions {
  /// A promise that `backward` can be differentiated: it is written in ops, custom ones too, on the
  /// inputs, the outputs, and what ops made from the inputs. Without it, doing so throws
  /// `TapeError`.
  bool higher_order = false;
};

/// An op of your own: the outputs of `f(inputs)`, whose derivative is the `backward` that it
/// returns. Inputs pass the same checks as any op's. Each gradient must have its input's shape,
/// dtype and device, and may be undefined only if it is not needed.
[[nodiscard]] Tensors custom_op(const std::string& name, const Tensors& inputs,
                                const std::function<CustomResult(const Tensors&)>& f,
                                const CustomOpOptions& options = {},
                                Location where = Location::current());

}  // namespace spool
#pragma GCC visibility pop
