#include "spool/ops/activation.hpp"

#include "autograd/shortcut.hpp"
#include "ops/elementwise/elementwise_op.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// `where(y > 0, g, 0)` in one pass. It is flat in `y`, so that is treated as a constant.
Tensor relu_gradient(Tensor g, const Tensor& y) {
  const Tensor gate = y.detach();
  const Operand gradient(std::move(g));
  const Operand output(gate);
  const ElementwiseOp op("relu_gradient", {"gradient", gradient}, {"output", output});
  Tensor out = op.apply(formula::ReluGradient());
  return op.record(out, rule({gate}, relu_gradient));
}

Tensor leaky_relu_gradient(Tensor g, const Tensor& x, double slope) {
  const Tensor gate = x.detach();
  const Operand gradient(std::move(g));
  const Operand input(gate);
  const Operand number(slope);
  const ElementwiseOp op("leaky_relu_gradient", {"gradient", gradient}, {"input", input},
                         {"negative_slope", number});
  Tensor out = op.apply(formula::LeakyReluGradient());
  return op.record(out, rule({gate}, [slope](Tensor g, const Tensor& x) {
                     return leaky_relu_gradient(std::move(g), x, slope);
                   }));
}

/// `chain(g, 1 - y^2)` in one pass.
Tensor tanh_gradient(const Operand& g, const Operand& y) {
  if (Tensor out = shortcut(formula::TanhGradient(), g, y); out.defined()) return out;
  const ElementwiseOp op("tanh_gradient", {"gradient", g}, {"output", y});
  Tensor out = op.apply_keeping_operands(formula::TanhGradient());
  return op.record(
      out, rule({y}, [](Tensor h, const Tensor& y) { return tanh_gradient(std::move(h), y); }),
      rule({g, y}, [](Tensor h, const Tensor& g, const Tensor& y) {
        return chain(chain(std::move(h), g), -2 * y);
      }));
}

/// `chain(g, y (1 - y))` in one pass.
Tensor sigmoid_gradient(const Operand& g, const Operand& y) {
  if (Tensor out = shortcut(formula::SigmoidGradient(), g, y); out.defined()) return out;
  const ElementwiseOp op("sigmoid_gradient", {"gradient", g}, {"output", y});
  Tensor out = op.apply_keeping_operands(formula::SigmoidGradient());
  return op.record(
      out, rule({y}, [](Tensor h, const Tensor& y) { return sigmoid_gradient(std::move(h), y); }),
      rule({g, y}, [](Tensor h, const Tensor& g, const Tensor& y) {
        return chain(chain(std::move(h), g), 1 - (2 * y));
      }));
}

Tensor selu_slope(const TensorArg& y) {
  const ElementwiseOp op("selu_slope", y);
  Tensor out = op.apply_keeping_operands(formula::SeluSlope());
  return op.record(out,
                   rule({y}, [](const Tensor& g, const Tensor& y) { return where(y > 0, 0, g); }));
}

// Slopes are formulas too, so that a backward pass is short. Their own derivatives are composed.

Tensor silu_slope(const Tensor& x) {
  return unary("silu_slope", x, formula::SiluSlope(), [](const Tensor& x) {
    const Tensor s = sigmoid(x);
    return s * (1 - s) * (2 + (x * (1 - (2 * s))));
  });
}

Tensor gelu_slope(const Tensor& x) {
  return unary("gelu_slope", x, formula::GeluSlope(), [](const Tensor& x) {
    return chain(formula::Gelu::peak * exp(-0.5 * square(x)), 2 - square(x));
  });
}

Tensor tanh_gelu_slope(const Tensor& x) {
  return unary("gelu_slope", x, formula::TanhGeluSlope(), [](const Tensor& x) {
    using Gelu = formula::TanhGelu;
    const Tensor cubic = Gelu::b * square(x);
    const Tensor s = sigmoid(x * (Gelu::a + cubic));
    const Tensor rate = Gelu::a + (3 * cubic);
    return chain(s * (1 - s), (2 * rate) + (6 * cubic) + (x * square(rate) * (1 - (2 * s))));
  });
}

/// Like `unary`, but its gradient is one pass unless that is recorded.
Tensor smooth(const char* name, const TensorArg& input, const formula::Any& formula,
              formula::Any gradient, Tensor (*slope)(const Tensor& x)) {
  const ElementwiseOp op(name, input);
  Tensor out = op.apply_keeping_operands(formula);
  return op.record(out, rule({input}, [gradient, slope](Tensor g, const Tensor& x) {
                     const Operand incoming(std::move(g));
                     Tensor dx = shortcut(gradient, incoming, x);
                     return dx.defined() ? std::move(dx)
                                         : chain(incoming, slope(in_arithmetic_type(x)));
                   }));
}

Tensor softmax_gradient(Tensor g, const Tensor& y, std::int64_t dim, bool logarithm) {
  if (is_followed(g) || is_followed(y)) {
    g = in_arithmetic_type(g);
    const Tensor wide = in_arithmetic_type(y);
    return logarithm ? g - chain(sum(g, dim, {.keepdim = true}), exp(wide))
                     : chain(g - sum(chain(g, wide), dim, {.keepdim = true}), wide);
  }
  const Dims order = memory_order(y);
  g = packed(g, order, y.dtype());
  Tensor dx = is_exclusive(g) ? g : allocate_like(y, y.dtype());
  launch(kernel::SoftmaxGradient{g, y, lines_along(y.shape(), dim, order), logarithm, dx});
  return dx;
}

Tensor run_softmax(const Op& op, const Tensor& input, std::int64_t dim, bool logarithm) {
  op.require_floating("input", input);
  dim = resolve_dim(dim, input.dim(), input);
  const Dims order = memory_order(input);
  Tensor out = op.allocate(input.shape(), input.dtype(), order);
  launch(kernel::Softmax{packed(input, order, input.dtype()),
                         lines_along(input.shape(), dim, order), logarithm, out});
  return op.record(out, rule({out}, [dim, logarithm](Tensor g, const Tensor& y) {
                     return softmax_gradient(std::move(g), y, dim, logarithm);
                   }));
}

}  // namespace

Tensor relu(const TensorArg& input) {
  const ElementwiseOp op("relu", input);
  op.require_numbers();
  Tensor out = op.apply(formula::Relu());
  return op.record(out, rule({out}, relu_gradient));
}

Tensor leaky_relu(const TensorArg& input, const LeakyReluOptions& options) {
  const Operand slope(options.negative_slope);
  const ElementwiseOp op("leaky_relu", {"input", input}, {"negative_slope", slope});
  op.require_finite("negative_slope", options.negative_slope);
  Tensor out = op.apply_keeping_operands(formula::LeakyRelu());
  return op.record(out, rule({input}, [options](Tensor g, const Tensor& x) {
                     return leaky_relu_gradient(std::move(g), x, options.negative_slope);
                   }));
}

Tensor elu(const TensorArg& input, const EluOptions& options) {
  const Operand alpha(options.alpha);
  const ElementwiseOp op("elu", {"input", input}, {"alpha", alpha});
  op.require_finite("alpha", options.alpha);
  Tensor out = op.apply_keeping_operands(formula::Elu());
  return op.record(out, rule({input}, [options](Tensor g, const Tensor& x) {
                     return chain(std::move(g),
                                  where(x > 0, 1, options.alpha * exp(in_arithmetic_type(x))));
                   }));
}

Tensor selu(const TensorArg& input) {
  const ElementwiseOp op("selu", input);
  Tensor out = op.apply(formula::Selu());
  return op.record(out, rule({out}, [](Tensor g, const Tensor& y) {
                     return chain(std::move(g), selu_slope(y));
                   }));
}

Tensor gelu(const TensorArg& input, const GeluOptions& options) {
  return options.approximate == GeluApproximation::tanh
             ? smooth("gelu", input, formula::TanhGelu(),
                      formula::Through<formula::TanhGeluSlope>(), tanh_gelu_slope)
             : smooth("gelu", input, formula::Gelu(), formula::Through<formula::GeluSlope>(),
                      gelu_slope);
}

Tensor silu(const TensorArg& input) {
  return smooth("silu", input, formula::Silu(), formula::Through<formula::SiluSlope>(), silu_slope);
}

Tensor softplus(const TensorArg& input, const SoftplusOptions& options) {
  const Operand beta(options.beta);
  const Operand threshold(options.threshold);
  const ElementwiseOp op("softplus", {"input", input}, {"beta", beta}, {"threshold", threshold});
  op.require_finite("beta", options.beta);
  if (options.beta == 0) op.fail<ValueError>("beta is 0, but the result is divided by it");
  Tensor out = op.apply_keeping_operands(formula::Softplus());
  return op.record(out, rule({input}, [options](Tensor g, const Tensor& x) {
                     const Tensor scaled = in_arithmetic_type(x) * options.beta;
                     return chain(std::move(g),
                                  where(scaled > options.threshold, 1, sigmoid(scaled)));
                   }));
}

Tensor log_sigmoid(const TensorArg& input) {
  return unary("log_sigmoid", input, formula::LogSigmoid(),
               [](const Tensor& x) { return sigmoid(-x); });
}

Tensor sigmoid(const TensorArg& input) {
  const ElementwiseOp op("sigmoid", input);
  Tensor out = op.apply(formula::Sigmoid());
  return op.record(out, rule({out}, [](Tensor g, const Tensor& y) {
                     return sigmoid_gradient(std::move(g), y);
                   }));
}

Tensor tanh(const TensorArg& input) {
  const ElementwiseOp op("tanh", input);
  Tensor out = op.apply(formula::Tanh());
  return op.record(
      out, rule({out}, [](Tensor g, const Tensor& y) { return tanh_gradient(std::move(g), y); }));
}

Tensor softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("softmax", where, {{"input", input}});
  if (op.raises()) return softmax(op.raised(input), dim);
  return run_softmax(op, input, dim, false);
}

Tensor log_softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("log_softmax", where, {{"input", input}});
  if (op.raises()) return log_softmax(op.raised(input), dim);
  return run_softmax(op, input, dim, true);
}

}  // namespace spool
