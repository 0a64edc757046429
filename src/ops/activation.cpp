#include "spool/ops/activation.hpp"

#include "ops/elementwise_op.hpp"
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

Tensor selu_slope(const TensorArg& y) {
  const ElementwiseOp op("selu_slope", y);
  Tensor out = op.apply_keeping_operands(formula::SeluSlope());
  return op.record(out,
                   rule({y}, [](const Tensor& g, const Tensor& y) { return where(y > 0, 0, g); }));
}

Tensor run_softmax(const Op& op, const Tensor& input, std::int64_t dim, bool logarithm) {
  op.require_floating("input", input);
  dim = resolve_dim(dim, input.dim(), input);
  Tensor out = op.allocate(input.shape(), input.dtype(), with_innermost(input.shape().size(), dim));
  op.backend().softmax(input, dim, logarithm, out);
  return out;
}

}  // namespace

Tensor relu(const TensorArg& input) {
  const ElementwiseOp op("relu", input);
  op.require_numbers();
  Tensor out = op.apply(formula::Relu());
  return op.record(out, rule({out}, relu_gradient));
}

Tensor selu(const TensorArg& input) {
  const ElementwiseOp op("selu", input);
  Tensor out = op.apply(formula::Selu());
  return op.record(out, rule({out}, [](Tensor g, const Tensor& y) {
                     return chain(std::move(g), selu_slope(y));
                   }));
}

Tensor sigmoid(const TensorArg& input) {
  const ElementwiseOp op("sigmoid", input);
  Tensor out = op.apply(formula::Sigmoid());
  return op.record(
      out, rule({out}, [](const Tensor& g, const Tensor& y) { return chain(g, y * (1 - y)); }));
}

Tensor tanh(const TensorArg& input) {
  const ElementwiseOp op("tanh", input);
  Tensor out = op.apply(formula::Tanh());
  return op.record(
      out, rule({out}, [](const Tensor& g, const Tensor& y) { return chain(g, 1 - square(y)); }));
}

Tensor softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("softmax", where, {{"input", input}});
  Tensor out = run_softmax(op, input, dim, false);
  return op.record(out, rule({out}, [dim](const Tensor& g, const Tensor& y) {
                     return y * (g - sum(y * g, dim, {.keepdim = true}));
                   }));
}

Tensor log_softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("log_softmax", where, {{"input", input}});
  Tensor out = run_softmax(op, input, dim, true);
  return op.record(out, rule({out}, [dim](const Tensor& g, const Tensor& y) {
                     return g - (exp(y) * sum(g, dim, {.keepdim = true}));
                   }));
}

}  // namespace spool
