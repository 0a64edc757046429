// ONNX's elementwise ops, reductions and products.

#include <cmath>
#include <numeric>

#include "onnx/node.hpp"

namespace onnx {
namespace {

/// An input in the rank of the others, as Spool asks for an outer operation.
Tensor lifted(const Node& n, std::size_t i) {
  Tensor t = n[i];
  for (const Tensor& other : n.inputs) {
    while (t.dim() < other.dim()) t = t.unsqueeze(0);
  }
  return t;
}

Tensor folded(const Node& n, Tensor (*combine)(const Operand&, const Operand&)) {
  Tensor result = lifted(n, 0);
  for (std::size_t i = 1; i < n.inputs.size(); ++i) result = combine(result, lifted(n, i));
  return result;
}

/// ONNX truncates a quotient of integers.
Tensor divided(const Operand& a, const Operand& b) {
  return is_floating_point(a.tensor->dtype()) ? a / b : floor_divide(a - fmod(a, b), b);
}

Tensor clipped(const Node& n) {
  const auto bound = [&](std::size_t i) {
    return n[i].defined() ? std::optional<Scalar>(n[i].item<double>()) : std::nullopt;
  };
  // Spool refuses a clamp with no bounds or with crossed ones, so each is applied by itself.
  const Tensor raised = bound(1) ? clamp(n[0], bound(1)) : n[0];
  return (bound(2) ? clamp(raised, {}, bound(2)) : raised).to(n[0].dtype());
}

Tensor scaled_elu(Node& n) {
  if (n.attributes.empty()) return selu(n[0]);
  return n.real("gamma", 1) * elu(n[0], {.alpha = n.real("alpha", 1)});
}

using Reduce = Tensor (*)(const Tensor&, const DimsOrAll&, const ReduceOptions&, Location);

/// In ONNX an empty list means every axis.
DimsOrAll dims_of(const Integers& axes) { return axes.empty() ? DimsOrAll() : DimsOrAll(axes); }

Tensor reduced(Node& n, const Tensor& x, Reduce reduce) {
  const Integers axes = n.list("axes", 1);
  const bool keepdim = n.integer("keepdims", 1) != 0;
  if (n.integer("noop_with_empty_axes", 0) != 0 && axes.empty()) return x;
  return reduce(x, dims_of(axes), {keepdim}, Location::current()).to(x.dtype());
}

Tensor vector_norm(Node& n, double p) {
  return norm(
      n[0], {.p = p, .dim = dims_of(n.list("axes", 1)), .keepdim = n.integer("keepdims", 1) != 0});
}

Tensor position(Node& n, Reduce find) {
  const std::int64_t axis = n.integer("axis", 0);
  const bool last = n.integer("select_last_index", 0) != 0;
  const Tensor found = find(last ? flip(n[0], axis) : n[0], axis, {n.integer("keepdims", 1) != 0},
                            Location::current());
  return last ? n[0].size(axis) - 1 - found : found;
}

Tensor running_sum(Node& n) {
  const auto axis = n[1].item<std::int64_t>();
  const bool reverse = n.integer("reverse", 0) != 0;
  const Tensor sums = reverse ? flip(cumsum(flip(n[0], axis), axis), axis) : cumsum(n[0], axis);
  return (n.integer("exclusive", 0) != 0 ? sums - n[0] : sums).to(n[0].dtype());
}

Tensors largest(Node& n) {
  n.integer("sorted", 1);
  const auto [values, indices] = topk(n[0], n[1].item<std::int64_t>(), n.integer("axis", -1),
                                      {.largest = n.integer("largest", 1) != 0});
  return {values, indices};
}

Tensor gemm(Node& n) {
  n.integer("broadcast", 1);
  const Tensor product = linear(n.integer("transA", 0) != 0 ? n[0].transpose(0, 1) : n[0],
                                n.integer("transB", 0) != 0 ? n[1] : n[1].transpose(0, 1));
  const Tensor scaled = n.real("alpha", 1) * product;
  const double beta = n.real("beta", 1);
  return n[2].defined() ? scaled + (beta * n[2]) : scaled;
}

Tensor unit_vectors(Node& n) {
  const Tensor length =
      norm(n[0], {.p = n.real("p", 2), .dim = n.integer("axis", -1), .keepdim = true});
  return n[0] / where(length == 0, 1, length);
}

}  // namespace

Translations math_ops() {
  // clang-format off
  return {
    OP("Abs", abs(n[0])), OP("Neg", -n[0]), OP("Sign", sign(n[0])), OP("Reciprocal", reciprocal(n[0])),
    OP("Sqrt", sqrt(n[0])), OP("Exp", exp(n[0])), OP("Log", log(n[0])), OP("Erf", erf(n[0])),
    OP("Sin", sin(n[0])), OP("Cos", cos(n[0])), OP("Tan", tan(n[0])),
    OP("Asin", asin(n[0])), OP("Acos", acos(n[0])), OP("Atan", atan(n[0])),
    OP("Sinh", sinh(n[0])), OP("Cosh", cosh(n[0])), OP("Tanh", tanh(n[0])),
    OP("Asinh", asinh(n[0])), OP("Acosh", acosh(n[0])), OP("Atanh", atanh(n[0])),
    OP("Floor", floor(n[0])), OP("Ceil", ceil(n[0])), OP("Round", round(n[0])),
    OP("IsNaN", isnan(n[0])), OP("Not", !n[0]),
    OP("IsInf", isinf(n[0]) & where(n[0] > 0, n.integer("detect_positive", 1) != 0, n.integer("detect_negative", 1) != 0)),

    OP("Add", folded(n, operator+)), OP("Sum", folded(n, operator+)), OP("Sub", folded(n, operator-)),
    OP("Mul", folded(n, operator*)), OP("Div", folded(n, divided)), OP("Mean", folded(n, operator+) / n.inputs.size()),
    OP("Mod", n.integer("fmod", 0) != 0 ? folded(n, fmod) : folded(n, remainder)),
    OP("Pow", folded(n, pow).to(n[0].dtype())), OP("Min", folded(n, minimum)), OP("Max", folded(n, maximum)),
    OP("Equal", folded(n, operator==)), OP("Less", folded(n, operator<)), OP("LessOrEqual", folded(n, operator<=)),
    OP("Greater", folded(n, operator>)), OP("GreaterOrEqual", folded(n, operator>=)),
    OP("And", folded(n, logical_and)), OP("Or", folded(n, logical_or)), OP("Xor", folded(n, logical_xor)),
    OP("Where", where(lifted(n, 0), lifted(n, 1), lifted(n, 2))), OP("Clip", clipped(n)),

    OP("Relu", relu(n[0])), OP("LeakyRelu", leaky_relu(n[0], {n.real("alpha", 0.01)})),
    OP("Elu", elu(n[0], {n.real("alpha", 1)})), OP("Selu", scaled_elu(n)),
    OP("Gelu", gelu(n[0], {n.text("approximate", "") == "tanh" ? GeluApproximation::tanh : GeluApproximation::none})),
    OP("Swish", silu(n[0] * n.real("alpha", 1)) / n.real("alpha", 1)), OP("Softplus", softplus(n[0])), OP("Sigmoid", sigmoid(n[0])),
    OP("Softmax", softmax(n[0], n.integer("axis", -1))), OP("LogSoftmax", log_softmax(n[0], n.integer("axis", -1))),

    OP("ReduceSum", reduced(n, n[0], sum)), OP("ReduceMean", reduced(n, n[0], mean)), OP("ReduceProd", reduced(n, n[0], prod)),
    OP("ReduceMax", reduced(n, n[0], amax)), OP("ReduceMin", reduced(n, n[0], amin)),
    OP("ReduceLogSumExp", reduced(n, n[0], logsumexp)), OP("ReduceLogSum", log(reduced(n, n[0], sum))),
    OP("ReduceSumSquare", reduced(n, square(n[0]), sum)), OP("ReduceL1", vector_norm(n, 1)), OP("ReduceL2", vector_norm(n, 2)),
    OP("LpNormalization", unit_vectors(n)), OP("ArgMax", position(n, argmax)), OP("ArgMin", position(n, argmin)),
    OP("CumSum", running_sum(n)), {"TopK", largest},

    OP("MatMul", matmul(n[0], n[1])), OP("Gemm", gemm(n)), OP("Einsum", einsum(n.text("equation", ""), n.inputs)),
  };
  // clang-format on
}

}  // namespace onnx
