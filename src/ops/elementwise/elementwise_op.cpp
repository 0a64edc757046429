#include "ops/elementwise/elementwise_op.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "autograd/numerics.hpp"
#include "core/dtype.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::detail {
namespace {

/// Operands that the library adds itself have no line.
Location first_known(const Argument& a, const Argument& b) {
  return a.where.known() ? a.where : b.where;
}

int category(DType dtype) {
  if (is_floating_point(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

/// PyTorch's rule. Tensors with dims decide the dtype. Rank-0 tensors, and after them C++ numbers,
/// count only if they are of a higher category: boolean, integer, floating-point.
DType promoted(std::span<const Arg> operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Arg& operand : operands) {
    const Tensor* tensor = operand.tensor;
    const DType dtype = tensor != nullptr ? tensor->dtype() : default_dtype(*operand.number);
    std::optional<DType>& slot =
        tensor == nullptr ? by_priority[2] : by_priority[tensor->dim() == 0 ? 1 : 0];
    slot = promote_types(slot.value_or(dtype), dtype);
  }
  DType result = DType::boolean;
  for (const std::optional<DType>& dtype : by_priority) {
    if (dtype && category(*dtype) > category(result)) result = *dtype;
  }
  return result;
}

/// Whether a 16-bit float would often overflow or round badly, so that `Autocast` gives float32.
bool needs_range(const formula::Any& formula) {
  using namespace formula;
  return [&]<class... F>(F...) {
    return (std::holds_alternative<F>(formula) || ...);
  }(Exp(), Expm1(), Log(), Log1p(), Log2(), Log10(), Power(), Square(), Rsqrt(), Tan(), Asin(),
         Acos(), Sinh(), Cosh(), Softplus(), Sigmoid());
}

/// Whether `operand` would lose its meaning in an op on a floating `dtype` narrower than float64.
bool needs_float64(const Arg& operand, DType dtype, bool is_predicate) {
  if (operand.tensor != nullptr) {
    const DType own = operand.tensor->dtype();
    return is_predicate ? own == DType::int32 || own == DType::int64 : own == DType::float64;
  }
  const auto number = operand.number->to<double>();
  if (!is_predicate) return !is_in_range(number, dtype);
  // A comparison rounds its numbers as its tensors were, but never to 0 or an infinity.
  return overflows(number, dtype) ||
         (number != 0 && std::abs(number) <= precision_of(dtype).smallest / 2);
}

/// Whether broadcasting to `result` repeats the elements of `shape`.
bool grows(const Shape& shape, const Shape& result) {
  return checked_numel(shape) != checked_numel(result);
}

struct Map {
  Tensor run(const Op& op) const {
    std::array<Input, 3> inputs;
    const std::size_t count = op.args().size();
    const bool may_reuse = !checks_numerics();  // That check may yet throw.
    std::optional<std::size_t> reused;
    const Tensor* model = nullptr;  // The operand whose layout the result follows.
    for (std::size_t i = 0; i < count; ++i) {
      const Tensor* const tensor = inputs[i].tensor = op.args()[i].tensor;
      if (tensor == nullptr) inputs[i].number = *op.args()[i].number;
      if (tensor == nullptr || tensor->shape() != shape) continue;
      if (model == nullptr || !is_dense(*model)) model = tensor;
      if (may_reuse && !reused && tensor->dtype() == dtype && op.is_spare(i)) reused = i;
    }
    if (reused) {
      launch(kernel::Map{formula, computed, std::span(inputs).first(count), op[*reused]});
      return op.take(*reused);
    }
    Tensor out = model != nullptr ? allocate_like(*model, dtype) : op.allocate(shape, dtype);
    launch(kernel::Map{formula, computed, std::span(inputs).first(count), out});
    return out;
  }

  [[nodiscard]] Slots needs(std::size_t input) const { return needed[input]; }

  Tensors batch(Batch& batch) const {
    batch.align(shape.size());
    return batch.apply(Map{formula, computed, dtype, batch.batched(shape), needed, vjp});
  }

  [[nodiscard]] std::string attributes() const {
    return std::visit([](auto own) { return describe(typeid(own)); }, formula);
  }

  formula::Any formula;
  DType computed;  ///< What the operands are converted to.
  DType dtype;
  Shape shape;
  std::array<Slots, 3> needed;
  void (*vjp)(Step& step);
};

constexpr auto masks = [](Tensor h, const Operand& other) {
  return absorbing_product(std::move(h), other);
};

}  // namespace

Tensor gradient_for(Step& step, std::size_t operand) {
  for (std::size_t later = operand + 1; later < step.input_count; ++later) {
    if (step.wants(later)) return step.gradient;
  }
  return std::move(step.gradient);
}

ElementwiseOp::ElementwiseOp(const char* name, const Argument& input)
    : Op(name, input.where, {{"input", input}}) {
  broadcast();
}

ElementwiseOp::ElementwiseOp(const char* name, Named a, Named b)
    : Op(name, first_known(a.argument, b.argument), {{a.name, a.argument}, {b.name, b.argument}}) {
  broadcast();
}

ElementwiseOp::ElementwiseOp(const char* name, Named a, Named b, Named c)
    : Op(name, first_known(a.argument, b.argument),
         {{a.name, a.argument}, {b.name, b.argument}, {c.name, c.argument}}) {
  broadcast();
}

void ElementwiseOp::broadcast() {
  // The usual case: floating-point tensors of one shape and dtype, which no number promotes.
  const Tensor* first = nullptr;
  bool are_alike = true;
  for (const Arg& operand : args()) {
    const Tensor* tensor = operand.tensor;
    if (first == nullptr) {
      first = tensor;
    } else if (tensor != nullptr) {
      are_alike =
          are_alike && tensor->dtype() == first->dtype() && tensor->shape() == first->shape();
    }
  }
  if (first != nullptr && are_alike && is_floating_point(first->dtype())) {
    shape_ = first->shape();
    dtype_ = first->dtype();
    return;
  }

  for (const Arg& operand : args()) {
    if (operand.tensor == nullptr) continue;
    const Shape& shape = operand.tensor->shape();
    if (shape == shape_) continue;
    const std::optional<Shape> both = broadcast_shapes(shape_, shape);
    if (!both) {
      fail<ShapeError>(fmt::format("shapes {} and {} do not broadcast", shape_, shape),
                       "counted from the last dim, sizes must be equal or 1");
    }
    shape_ = *both;
  }
  dtype_ = promoted(args());

  // [3, 1] against [3] is nearly always a slip, and would silently give [3, 3].
  bool ranks_differ = false;
  for (const Arg& operand : args()) {
    const Tensor* tensor = operand.tensor;
    if (tensor == nullptr || tensor->dim() == 0) continue;
    if (!grows(tensor->shape(), shape_)) return;
    ranks_differ = ranks_differ || tensor->shape().size() != shape_.size();
  }
  if (ranks_differ) {
    fail<ShapeError>(
        fmt::format("broadcasting would grow every operand, to {}", shape_),
        "make the shapes agree; for an outer operation, give them equal ranks with unsqueeze");
  }
}

void ElementwiseOp::require_numbers() const {
  if (dtype_ != DType::boolean) return;
  fail<DTypeError>("boolean tensors are not numbers here",
                   "use logical_not or !=, or convert with .to(DType::int64)");
}

Tensor ElementwiseOp::map(const formula::Any& formula, const OperandRules& rules) const {
  const formula::Kind kind = formula::kind_of(formula);
  const bool widens = is_floating_point(dtype_)
                          ? element_size(dtype_) == 2 && raises() && needs_range(formula)
                          : kind == formula::Kind::floating;
  const DType dtype = widens ? DType::float32 : dtype_;
  const bool is_predicate = kind == formula::Kind::predicate;
  const bool needs_more =
      is_floating_point(dtype) && dtype != DType::float64 &&
      std::ranges::any_of(args(), [&](const Arg& x) { return needs_float64(x, dtype, is_predicate); });
  return Op::apply(Map{formula, needs_more ? DType::float64 : dtype,
                       is_predicate ? DType::boolean : dtype, shape_, rules.needs, rules.vjp});
}

Tensor chain(const Operand& g, const Operand& derivative) {
  const ElementwiseOp op("chain", {"gradient", g}, {"derivative", derivative});
  return op.apply(formula::Chain(), rule<arg1>(times), rule<arg0>(masks));
}

Tensor absorbing_product(const Operand& a, const Operand& b) {
  const ElementwiseOp op("chain", {"a", a}, {"b", b});
  return op.apply(formula::AbsorbingMultiply(), rule<arg1>(masks), rule<arg0>(masks));
}

Tensor chain_product(const Operand& g, const Operand& a, const Operand& b) {
  const ElementwiseOp op("chain", {"gradient", g}, {"a", a}, {"b", b});
  const auto for_gradient = [](Tensor h, const Operand& a, const Operand& b) {
    return chain_product(std::move(h), a, b);
  };
  const auto for_factor = [](Tensor h, const Tensor& g, const Operand& other) {
    return chain(absorbing_product(std::move(h), in_arithmetic_type(g)), other);
  };
  return op.apply(formula::ChainProduct(), rule<arg1, arg2>(for_gradient),
                  rule<arg0, arg2>(for_factor), rule<arg0, arg1>(for_factor));
}

Tensor chain_quotient(const Operand& g, const Operand& a, const Operand& b) {
  const ElementwiseOp op("chain", {"gradient", g}, {"a", a}, {"b", b});
  const auto for_gradient = [](Tensor h, const Operand& a, const Operand& b) {
    return chain_quotient(std::move(h), a, b);
  };
  const auto for_top = [](Tensor h, const Tensor& g, const Operand& b) {
    return chain_quotient(absorbing_product(std::move(h), in_arithmetic_type(g)), 1, b);
  };
  const auto for_bottom = [](Tensor h, const Tensor& g, const Operand& a, const Tensor& b) {
    return -chain_quotient(absorbing_product(std::move(h), in_arithmetic_type(g)),
                           a / in_arithmetic_type(b), b);
  };
  return op.apply(formula::ChainQuotient(), rule<arg1, arg2>(for_gradient),
                  rule<arg0, arg2>(for_top), rule<arg0, arg1, arg2>(for_bottom));
}

Tensor like(const Tensor& g, const Operand& operand) {
  const DType dtype = arithmetic_type(g.dtype());
  if (operand.tensor != nullptr) return operand.tensor->to(dtype);
  const bool fits = is_in_range(operand.number.to<double>(), dtype);
  return full({}, operand.number, {fits ? dtype : DType::float64, g.device()});
}

}  // namespace spool::detail
