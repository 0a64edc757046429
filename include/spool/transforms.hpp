#pragma once

// Derivatives of functions. Each of these opens a tape of its own, so they nest, in one another and
// in a `Tape`, which can then train through them. None changes the training mode.
//
// A function that assigns its argument to a parameter, or reads the parameter in its place, is
// refused: to differentiate for a module's parameters, use `nn::Substitute`.
//
// In a list of inputs, one that is not floating-point is passed along, and its results are
// undefined tensors. The forms for one input are templates only so that `{x}` means a list.

#include <vector>

#include "spool/detail/function.hpp"
#include "spool/operand.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {
Tensor gradient_at(const UnaryFunction& f, const Tensor& input, Location where);
}

/// A function's output, and the product of its Jacobian with a vector.
struct [[nodiscard]] Product {
  Tensor output;   ///< What the function returned.
  Tensor product;  ///< The product with the Jacobian.
};

/// The same with one product for each input.
struct [[nodiscard]] Products {
  Tensor output;     ///< What the function returned.
  Tensors products;  ///< In the order of the inputs.
};

/// The options of `gradcheck`.
struct GradcheckOptions {
  /// The step of the central differences.
  double eps = 1e-6;
  double atol = 1e-5;  ///< The error that is always allowed.
  double rtol = 1e-3;  ///< More is allowed, as a share of the numerical derivative.
  /// Whether a mismatch throws a `ValueError` that says where it is, or returns false.
  bool raise_exception = true;
  /// The highest order of derivative to check.
  int order = 1;
};

/// The function that gives the gradient of `f` for its first argument. `f` returns one number.
template <class F>
[[nodiscard]] auto grad(F&& f, Location where = Location::current()) {
  return [kept = detail::keep_function(std::forward<F>(f)), where](
             const Tensor& input, const auto&... others) -> Tensor {
    return detail::gradient_at(
        [&](const Tensor& x) { return detail::call_function(*kept, x, others...); }, input, where);
  };
}

/// `v` times the Jacobian of `f`: the inputs' gradients, when that of the output is `v`.
Products vjp(const ListFunction& f, const Tensors& inputs, const Tensor& v,
             Location where = Location::current());
template <class = void>
Product vjp(const UnaryFunction& f, const TensorArg& input, const Tensor& v) {
  const Products result = vjp(ListFunction(f), Tensors{*input.tensor}, v, input.where);
  return {result.output, result.products.front()};
}

/// The Jacobian of `f` times `v`: how the output moves as the inputs move along `v`. It takes two
/// reverse sweeps.
Product jvp(const ListFunction& f, const Tensors& inputs, const Tensors& v,
            Location where = Location::current());
template <class = void>
Product jvp(const UnaryFunction& f, const TensorArg& input, const TensorArg& v) {
  return jvp(ListFunction(f), Tensors{*input.tensor}, Tensors{*v.tensor}, input.where);
}

/// For each input, the derivatives of the output, as [output's dims..., input's dims...]. The rows
/// are found together by `vmap`, in chunks of about 64 MiB.
[[nodiscard]] Tensors jacobian(const ListFunction& f, const Tensors& inputs,
                               Location where = Location::current());
template <class = void>
Tensor jacobian(const UnaryFunction& f, const TensorArg& input) {
  return jacobian(ListFunction(f), Tensors{*input.tensor}, input.where).front();
}

/// The second derivatives of a function that returns one number. Block `[i][j]` is
/// [input i's dims..., input j's dims...].
[[nodiscard]] std::vector<Tensors> hessian(const ListFunction& f, const Tensors& inputs,
                                           Location where = Location::current());
template <class = void>
Tensor hessian(const UnaryFunction& f, const TensorArg& input) {
  return hessian(ListFunction(f), Tensors{*input.tensor}, input.where).front().front();
}

/// Whether every derivative of `f` agrees with central differences. Floating inputs must be
/// float64, and should be small: `f` is called twice for each of their elements.
bool gradcheck(const ListFunction& f, const Tensors& inputs, const GradcheckOptions& options = {},
               Location where = Location::current());
template <class = void>
bool gradcheck(const UnaryFunction& f, const TensorArg& input,
               const GradcheckOptions& options = {}) {
  return gradcheck(ListFunction(f), Tensors{*input.tensor}, options, input.where);
}

}  // namespace spool
#pragma GCC visibility pop
