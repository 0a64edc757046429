// A key that is hidden gets a weight of exactly 0, whatever its score. From there on every product
// is absorbing: 0 times anything is 0. So nothing that is hidden reaches an output or a gradient of
// any order, and nor does a query whose output has a gradient of 0.

#include "ops/products/attending.hpp"

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/primitive.hpp"
#include "ops/products/absorbing.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// What both primitives know besides their tensors.
struct Scores {
  /// The tensors with all the leading dims of the scores, as a backend takes them.
  [[nodiscard]] Attention expanded(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const Tensor& mask) const {
    Attention a = {query, key, value, mask, scale, diagonal};
    for (Tensor* t : {&a.query, &a.key, &a.value, &a.mask}) {
      if (!t->defined()) continue;
      const Shape whole =
          t == &a.mask ? shape : with_size(with_size(shape, -2, t->size(-2)), -1, t->size(-1));
      *t = view_of(*t, whole, broadcast_strides(*t, whole));
    }
    return a;
  }

  /// The samples are one more leading dim.
  [[nodiscard]] Scores of(Batch& batch) const {
    batch.align(shape.size());
    return {batch.batched(shape), scale, diagonal};
  }

  [[nodiscard]] Attributes attributes() const {
    return named("scale", scale, "causal", diagonal < shape[-1]);
  }

  Shape shape;
  double scale;
  std::int64_t diagonal;
};

/// Its inputs are the query, the key and perhaps a mask.
struct AttentionWeights : Scores {
  Tensor run(const Op& op) const {
    Tensor out = op.allocate(shape, op[0].dtype());
    if (out.numel() > 0) launch(kernel::AttentionWeights{expanded(op[0], op[1], {}, op[2]), out});
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return arg0 | arg1 | result; }

  void vjp(Step& step) const {
    const Tensor& weights = step.output();
    const Tensor mean = sum(absorbing_product(step.gradient, weights), -1, {.keepdim = true});
    const Tensor dscores = absorbing_product(std::move(step.gradient) - mean, weights);
    if (step.wants(0)) step.give(0, absorbing_matmul(dscores, step.input(1)) * scale);
    if (step.wants(1))
      step.give(1, absorbing_matmul(dscores.transpose(-1, -2), step.input(0)) * scale);
    if (step.wants(2)) step.give(2, dscores);
  }

  Tensors batch(Batch& batch) const { return batch.apply(AttentionWeights{of(batch)}); }
};

/// A result that lies as `model` does, so that heads which were split by a view merge by one.
Tensor laid_out_like(const Tensor& model, std::int64_t features) {
  const Dims order = memory_order(model);
  return allocate(with_size(model.shape(), -1, features), model.dtype(), model.device(),
                  order[-1] == model.dim() - 1 ? order : row_major(order.size()));
}

/// Its inputs are the query, the key, the value and perhaps a mask.
struct ScaledDotProductAttention : Scores {
  Tensor run(const Op& op) const {
    const Attention whole = expanded(op[0], op[1], op[2], op[3]);
    Tensor out = laid_out_like(whole.query, op[2].size(-1));
    launch(kernel::Attention{whole, out});
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return all_args; }

  [[nodiscard]] Tensors composed(const Tensors& x) const {
    const Attention wide = {
        in_arithmetic_type(x[0]), in_arithmetic_type(x[1]), {}, x[3], scale, diagonal};
    return {absorbing_matmul(attention_weights(wide, shape), in_arithmetic_type(x[2]))
                .to(x[0].dtype())};
  }

  bool fused_vjp(Step& step) const {
    if (step.wants(3)) return false;  // The mask is learned.
    const Attention saved = expanded(step.input(0), step.input(1), step.input(2), step.input(3));
    const auto like = [](const Tensor& t) { return laid_out_like(t, t.size(-1)); };
    AttentionGradients gradients = {like(saved.query), like(saved.key), like(saved.value)};
    launch(saved.query.device(), kernel::AttentionGradient{saved, step.gradient, gradients});
    if (step.wants(0)) step.give(0, std::move(gradients.query));
    if (step.wants(1)) step.give(1, std::move(gradients.key));
    if (step.wants(2)) step.give(2, std::move(gradients.value));
    return true;
  }

  Tensors batch(Batch& batch) const { return batch.apply(ScaledDotProductAttention{of(batch)}); }
};

}  // namespace

Tensor attention_weights(const Attention& a, const Shape& scores) {
  const Op op("attention_weights", Location::unknown(),
              {{"query", a.query}, {"key", a.key}, optional_arg("attn_mask", a.mask)});
  return op.apply(AttentionWeights{{scores, a.scale, a.diagonal}});
}

Tensor fused_attention(const Attention& a, const Shape& scores) {
  const Op op(
      "scaled_dot_product_attention", Location::unknown(),
      {{"query", a.query}, {"key", a.key}, {"value", a.value}, optional_arg("attn_mask", a.mask)});
  return op.apply(ScaledDotProductAttention{{scores, a.scale, a.diagonal}});
}

}  // namespace spool::detail
