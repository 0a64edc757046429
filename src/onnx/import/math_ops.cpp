// ONNX's elementwise ops, reductions and products.

#include <cmath>

#include "onnx/import/node.hpp"
#include "spool/ops/sorting.hpp"

namespace spool::detail {
namespace {

using Combine = Tensor (*)(const Operand&, const Operand&);

Tensor folded(OnnxNode& n, Combine combine) {
  if (n.count() == 2 && is_floating_point(n.peek(0).dtype()) &&
      n.peek(0).dim() + n.peek(1).dim() > 0) {
    if (n.is_number(1)) return combine(n.take(0), n.number(1));
    if (n.is_number(0) && n.peek(1).dtype() == n.peek(0).dtype())
      return combine(n.number(0), n.take(1));
  }
  Tensor result = n.take(0);
  for (std::size_t i = 1; i < n.count(); ++i) {
    Tensor next = lifted(n.take(i), result);
    result = lifted(std::move(result), next);
    result = combine(std::move(result), std::move(next));
  }
  return result;
}

Tensor quotient(OnnxNode& n) {
  if (is_floating_point(n.peek(0).dtype())) return folded(n, spool::operator/);
  // ONNX truncates a quotient of integers.
  return folded(n, [](const Operand& a, const Operand& b) {
    return floor_divide(*a.tensor - fmod(*a.tensor, *b.tensor), *b.tensor);
  });
}

Tensor power(OnnxNode& n) {
  const DType dtype = n.peek(0).dtype();
  return folded(n, spool::pow).to(dtype);
}

Tensor chosen(OnnxNode& n) {
  const std::int64_t rank = std::max({n[0].dim(), n[1].dim(), n[2].dim()});
  const auto in_rank = [&](Tensor t) {
    while (t.dim() > 0 && t.dim() < rank) t = t.unsqueeze(0);
    return t;
  };
  return where(in_rank(n.take(0)), in_rank(n.take(1)), in_rank(n.take(2)));
}

Tensor clipped(OnnxNode& n) {
  const auto bound = [&](std::size_t i, const char* name) -> std::optional<Scalar> {
    if (n.attribute(name) != nullptr) return n.real(name, 0);
    return n.is_number(i) ? std::optional(n.number(i)) : std::nullopt;
  };
  std::optional<Scalar> low = bound(1, "min");
  const std::optional<Scalar> high = bound(2, "max");
  if (low && high && low->to<double>() > high->to<double>()) low = high;
  Tensor x = n.has(1) && !low ? maximum(n.take(0), n[1]) : n.take(0);
  if (low || high) x = clamp(std::move(x), low, high);
  return n.has(2) && !high ? minimum(std::move(x), n[2]) : x;
}

Tensor scaled_elu(OnnxNode& n) {
  if (n.instruction.attributes.empty()) return selu(n.take(0));
  return n.real("gamma", 1.0507009873554805) *
         elu(n.take(0), {.alpha = n.real("alpha", 1.6732632423543772)});
}

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) {
  return clamp((x * alpha) + beta, 0, 1);
}

Tensor parametric_relu(OnnxNode& n) {
  Tensor slope = n[1];
  // Before opset 7 it had one value for each channel.
  while (n.instruction.opset < 7 && slope.dim() < n[0].dim() - 1) slope = slope.unsqueeze(-1);
  return where(n[0] < 0, n[0] * slope, n[0]);
}

Tensor shrunk(OnnxNode& n) {
  const Tensor moved = n[0] - (sign(n[0]) * n.real("bias", 0));
  return where(abs(n[0]) > n.real("lambd", 0.5), moved, 0).to(n[0].dtype());
}

Tensor first_largest(const Tensor& x, std::int64_t dim, Location /*where*/) {
  const Tensor first = argmax(x, dim, {.keepdim = true});
  return scatter(zeros_like(x), dim, first, 1);
}

/// Before opset 13, all the dims from the axis on count as one.
Tensor along_axis(OnnxNode& n, Tensor (*f)(const Tensor&, std::int64_t, Location)) {
  const std::int64_t axis = n.axis(n.instruction.opset < 13 ? 1 : -1);
  if (n.instruction.opset >= 13 || axis == n[0].dim() - 1)
    return f(n[0], axis, Location::unknown());
  return f(n[0].flatten(axis), -1, Location::unknown()).reshape(n[0].shape());
}

using Reducing = Tensor (*)(const Tensor&, const DimsOrAll&, const ReduceOptions&, Location);

/// In ONNX an empty list means every axis.
DimsOrAll dims_of(const Integers& axes) { return axes.empty() ? DimsOrAll() : DimsOrAll(axes); }

Tensor reduced(OnnxNode& n, const Tensor& x, Reducing reduce) {
  const Integers axes = n.list("axes", 1);
  if (n.flag("noop_with_empty_axes") && axes.empty()) return x;
  return reduce(x, dims_of(axes), {n.flag("keepdims", true)}, Location::unknown()).to(x.dtype());
}

/// The extreme of nothing is `sign` times infinity.
Tensor extreme(OnnxNode& n, Reducing reduce, int sign) {
  if (n[0].numel() > 0) return reduced(n, n[0], reduce);
  const Tensor none = reduced(n, n[0], sum);
  if (is_floating_point(none.dtype())) return none + (sign * HUGE_VAL);
  n.require(none.dtype() == DType::boolean || none.numel() == 0, "input, which is empty");
  return full_like(none, sign > 0);
}

Tensor average(OnnxNode& n) {
  if (is_floating_point(n[0].dtype())) return reduced(n, n[0], mean);
  return reduced(n, n[0].to(DType::float64), mean).to(n[0].dtype());
}

Tensor length(const Tensor& x, const DimsOrAll& dims, const ReduceOptions& options,
              Location where) {
  return norm(is_floating_point(x.dtype()) ? x : x.to(DType::float64), {2, dims, options.keepdim},
              where);
}

Tensor position(OnnxNode& n, Reducing find) {
  const std::int64_t axis = n.axis(0);
  const bool last = n.flag("select_last_index");
  const Tensor found =
      find(last ? flip(n[0], axis) : n[0], axis, {n.flag("keepdims", true)}, Location::unknown());
  return last ? n[0].size(axis) - 1 - found : found;
}

Tensor running_sum(OnnxNode& n) {
  const std::int64_t axis = from_front(n.number(1).to<std::int64_t>(), n[0].dim());
  Tensor x = n.flag("reverse") ? flip(n[0], axis) : n[0];
  if (n.flag("exclusive")) x = cat({zeros_like(x.slice(axis, 0, 1)), x.slice(axis, 0, -1)}, axis);
  const Tensor sums = cumsum(x, axis).to(x.dtype());
  return n.flag("reverse") ? flip(sums, axis) : sums;
}

Tensors largest(OnnxNode& n) {
  const auto [values, indices] =
      topk(n[0], n.list("k", 1).at(0), n.axis(-1), {.largest = n.flag("largest", true)});
  return {values, indices};
}

Tensor gemm(OnnxNode& n) {
  const Tensor a = n.flag("transA") && n[0].dim() > 1 ? n[0].transpose(-2, -1) : n[0];
  const Tensor b = n.flag("transB") ? n[1] : n[1].transpose(0, 1);
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  if (alpha == 1 && beta == 1 && (!n.has(2) || n[2].shape() == Shape(b.size(0))))
    return linear(a, b, n[2]);
  const Tensor product = alpha * linear(a, b);
  return n.has(2) && beta != 0 ? product + (beta * n[2]) : product;
}

Tensor unit_vectors(OnnxNode& n) {
  const Tensor size =
      norm(n[0], {.p = static_cast<double>(n.integer("p", 2)), .dim = n.axis(-1), .keepdim = true});
  return n[0] / where(size == 0, 1, size);
}

Tensor infinite(OnnxNode& n) {
  return isinf(n[0]) &
         where(n[0] > 0, n.flag("detect_positive", true), n.flag("detect_negative", true));
}

}  // namespace

Tensor batched_product(const Tensor& a, const Tensor& b) {
  if (!is_floating_point(a.dtype())) {
    const Tensor rows = a.dim() == 1 ? a.unsqueeze(0) : a;
    const Tensor columns = b.dim() == 1 ? b.unsqueeze(1) : b;
    const Tensor left = lifted(rows.unsqueeze(-1), columns.unsqueeze(-3));
    Tensor out = sum(left * lifted(columns.unsqueeze(-3), left), -2).to(a.dtype());
    if (a.dim() == 1) out = out.squeeze(-2);
    return b.dim() == 1 ? out.squeeze(-1) : out;
  }
  const auto in_rank = [](Tensor t, const Tensor& other) {
    while (t.dim() > 2 && t.dim() < other.dim()) t = t.unsqueeze(0);
    return t;
  };
  return matmul(in_rank(a, b), in_rank(b, a));
}

Operators math_operators() {
  constexpr std::string_view reducing = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view finding = "axis keepdims select_last_index";
  // clang-format off
  return {
    SPOOL_ONNX_OP("Abs", 1, "", abs(n.take(0))),
    SPOOL_ONNX_OP("Neg", 1, "", -n.take(0)),
    SPOOL_ONNX_OP("Sign", 1, "", sign(n.take(0))),
    SPOOL_ONNX_OP("Reciprocal", 1, "", reciprocal(n.take(0))),
    SPOOL_ONNX_OP("Sqrt", 1, "", sqrt(n.take(0))),
    SPOOL_ONNX_OP("Exp", 1, "", exp(n.take(0))),
    SPOOL_ONNX_OP("Expm1", 1, "", expm1(n.take(0))),
    SPOOL_ONNX_OP("Log1p", 1, "", log1p(n.take(0))),
    SPOOL_ONNX_OP("Log", 1, "", log(n.take(0))),
    SPOOL_ONNX_OP("Erf", 1, "", erf(n.take(0))),
    SPOOL_ONNX_OP("Sin", 1, "", sin(n.take(0))),
    SPOOL_ONNX_OP("Cos", 1, "", cos(n.take(0))),
    SPOOL_ONNX_OP("Tan", 1, "", tan(n.take(0))),
    SPOOL_ONNX_OP("Asin", 1, "", asin(n.take(0))),
    SPOOL_ONNX_OP("Acos", 1, "", acos(n.take(0))),
    SPOOL_ONNX_OP("Atan", 1, "", atan(n.take(0))),
    SPOOL_ONNX_OP("Sinh", 1, "", sinh(n.take(0))),
    SPOOL_ONNX_OP("Cosh", 1, "", cosh(n.take(0))),
    SPOOL_ONNX_OP("Tanh", 1, "", tanh(n.take(0))),
    SPOOL_ONNX_OP("Asinh", 1, "", asinh(n.take(0))),
    SPOOL_ONNX_OP("Acosh", 1, "", acosh(n.take(0))),
    SPOOL_ONNX_OP("Atanh", 1, "", atanh(n.take(0))),
    SPOOL_ONNX_OP("Floor", 1, "", floor(n.take(0))),
    SPOOL_ONNX_OP("Ceil", 1, "", ceil(n.take(0))),
    SPOOL_ONNX_OP("Round", 1, "", round(n.take(0))),
    SPOOL_ONNX_OP("IsNaN", 1, "", isnan(n[0])),
    SPOOL_ONNX_OP("IsInf", 1, "detect_negative detect_positive", infinite(n)),
    SPOOL_ONNX_OP("Not", 1, "", !n[0]),

    SPOOL_ONNX_OP("Add", 2, "", folded(n, spool::operator+)),
    SPOOL_ONNX_OP("Sum", 1, "", folded(n, spool::operator+)),
    SPOOL_ONNX_OP("Sub", 2, "", folded(n, spool::operator-)),
    SPOOL_ONNX_OP("Mul", 2, "", folded(n, spool::operator*)),
    SPOOL_ONNX_OP("Div", 2, "", quotient(n)),
    SPOOL_ONNX_OP("Mean", 1, "", folded(n, spool::operator+) / n.count()),
    SPOOL_ONNX_OP("Mod", 2, "fmod", n.flag("fmod") ? folded(n, spool::fmod) : folded(n, spool::remainder)),
    SPOOL_ONNX_OP("Pow", 2, "", power(n)),
    SPOOL_ONNX_OP("Min", 1, "", folded(n, minimum)),
    SPOOL_ONNX_OP("Max", 1, "", folded(n, maximum)),
    SPOOL_ONNX_OP("Equal", 2, "", folded(n, spool::operator==)),
    SPOOL_ONNX_OP("Less", 2, "", folded(n, spool::operator<)),
    SPOOL_ONNX_OP("LessOrEqual", 2, "", folded(n, spool::operator<=)),
    SPOOL_ONNX_OP("Greater", 2, "", folded(n, spool::operator>)),
    SPOOL_ONNX_OP("GreaterOrEqual", 2, "", folded(n, spool::operator>=)),
    SPOOL_ONNX_OP("And", 2, "", folded(n, logical_and)),
    SPOOL_ONNX_OP("Or", 2, "", folded(n, logical_or)),
    SPOOL_ONNX_OP("Xor", 2, "", folded(n, logical_xor)),
    SPOOL_ONNX_OP("Where", 3, "", chosen(n)),
    SPOOL_ONNX_OP("Clip", 1, "min max #1 #2", clipped(n)),

    SPOOL_ONNX_OP("Relu", 1, "", relu(n.take(0))),
    SPOOL_ONNX_OP("LeakyRelu", 1, "alpha", leaky_relu(n.take(0), {n.real("alpha", 0.01)})),
    SPOOL_ONNX_OP("PRelu", 2, "", parametric_relu(n)),
    SPOOL_ONNX_OP("ThresholdedRelu", 1, "alpha", where(n[0] > n.real("alpha", 1), n[0], 0)),
    SPOOL_ONNX_OP("Shrink", 1, "bias lambd", shrunk(n)),
    SPOOL_ONNX_OP("Elu", 1, "alpha", elu(n.take(0), {n.real("alpha", 1)})),
    SPOOL_ONNX_OP("Celu", 1, "alpha", elu(n[0] / n.real("alpha", 1)) * n.real("alpha", 1)),
    SPOOL_ONNX_OP("Selu", 1, "alpha gamma", scaled_elu(n)),
    SPOOL_ONNX_OP("Gelu", 1, "approximate=none|tanh", gelu(n.take(0), {n.text("approximate", "") == "tanh" ? GeluApproximation::tanh : GeluApproximation::none})),
    SPOOL_ONNX_OP("Swish", 1, "alpha", n[0] * sigmoid(n[0] * n.real("alpha", 1))),
    SPOOL_ONNX_OP("Mish", 1, "", n[0] * tanh(softplus(n[0]))),
    SPOOL_ONNX_OP("Softplus", 1, "", softplus(n.take(0))),
    SPOOL_ONNX_OP("Softsign", 1, "", n[0] / (abs(n[0]) + 1)),
    SPOOL_ONNX_OP("Sigmoid", 1, "", sigmoid(n.take(0))),
    SPOOL_ONNX_OP("HardSigmoid", 1, "alpha beta", hard_sigmoid(n[0], n.real("alpha", 0.2), n.real("beta", 0.5))),
    SPOOL_ONNX_OP("HardSwish", 1, "", hardswish(n.take(0))),
    SPOOL_ONNX_OP("Softmax", 1, "axis", along_axis(n, softmax)),
    SPOOL_ONNX_OP("LogSoftmax", 1, "axis", along_axis(n, log_softmax)),
    SPOOL_ONNX_OP("Hardmax", 1, "axis", along_axis(n, first_largest)),

    SPOOL_ONNX_OP("ReduceSum", 1, reducing, reduced(n, n[0], sum)),
    SPOOL_ONNX_OP("ReduceMean", 1, reducing, average(n)),
    SPOOL_ONNX_OP("ReduceProd", 1, reducing, reduced(n, n[0], prod)),
    SPOOL_ONNX_OP("ReduceMax", 1, reducing, extreme(n, amax, -1)),
    SPOOL_ONNX_OP("ReduceMin", 1, reducing, extreme(n, amin, 1)),
    SPOOL_ONNX_OP("ReduceLogSumExp", 1, reducing, reduced(n, n[0], logsumexp)),
    SPOOL_ONNX_OP("ReduceLogSum", 1, reducing, log(reduced(n, n[0], sum)).to(n[0].dtype())),
    SPOOL_ONNX_OP("ReduceSumSquare", 1, reducing, reduced(n, square(n[0]), sum)),
    SPOOL_ONNX_OP("ReduceL1", 1, reducing, reduced(n, abs(n[0]), sum)),
    SPOOL_ONNX_OP("ReduceL2", 1, reducing, reduced(n, abs(n[0]), length)),
    SPOOL_ONNX_OP("LpNormalization", 1, "axis p", unit_vectors(n)),
    SPOOL_ONNX_OP("ArgMax", 1, finding, position(n, argmax)),
    SPOOL_ONNX_OP("ArgMin", 1, finding, position(n, argmin)),
    SPOOL_ONNX_OP("CumSum", 2, "exclusive reverse", running_sum(n)),
    {"TopK", {1, 2, "axis k largest sorted", largest}},

    SPOOL_ONNX_OP("MatMul", 2, "", batched_product(n[0], n[1])),
    SPOOL_ONNX_OP("Gemm", 2, "alpha beta broadcast transA transB", gemm(n)),
    SPOOL_ONNX_OP("Einsum", 1, "equation", einsum(n.text("equation", ""), n.all())),
  };
  // clang-format on
}

}  // namespace spool::detail
