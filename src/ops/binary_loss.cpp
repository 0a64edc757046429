// Losses in which each element is a yes or a no.

#include "core/dtype.hpp"
#include "ops/elementwise_op.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/loss.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

void require_pair(const Op& op, const Tensor& input, const Tensor& target, Reduction reduction) {
  op.require_floating("input", input);
  if (input.shape() != target.shape()) {
    op.fail<ShapeError>(fmt::format("input is {} but target is {}", input.shape(), target.shape()),
                        "a loss never broadcasts; make them agree with squeeze or unsqueeze");
  }
  if (reduction == Reduction::mean && input.numel() == 0) {
    op.fail<ValueError>("the batch is empty, so it has no mean",
                        "skip it, or pass {.reduction = Reduction::sum}");
  }
  if (target.dtype() != DType::boolean)
    require_probabilities(op, "target", target, "divide a 0/255 mask by 255, or map -1 to 0");
}

/// Runs `each` in at least float32, and combines the results.
Tensor reduced(Tensor (*each)(const Operand&, const Operand&), const Tensor& input,
               const Tensor& target, Reduction reduction) {
  const DType dtype = arithmetic_type(input.dtype());
  Tensor loss = each(input.to(dtype), target.to(dtype));
  if (reduction != Reduction::none) loss = reduction == Reduction::sum ? sum(loss) : mean(loss);
  return loss.to(input.dtype());
}

Tensor on_probabilities(const Operand& p, const Operand& t) {
  const ElementwiseOp op("binary_cross_entropy", {"input", p}, {"target", t});
  Tensor out = op.apply_keeping_operands(formula::BinaryCrossEntropy());
  return op.record(out,
                   rule({p, t},
                        [](const Tensor& g, const Tensor& p, const Tensor& t) {
                          return chain(g,
                                       (p - t) / maximum(p * (1 - p), 1e-12));  // PyTorch's floor
                        }),
                   rule({p}, [](const Tensor& g, const Tensor& p) {
                     return chain(g, maximum(log(1 - p), -100) - maximum(log(p), -100));
                   }));
}

Tensor on_logits(const Operand& x, const Operand& t) {
  const ElementwiseOp op("binary_cross_entropy_with_logits", {"input", x}, {"target", t});
  Tensor out = op.apply_keeping_operands(formula::BinaryCrossEntropyWithLogits());
  return op.record(out,
                   rule({x, t}, [](const Tensor& g, const Tensor& x,
                                   const Tensor& t) { return chain(g, sigmoid(x) - t); }),
                   rule({x}, [](const Tensor& g, const Tensor& x) { return chain(g, -x); }));
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options, Location where) {
  const Op op("binary_cross_entropy", where, {{"input", input}, {"target", target}});
  require_pair(op, input, target, options.reduction);
  require_exact_probabilities(
      op, "input", input,
      "for logits, use binary_cross_entropy_with_logits; for rounding, clamp(input, 0, 1)",
      "an earlier op made it; binary_cross_entropy_with_logits is more stable, and nan_to_num "
      "replaces it");
  return reduced(on_probabilities, input, target, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options,
                                        Location where) {
  const Op op("binary_cross_entropy_with_logits", where, {{"input", input}, {"target", target}});
  require_pair(op, input, target, options.reduction);
  return reduced(on_logits, input, target, options.reduction);
}

}  // namespace spool
