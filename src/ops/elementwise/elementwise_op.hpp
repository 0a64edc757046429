#pragma once

// Every elementwise op is the one primitive `Map`, with a formula and a rule for each operand:
//
//   const ElementwiseOp op("mul", {"a", a}, {"b", b});
//   return op.apply(formula::Multiply(), rule<arg1>(times), rule<arg0>(times));

#include <array>
#include <bit>

#include "ops/op.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

/// The rule for one operand: `Derive()(g, needs...)` is its gradient.
template <class Derive, Slot... Needs>
struct OperandRule {
  static constexpr Slots needs = (0U | ... | Needs);

  static Tensor derive(Tensor&& g, const Step& step) {
    return Derive()(std::move(g), Needs == result ? step.output()
                                                  : step.input(std::countr_zero(Slots{Needs}))...);
  }
};

/// `derive` is a lambda that captures nothing.
template <Slot... Needs, class Derive>
constexpr OperandRule<Derive, Needs...> rule(Derive /*derive*/) {
  return {};
}

/// The rules of an op's operands, in order. Those that cannot have a gradient come last, with none.
struct OperandRules {
  std::array<Slots, 3> needs;
  void (*vjp)(Step& step);
};

/// The gate of an elementwise op, which also broadcasts and promotes.
class ElementwiseOp : public Op {
 public:
  struct Named {
    const char* name;
    const Argument& argument;
  };

  ElementwiseOp(const char* name, const Argument& input);
  ElementwiseOp(const char* name, Named a, Named b);
  ElementwiseOp(const char* name, Named a, Named b, Named c);

  /// The dtype that the operands promote to.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Refuses operands that are all boolean.
  void require_numbers() const;

  /// The result, in the buffer of an rvalue operand if no rule needs that.
  template <class... Rules>
  Tensor apply(formula::Any formula, Rules... /*rules*/) const {
    return map(formula, {{Rules::needs...}, vjp<Rules...>});
  }

 private:
  using Derivation = Tensor (*)(Tensor&& g, const Step& step);

  template <class... Rules>
  static void vjp(Step& step) {
    static constexpr std::array<Derivation, sizeof...(Rules)> each = {Rules::derive...};
    give_each(step, each);
  }

  static void give_each(Step& step, std::span<const Derivation> rules);

  void promote();
  void require_broadcast() const;
  Tensor map(formula::Any formula, const OperandRules& rules) const;

  DType dtype_ = DType::boolean;
};

/// `g * derivative`, except that it is exactly 0 wherever `g` is, even if the derivative is
/// infinite or NaN. An infinite `g` times 0 stays NaN, since its limit could be anything.
Tensor chain(const Operand& g, const Operand& derivative);
/// The same for the derivatives `a * b` and `a / b`, which themselves need not be in range.
Tensor chain_product(const Operand& g, const Operand& a, const Operand& b);
Tensor chain_quotient(const Operand& g, const Operand& a, const Operand& b);
/// A product in which 0 on either side is a mask. So it is in its own derivatives.
Tensor absorbing_product(const Operand& a, const Operand& b);

/// A whole op of one operand, whose derivative is `slope(input)`. That is given at least float32.
template <class Slope>
Tensor unary(const char* name, const TensorArg& input, const formula::Any& formula,
             Slope /*slope*/) {
  return ElementwiseOp(name, input).apply(formula, rule<arg0>([](Tensor g, const Tensor& x) {
                                            return chain(std::move(g),
                                                         Slope()(in_arithmetic_type(x)));
                                          }));
}

/// A saved operand as a tensor, in the type that arithmetic on the gradient `g` is done in.
Tensor like(const Tensor& g, const Operand& operand);

// Rules that many ops have.
inline constexpr auto unchanged = [](Tensor g) { return g; };
inline constexpr auto flat = [](const Tensor& g) { return zeros_like(g); };
inline constexpr auto times = [](Tensor&& g, const Operand& other) {
  return chain(std::move(g), other);
};

}  // namespace spool::detail
