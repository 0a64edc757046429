#include "ops/elementwise/elementwise_op.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

struct Softmax {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    const Dims order = memory_order(x);
    Tensor out = op.allocate(x.shape(), x.dtype(), order);
    launch(kernel::Softmax{packed(x, order, x.dtype()), lines_along(x.shape(), dim, order),
                           logarithm, out});
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return result; }

  void vjp(Step& step) const {
    const Tensor g = in_arithmetic_type(step.gradient);
    const Tensor y = in_arithmetic_type(step.output());
    constexpr ReduceOptions keep = {.keepdim = true};
    step.give(0, logarithm ? g - absorbing_product(sum(g, dim, keep), exp(y))
                           : absorbing_product(g - sum(absorbing_product(g, y), dim, keep), y));
  }

  bool fused_vjp(Step& step) const {
    const Tensor& y = step.output();
    const Dims order = memory_order(y);
    const Tensor g = packed(std::exchange(step.gradient, {}), order, y.dtype());
    Tensor dx = is_exclusive(g) ? g : allocate_like(y, y.dtype());
    launch(kernel::SoftmaxGradient{g, y, lines_along(y.shape(), dim, order), logarithm, dx});
    step.give(0, std::move(dx));
    return true;
  }

  Tensors batch(Batch& batch) const { return batch.apply(Softmax{dim + 1, logarithm}); }

  [[nodiscard]] Attributes attributes() const { return named("dim", dim, "logarithm", logarithm); }

  std::int64_t dim;
  bool logarithm;
};

Tensor softmax_of(const Op& op, std::int64_t dim, bool logarithm) {
  op.require_floating("input", op[0]);
  return op.apply(Softmax{resolve_dim(dim, op[0].dim(), op[0]), logarithm});
}

}  // namespace

Tensor softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("softmax", where, {{"input", input}});
  if (op.raises()) return softmax(op.raised(input), dim);
  return softmax_of(op, dim, false);
}

Tensor log_softmax(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("log_softmax", where, {{"input", input}});
  if (op.raises()) return log_softmax(op.raised(input), dim);
  return softmax_of(op, dim, true);
}

}  // namespace spool
