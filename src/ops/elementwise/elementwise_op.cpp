#include "ops/elementwise/elementwise_op.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "autograd/numerics.hpp"
#include "autograd/shortcut.hpp"
#include "core/dtype.hpp"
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
DType promoted(std::span<const Argument* const> operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Argument* operand : operands) {
    const Tensor* tensor = operand->tensor;
    const DType dtype = tensor != nullptr ? tensor->dtype() : default_dtype(operand->number);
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
bool needs_float64(const Argument& operand, DType dtype, bool is_predicate) {
  if (operand.tensor != nullptr) {
    const DType own = operand.tensor->dtype();
    return is_predicate ? own == DType::int32 || own == DType::int64 : own == DType::float64;
  }
  const auto number = operand.number.to<double>();
  if (!is_predicate) return !is_in_range(number, dtype);
  // A comparison rounds its numbers as its tensors were, but never to 0 or an infinity.
  return overflows(number, dtype) ||
         (number != 0 && std::abs(number) <= precision_of(dtype).smallest / 2);
}

/// Whether broadcasting to `result` repeats the elements of `shape`.
bool grows(const Shape& shape, const Shape& result) {
  return checked_numel(shape) != checked_numel(result);
}

}  // namespace

ElementwiseOp::ElementwiseOp(const char* name, const Argument& input)
    : Op(name, input.where, {{"input", input}}) {
  broadcast({{"input", input}});
}

ElementwiseOp::ElementwiseOp(const char* name, Named a, Named b)
    : Op(name, first_known(a.argument, b.argument), {{a.name, a.argument}, {b.name, b.argument}}) {
  broadcast({a, b});
}

ElementwiseOp::ElementwiseOp(const char* name, Named a, Named b, Named c)
    : Op(name, first_known(a.argument, b.argument),
         {{a.name, a.argument}, {b.name, b.argument}, {c.name, c.argument}}) {
  broadcast({a, b, c});
}

void ElementwiseOp::broadcast(std::initializer_list<Named> operands) {
  // The usual case: floating-point tensors of one shape and dtype, which no number promotes.
  const Tensor* first = nullptr;
  bool are_alike = true;
  for (const Named& operand : operands) {
    operands_[count_++] = &operand.argument;
    const Tensor* tensor = operand.argument.tensor;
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

  for (const Named& operand : operands) {
    if (operand.argument.tensor == nullptr) continue;
    const Shape& shape = operand.argument.tensor->shape();
    if (shape == shape_) continue;
    const std::optional<Shape> both = broadcast_shapes(shape_, shape);
    if (!both) {
      fail<ShapeError>(fmt::format("shapes {} and {} do not broadcast", shape_, shape),
                       "counted from the last dim, sizes must be equal or 1");
    }
    shape_ = *both;
  }
  dtype_ = promoted(std::span(operands_).first(count_));

  // [3, 1] against [3] is nearly always a slip, and would silently give [3, 3].
  bool ranks_differ = false;
  for (const Named& operand : operands) {
    const Tensor* tensor = operand.argument.tensor;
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

Tensor ElementwiseOp::run(const formula::Any& formula, bool may_reuse) const {
  const formula::Kind kind = formula::kind_of(formula);
  may_reuse = may_reuse && !checks_numerics();  // That check may yet throw.
  const bool widens = is_floating_point(dtype_)
                          ? element_size(dtype_) == 2 && raises() && needs_range(formula)
                          : kind == formula::Kind::floating;
  const DType dtype = widens ? DType::float32 : dtype_;
  const DType result = kind == formula::Kind::predicate ? DType::boolean : dtype;

  DType computed = dtype;
  const bool can_widen = is_floating_point(dtype) && dtype != DType::float64;
  std::array<Input, 3> inputs;
  Tensor* reused = nullptr;
  const Tensor* model = nullptr;  // The operand whose layout the result follows.
  for (std::size_t i = 0; i < count_; ++i) {
    const Argument& operand = *operands_[i];
    if (can_widen && needs_float64(operand, dtype, kind == formula::Kind::predicate))
      computed = DType::float64;
    inputs[i].tensor = operand.tensor;
    if (operand.tensor == nullptr) inputs[i].number = operand.number;
    if (operand.tensor == nullptr || operand.tensor->shape() != shape_) continue;
    if (model == nullptr || !is_dense(*model)) model = operand.tensor;
    if (may_reuse && reused == nullptr && operand.expiring != nullptr &&
        operand.tensor->dtype() == result && is_exclusive(*operand.tensor)) {
      reused = operand.expiring;
    }
  }

  if (reused != nullptr) {
    launch(kernel::Map{formula, computed, std::span(inputs).first(count_), *reused});
    TensorAccess::set_identity(*reused, {});
    return std::move(*reused);
  }
  Tensor out = model != nullptr ? allocate_like(*model, result) : allocate(shape_, result);
  launch(kernel::Map{formula, computed, std::span(inputs).first(count_), out});
  return out;
}

Tensor chain(const Operand& g, const Operand& derivative) {
  if (derivative.tensor != nullptr || is_in_range(derivative.number.to<double>(), DType::float32)) {
    if (Tensor out = shortcut(formula::Chain(), g, derivative); out.defined()) return out;
  }
  const ElementwiseOp op("chain", {"gradient", g}, {"derivative", derivative});
  Tensor out = op.apply_keeping_operands(formula::Chain());
  const auto times = [](Tensor g, const Operand& other) { return chain(std::move(g), other); };
  return op.record(out, rule({derivative}, times), rule({g}, times));
}

Tensor chain_product(const Operand& g, const Operand& a, const Operand& b) {
  const ElementwiseOp op("chain", {"gradient", g}, {"a", a}, {"b", b});
  Tensor out = op.apply_keeping_operands(formula::ChainProduct());
  const auto times = [](Tensor h, const Tensor& g, const Operand& other) {
    return chain(chain(std::move(h), in_arithmetic_type(g)), other);
  };
  return op.record(out,
                   rule({a, b}, [](Tensor h, const Operand& a,
                                   const Operand& b) { return chain_product(std::move(h), a, b); }),
                   rule({g, b}, times), rule({g, a}, times));
}

Tensor chain_quotient(const Operand& g, const Operand& a, const Operand& b) {
  const ElementwiseOp op("chain", {"gradient", g}, {"a", a}, {"b", b});
  Tensor out = op.apply_keeping_operands(formula::ChainQuotient());
  return op.record(
      out,
      rule({a, b}, [](Tensor h, const Operand& a,
                      const Operand& b) { return chain_quotient(std::move(h), a, b); }),
      rule({g, b},
           [](Tensor h, const Tensor& g, const Operand& b) {
             return chain_quotient(chain(std::move(h), in_arithmetic_type(g)), 1, b);
           }),
      rule({g, a, b}, [](Tensor h, const Tensor& g, const Operand& a, const Tensor& b) {
        return -chain_quotient(chain(std::move(h), in_arithmetic_type(g)),
                               a / in_arithmetic_type(b), b);
      }));
}

Tensor unary(const char* name, const TensorArg& input, const formula::Any& formula,
             Tensor (*slope)(const Tensor& x)) {
  const ElementwiseOp op(name, input);
  Tensor out = op.apply_keeping_operands(formula);
  return op.record(out, rule({input}, [slope](Tensor g, const Tensor& x) {
                     return chain(std::move(g), slope(in_arithmetic_type(x)));
                   }));
}

Tensor like(const Tensor& g, const Operand& operand) {
  const DType dtype = arithmetic_type(g.dtype());
  if (operand.tensor != nullptr) return operand.tensor->to(dtype);
  const bool fits = is_in_range(operand.number.to<double>(), dtype);
  return full({}, operand.number, {fits ? dtype : DType::float64, g.device()});
}

}  // namespace spool::detail
