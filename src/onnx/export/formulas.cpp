// The elementwise formulas of core/formulas.hpp, in ONNX's ops.

#include <cmath>
#include <numbers>

#include "onnx/export/site.hpp"

namespace spool::detail {
namespace {

constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_floor = -1.7580993408473766;
constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
constexpr double gelu_linear = 4 * normal_peak;
constexpr double gelu_cubic = 0.044715 * gelu_linear;

Wire both(const Wire& a, const Wire& b) { return combined("And", a, b); }
Wire negation(const Wire& x) { return mapped("Not", x); }

/// Near 0, where the plain form has no digits left, the series.
Wire exp_minus_one(const Wire& x) {
  return pick(is_less(mapped("Abs", x), 0.02), x * (1 + (x * (0.5 + (x * ((1.0 / 6) + (x / 24)))))),
              mapped("Exp", x) - 1);
}
Wire log_of_one_plus(const Wire& x) {
  return pick(is_less(mapped("Abs", x), 0.02), x * (1 - (x * (0.5 - (x * ((1.0 / 3) - (x / 4)))))),
              mapped("Log", x + 1));
}
/// erfc. From 2 on, where 1 - erf has few digits left, it is a continued fraction.
Wire tail_mass(const Wire& x) {
  Wire rest = x;
  for (int k = 20; k > 0; --k) rest = x + ((0.5 * k) / rest);
  return pick(is_less(2, x), mapped("Exp", 0 - (x * x)) * std::numbers::inv_sqrtpi / rest,
              1 - mapped("Erf", x));
}
Wire soft_corner(const Wire& x) { return log_of_one_plus(mapped("Exp", 0 - mapped("Abs", x))); }
Wire log_of_sigmoid(const Wire& x) { return combined("Min", x, 0) - soft_corner(x); }
Wire logistic(const Wire& x) { return mapped("Sigmoid", x); }

Wire truncated_rest(const Wire& a, const Wire& b) {
  if (is_floating_point(a.dtype)) return a.builder->op("Mod", {a, b}, {{"fmod", 1}});
  return a - (a / b * b);
}
Wire must_borrow(const Wire& rest, const Wire& b) {
  return both(negation(is_equal(rest, 0)), combined("Xor", is_less(rest, 0), is_less(b, 0)));
}
Wire floored_rest(const Wire& a, const Wire& b) {
  if (!is_floating_point(a.dtype)) return combined("Mod", a, b);
  const Wire rest = truncated_rest(a, b);
  return pick(must_borrow(rest, b), rest + b, rest);
}
Wire floor_of_quotient(const Wire& a, const Wire& b) {
  if (!is_floating_point(a.dtype)) return (a - combined("Mod", a, b)) / b;
  const Wire rest = truncated_rest(a, b);
  return pick(is_equal(b, 0), a / b,
              mapped("Round", (a - rest) / b) - must_borrow(rest, b).to(a.dtype));
}

Wire angle(const Wire& y, const Wire& x) {
  const auto is_signed = [](const Wire& v) {
    return combined("Or", is_less(v, 0), is_less(1 / v, 0));
  };
  const Wire base = pick(both(is_equal(y, 0), is_equal(x, 0)), y, mapped("Atan", y / x));
  return pick(is_signed(x), pick(is_signed(y), base - std::numbers::pi, base + std::numbers::pi),
              base);
}

Wire power_of_two(const Wire& n) { return combined("Pow", 2, n); }

/// Spool only scales by the result, so one that is off by 1 at a power of two does no harm.
Wire exponent_in(const Wire& x) {
  const Wire exponent = mapped("Floor", mapped("Log", mapped("Abs", x)) / std::numbers::ln2) + 1;
  return pick(is_equal(exponent * 0, 0), exponent, 0);
}

Wire chained(const Wire& g, const Wire& product) { return pick(is_equal(g, 0), 0, product); }
Wire times(const Wire& g, const Wire& derivative) { return chained(g, g * derivative); }
Wire normal_mass(const Wire& x) { return 0.5 * (1 + mapped("Erf", x / std::numbers::sqrt2)); }

Wire gelu_op(const Wire& x, const char* approximation) {
  x.builder->need_opset(20);
  return x.builder->op("Gelu", {x}, {{"approximate", approximation}});
}

Wire tanh_gelu_slope(const Wire& x) {
  const Wire mass = logistic(x * (gelu_linear + (gelu_cubic * x * x)));
  return mass + (mass * (1 - mass) * x * (gelu_linear + (3 * gelu_cubic * x * x)));
}

using Formula = Wire (*)(const Wires&);

#define SPOOL_ONNX_FORMULA(name, ...) {name, [](const Wires& x) { return __VA_ARGS__; }}

const std::map<std::string_view, Formula>& composed_formulas() {
  // clang-format off
  static const std::map<std::string_view, Formula> all = {
    SPOOL_ONNX_FORMULA("Clamp", combined("Min", combined("Max", x[0], x[1]), x[2])),
    SPOOL_ONNX_FORMULA("Square", x[0] * x[0]),
    SPOOL_ONNX_FORMULA("Cube", x[0] * x[0] * x[0]),
    SPOOL_ONNX_FORMULA("Rsqrt", 1 / mapped("Sqrt", x[0])),
    SPOOL_ONNX_FORMULA("Lerp", pick(is_less(mapped("Abs", x[2]), 0.5), x[0] + (x[2] * (x[1] - x[0])), x[1] - ((x[1] - x[0]) * (1 - x[2])))),
    SPOOL_ONNX_FORMULA("Expm1", exp_minus_one(x[0])),
    SPOOL_ONNX_FORMULA("Log1p", log_of_one_plus(x[0])),
    SPOOL_ONNX_FORMULA("Erfc", tail_mass(x[0])),
    SPOOL_ONNX_FORMULA("Log2", mapped("Log", x[0]) / std::numbers::ln2),
    SPOOL_ONNX_FORMULA("Log10", mapped("Log", x[0]) / std::numbers::ln10),
    SPOOL_ONNX_FORMULA("Trunc", pick(is_less(x[0], 0), mapped("Ceil", x[0]), mapped("Floor", x[0]))),
    SPOOL_ONNX_FORMULA("Exponent", exponent_in(x[0])),
    SPOOL_ONNX_FORMULA("Ldexp", x[0] * power_of_two(mapped("Floor", x[1] / 2)) * power_of_two(mapped("Ceil", x[1] / 2))),
    SPOOL_ONNX_FORMULA("Atan2", angle(x[0], x[1])),
    SPOOL_ONNX_FORMULA("Fmod", truncated_rest(x[0], x[1])),
    SPOOL_ONNX_FORMULA("Remainder", floored_rest(x[0], x[1])),
    SPOOL_ONNX_FORMULA("FloorDivide", floor_of_quotient(x[0], x[1])),

    SPOOL_ONNX_FORMULA("Relu", is_floating_point(x[0].dtype) ? mapped("Relu", x[0]) : combined("Max", x[0], 0)),
    SPOOL_ONNX_FORMULA("LeakyRelu", pick(is_less(0, x[0]), x[0], x[0] * x[1])),
    SPOOL_ONNX_FORMULA("Elu", pick(is_less(0, x[0]), x[0], x[1] * exp_minus_one(x[0]))),
    SPOOL_ONNX_FORMULA("LogSigmoid", log_of_sigmoid(x[0])),
    SPOOL_ONNX_FORMULA("Softplus", pick(is_less(x[2], x[0] * x[1]), x[0], 0 - (log_of_sigmoid(0 - (x[0] * x[1])) / x[1]))),
    SPOOL_ONNX_FORMULA("Silu", x[0] * logistic(x[0])),
    SPOOL_ONNX_FORMULA("Hardswish", mapped("HardSwish", x[0])),
    SPOOL_ONNX_FORMULA("Gelu", gelu_op(x[0], "none")),
    SPOOL_ONNX_FORMULA("TanhGelu", gelu_op(x[0], "tanh")),
    SPOOL_ONNX_FORMULA("BinaryCrossEntropy", ((x[1] - 1) * combined("Max", log_of_one_plus(0 - x[0]), -100)) - (x[1] * combined("Max", mapped("Log", x[0]), -100))),
    SPOOL_ONNX_FORMULA("BinaryCrossEntropyWithLogits", (pick(is_less(0, x[0]), 1 - x[1], 0 - x[1]) * x[0]) + soft_corner(x[0])),

    SPOOL_ONNX_FORMULA("Chain", times(x[0], x[1])),
    SPOOL_ONNX_FORMULA("AbsorbingMultiply", chained(x[1], times(x[0], x[1]))),
    SPOOL_ONNX_FORMULA("ChainProduct", times(x[0], x[1] * x[2])),
    SPOOL_ONNX_FORMULA("ChainQuotient", times(x[0], x[1] / x[2])),
    SPOOL_ONNX_FORMULA("ReluGradient", pick(is_less(0, x[1]), x[0], 0)),
    SPOOL_ONNX_FORMULA("LeakyReluGradient", pick(is_less(0, x[1]), x[0], x[0] * x[2])),
    SPOOL_ONNX_FORMULA("TanhGradient", times(x[0], 1 - (x[1] * x[1]))),
    SPOOL_ONNX_FORMULA("SigmoidGradient", times(x[0], x[1] * (1 - x[1]))),
    SPOOL_ONNX_FORMULA("SeluGradient", times(x[0], pick(is_less(0, x[1]), selu_scale, x[1] - selu_floor))),
    SPOOL_ONNX_FORMULA("SiluGradient", times(x[0], logistic(x[1]) * (1 + (x[1] * logistic(0 - x[1]))))),
    SPOOL_ONNX_FORMULA("GeluGradient", times(x[0], normal_mass(x[1]) + (normal_peak * x[1] * mapped("Exp", -0.5 * x[1] * x[1])))),
    SPOOL_ONNX_FORMULA("TanhGeluGradient", times(x[0], tanh_gelu_slope(x[1]))),

    SPOOL_ONNX_FORMULA("NotEqual", negation(is_equal(x[0], x[1]))),
    SPOOL_ONNX_FORMULA("IsNan", is_floating_point(x[0].dtype) ? is_nan(x[0]) : is_less(x[0], x[0])),
    SPOOL_ONNX_FORMULA("IsFinite", is_equal(x[0] - x[0], 0)),
  };
  // clang-format on
  return all;
}

/// The formulas that are one op, where its name differs.
std::string onnx_name(const std::string& formula) {
  static const std::map<std::string, std::string> names = {
      {"Subtract", "Sub"}, {"Multiply", "Mul"},          {"Divide", "Div"},
      {"Power", "Pow"},    {"Minimum", "Min"},           {"Maximum", "Max"},
      {"Negate", "Neg"},   {"LessEqual", "LessOrEqual"}, {"GreaterEqual", "GreaterOrEqual"}};
  static const std::set<std::string> same = {
      "Add",   "Abs",   "Sign",    "Sqrt", "Exp",   "Log",     "Sin",  "Cos",
      "Erf",   "Tan",   "Asin",    "Acos", "Atan",  "Sinh",    "Cosh", "Asinh",
      "Acosh", "Atanh", "Floor",   "Ceil", "Round", "Sigmoid", "Tanh", "Selu",
      "Equal", "Less",  "Greater", "And",  "Or",    "Xor",     "Not"};
  if (names.contains(formula)) return names.at(formula);
  return same.contains(formula) ? formula : "";
}

/// An activation whose options are those of ONNX's own.
std::optional<Wire> as_own_activation(const Site& s, const std::string& name, DType dtype) {
  if (dtype != DType::float32) return std::nullopt;
  if (name == "LeakyRelu" || name == "Elu") {
    if (const std::optional<double> alpha = s.steady_number(1))
      return s.b.op(name, {s.as(0, dtype)}, {{"alpha", *alpha}});
  }
  if (name == "Softplus" && s.steady_number(1) == 1 && s.steady_number(2) >= 20)
    return mapped("Softplus", s.as(0, dtype));
  return std::nullopt;
}

}  // namespace

Wire write_formula(const Site& s) {
  const std::string& name = s.word();
  DType computed = s.node.dtype;
  for (const int number : onnx_types) {
    const DType each = dtype_numbered(number).value_or(computed);
    if (s.attribute("in") != nullptr && s.attribute("in")->word == to_string(each)) computed = each;
  }
  const bool is_logical = name == "And" || name == "Or" || name == "Xor" || name == "Not";
  const DType dtype = is_logical ? DType::boolean : widened_for_onnx(computed);
  if (const std::optional<Wire> own = as_own_activation(s, name, dtype)) return *own;

  Wires x;
  for (std::size_t i = 0; i < s.node.inputs.size(); ++i)
    x.push_back(s.as(i, name == "Where" && i == 0 ? DType::boolean : dtype));
  if (name == "Where") return pick(x[0], x[1], x[2]);
  if (composed_formulas().contains(name)) return composed_formulas().at(name)(x);
  if (onnx_name(name).empty()) s.refuse("has no form in ONNX");
  const bool compares = name.starts_with("Less") || name.starts_with("Greater") || name == "Equal";
  return s.b.op(onnx_name(name), x, {}, compares ? DType::boolean : dtype);
}

}  // namespace spool::detail
