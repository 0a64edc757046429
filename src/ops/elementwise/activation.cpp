#include "spool/ops/activation.hpp"

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/norms/fusion.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

// Gradients are formulas too, so that a backward pass is short. Their own derivatives are composed.

/// `where(y > 0, g, 0)`. It is flat in `y`, so that is treated as a constant.
struct ThroughRelu {
  Tensor operator()(Tensor g, const Tensor& y) const {
    if (defer_relu_gradient(g, y)) return g;
    const Operand gradient(std::move(g));
    return ElementwiseOp("relu_gradient", {"gradient", gradient}, {"output", Operand(y.detach())})
        .apply(formula::ReluGradient(), rule<arg1>(ThroughRelu()));
  }
};

struct ThroughLeakyRelu {
  Tensor operator()(Tensor g, const Tensor& x, const Operand& slope) const {
    const Operand gradient(std::move(g));
    return ElementwiseOp("leaky_relu_gradient", {"gradient", gradient},
                         {"input", Operand(x.detach())}, {"negative_slope", slope})
        .apply(formula::LeakyReluGradient(), rule<arg1, arg2>(ThroughLeakyRelu()));
  }
};

/// `chain(g, slope(x))` as one `Gradient` formula. `Smooth::curvature(x)` is the slope's
/// derivative.
template <class Smooth>
struct Through {
  Tensor operator()(Tensor g, const Tensor& x) const {
    const auto for_input = [](Tensor h, const Tensor& g, const Tensor& x) {
      return chain(absorbing_product(std::move(h), g), Smooth::curvature(in_arithmetic_type(x)));
    };
    const Operand gradient(std::move(g));
    return ElementwiseOp(Smooth::name, {"gradient", gradient}, {"input", Operand(x)})
        .apply(typename Smooth::Gradient(), rule<arg1>(Through()), rule<arg0, arg1>(for_input));
  }
};

// The slopes of these three are known from their outputs.

struct OfTanh {
  static constexpr const char* name = "tanh_gradient";
  using Gradient = formula::TanhGradient;
  static Tensor curvature(const Tensor& y) { return -2 * y; }
};

struct OfSigmoid {
  static constexpr const char* name = "sigmoid_gradient";
  using Gradient = formula::SigmoidGradient;
  static Tensor curvature(const Tensor& y) { return 1 - (2 * y); }
};

struct OfSelu {
  static constexpr const char* name = "selu_gradient";
  using Gradient = formula::SeluGradient;
  static Tensor curvature(const Tensor& y) { return (y <= 0).to(y.dtype()); }
};

struct OfSilu {
  static constexpr const char* name = "silu_gradient";
  using Gradient = formula::SiluGradient;
  static Tensor curvature(const Tensor& x) {
    const Tensor s = sigmoid(x);
    return s * (1 - s) * (2 + (x * (1 - (2 * s))));
  }
};

struct OfGelu {
  static constexpr const char* name = "gelu_gradient";
  using Gradient = formula::GeluGradient;
  static Tensor curvature(const Tensor& x) {
    return chain(formula::Gelu::peak * exp(-0.5 * square(x)), 2 - square(x));
  }
};

struct OfTanhGelu {
  static constexpr const char* name = "gelu_gradient";
  using Gradient = formula::TanhGeluGradient;
  static Tensor curvature(const Tensor& x) {
    using Gelu = formula::TanhGelu;
    const Tensor cubic = Gelu::b * square(x);
    const Tensor s = sigmoid(x * (Gelu::a + cubic));
    const Tensor rate = Gelu::a + (3 * cubic);
    return chain(s * (1 - s), (2 * rate) + (6 * cubic) + (x * square(rate) * (1 - (2 * s))));
  }
};

}  // namespace

Tensor relu(const TensorArg& input) {
  const ElementwiseOp op("relu", input);
  op.require_numbers();
  return op.apply(formula::Relu(), rule<result>(ThroughRelu()));
}

Tensor leaky_relu(const TensorArg& input, const LeakyReluOptions& options) {
  const Operand slope(options.negative_slope);
  const ElementwiseOp op("leaky_relu", {"input", input}, {"negative_slope", slope});
  op.require_finite("negative_slope", options.negative_slope);
  return op.apply(formula::LeakyRelu(), rule<arg0, arg1>(ThroughLeakyRelu()));
}

Tensor elu(const TensorArg& input, const EluOptions& options) {
  const Operand alpha(options.alpha);
  const ElementwiseOp op("elu", {"input", input}, {"alpha", alpha});
  op.require_finite("alpha", options.alpha);
  const auto for_input = [](Tensor g, const Tensor& x, const Operand& alpha) {
    return chain(std::move(g), where(x > 0, 1, alpha * exp(in_arithmetic_type(x))));
  };
  return op.apply(formula::Elu(), rule<arg0, arg1>(for_input));
}

Tensor selu(const TensorArg& input) {
  return ElementwiseOp("selu", input).apply(formula::Selu(), rule<result>(Through<OfSelu>()));
}

Tensor gelu(const TensorArg& input, const GeluOptions& options) {
  const ElementwiseOp op("gelu", input);
  return options.approximate == GeluApproximation::tanh
             ? op.apply(formula::TanhGelu(), rule<arg0>(Through<OfTanhGelu>()))
             : op.apply(formula::Gelu(), rule<arg0>(Through<OfGelu>()));
}

Tensor silu(const TensorArg& input) {
  return ElementwiseOp("silu", input).apply(formula::Silu(), rule<arg0>(Through<OfSilu>()));
}

Tensor hardswish(const TensorArg& input) {
  return unary("hardswish", input, formula::Hardswish(),
               [](const Tensor& x) { return where(x <= -3, 0, where(x >= 3, 1, (x / 3) + 0.5)); });
}

Tensor softplus(const TensorArg& input, const SoftplusOptions& options) {
  const Operand beta(options.beta);
  const Operand threshold(options.threshold);
  const ElementwiseOp op("softplus", {"input", input}, {"beta", beta}, {"threshold", threshold});
  op.require_finite("beta", options.beta);
  if (options.beta == 0) op.fail<ValueError>("beta is 0, but the result is divided by it");
  const auto for_input = [](Tensor g, const Tensor& x, const Operand& beta,
                            const Operand& threshold) {
    const Tensor scaled = in_arithmetic_type(x) * beta;
    return chain(std::move(g), where(scaled > threshold, 1, sigmoid(scaled)));
  };
  return op.apply(formula::Softplus(), rule<arg0, arg1, arg2>(for_input));
}

Tensor log_sigmoid(const TensorArg& input) {
  return unary("log_sigmoid", input, formula::LogSigmoid(),
               [](const Tensor& x) { return sigmoid(-x); });
}

Tensor sigmoid(const TensorArg& input) {
  const ElementwiseOp op("sigmoid", input);
  return op.apply(formula::Sigmoid(), rule<result>(Through<OfSigmoid>()));
}

Tensor tanh(const TensorArg& input) {
  return ElementwiseOp("tanh", input).apply(formula::Tanh(), rule<result>(Through<OfTanh>()));
}

}  // namespace spool
