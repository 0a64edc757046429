// The checks of attention. attending.cpp does the work.

#include "ops/products/attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/products/absorbing.hpp"
#include "ops/products/attending.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/random.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// The dims of `t` in front of its matrices, once its heads have been shared out.
Shape batch_of(const Op& op, const Arg& arg, const Tensor& query, bool shares_heads) {
  const Tensor& t = *arg.tensor;
  op.require_same_dtype(arg.name, t);
  if (t.dim() < (shares_heads ? 3 : 2))
    op.fail<ShapeError>(fmt::format("{} has rank {}, but must be [..., {}positions, features]",
                                    arg.name, t.dim(), shares_heads ? "heads, " : ""));
  const Shape batch = without(without(t.shape(), t.dim() - 1), t.dim() - 2);
  if (!shares_heads || t.size(-3) == query.size(-3)) return batch;
  if (t.size(-3) == 0 || query.size(-3) % t.size(-3) != 0)
    op.fail<ShapeError>(fmt::format("query's {} heads do not split among the {} of {}",
                                    query.size(-3), t.size(-3), arg.name));
  return with_size(batch, -1, query.size(-3));
}

/// The shape of the scores, [..., L, S].
Shape checked_shape(const Op& op, const Tensor& query, const Tensor& key, const Tensor& value,
                    bool shares_heads) {
  const Shape own = batch_of(op, {"query", query}, query, shares_heads);
  std::optional<Shape> batch =
      broadcast_shapes(own, batch_of(op, {"key", key}, query, shares_heads));
  const Shape of_value = batch_of(op, {"value", value}, query, shares_heads);
  if (batch) batch = broadcast_shapes(*batch, of_value);
  if (!batch) {
    op.fail<ShapeError>("the leading dims of query, key and value do not broadcast",
                        "the layout is [N, heads, positions, features]; for fewer heads of keys, "
                        "pass {.enable_gqa = true}");
  }
  if (query.size(-1) != key.size(-1))
    op.fail<ShapeError>(
        fmt::format("query has {} features but key has {}", query.size(-1), key.size(-1)));
  if (key.size(-2) != value.size(-2))
    op.fail<ShapeError>(
        fmt::format("key has {} positions but value has {}", key.size(-2), value.size(-2)));
  batch->push_back(query.size(-2));
  batch->push_back(key.size(-2));
  return *batch;
}

void require_mask(const Op& op, const Tensor& mask, const Shape& scores) {
  if (mask.dtype() != DType::boolean && !is_floating_point(mask.dtype())) {
    op.fail<DTypeError>(
        fmt::format("attn_mask is {}, but must be boolean or floating-point", mask.dtype()),
        "if 1 means that a key may be seen, pass attn_mask != 0");
  }
  if (broadcast_shapes(mask.shape(), scores) != scores) {
    op.fail<ShapeError>(fmt::format("attn_mask is {}, which does not broadcast to the scores {}",
                                    mask.shape(), scores),
                        "a mask of padding [N, S] needs the shape [N, 1, 1, S]");
  }
}

/// A mask as numbers to add, in the rank of the scores.
Tensor additive(Tensor mask, DType dtype, const Shape& scores) {
  if (!mask.defined()) return mask;
  while (mask.dim() < std::ssize(scores)) mask = mask.unsqueeze(0);
  if (mask.dtype() != DType::boolean) return mask.to(dtype);
  return where(mask, zeros({}, {dtype, mask.device()}), -HUGE_VAL);
}

Op gate(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attn_mask,
        Location where) {
  return {"scaled_dot_product_attention",
          where,
          {{"query", query}, {"key", key}, {"value", value}, optional_arg("attn_mask", attn_mask)}};
}

Tensor run_attention(const Op& op, const Tensor& query, const Tensor& key, const Tensor& value,
                     const Tensor& attn_mask, const AttentionOptions& options, Tensor* weights) {
  op.require_floating("query", query);
  const Shape shape = checked_shape(op, query, key, value, options.enable_gqa);
  if (attn_mask.defined()) require_mask(op, attn_mask, shape);
  op.require_share("dropout_p", options.dropout_p);
  op.require_finite("scale", options.scale.value_or(1));

  const auto for_each_head = [&](const Tensor& t) {
    const bool shared = options.enable_gqa && t.size(-3) != query.size(-3);
    return shared ? repeat_interleave(t, query.size(-3) / t.size(-3), -3) : t;
  };
  Attention a = {
      query,
      for_each_head(key),
      for_each_head(value),
      additive(attn_mask, arithmetic_type(query.dtype()), shape),
      options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(query.size(-1)), 1.0))),
      options.is_causal ? std::max<std::int64_t>(shape[-1] - shape[-2], 0) : shape[-1]};
  // With few queries, as in decoding, thin products are faster than the fused kernel.
  constexpr std::int64_t fewest_queries = 4;
  const bool can_fuse = weights == nullptr && options.dropout_p == 0 &&
                        (shape[-2] >= fewest_queries || Tracing::is_outlining()) &&
                        query.numel() > 0 && key.numel() > 0 && value.numel() > 0;
  if (can_fuse) return fused_attention(a, shape);

  for (Tensor* t : {&a.query, &a.key, &a.value}) *t = in_arithmetic_type(*t);
  const Tensor shares =
      dropout(attention_weights(a, shape),
              {.p = options.dropout_p, .training = true, .generator = options.generator});
  if (weights != nullptr) *weights = shares.to(query.dtype());
  return absorbing_matmul(shares, a.value).to(query.dtype());
}

}  // namespace

void detail::require_not_flags(const Op& op, const char* name, const Tensor& mask,
                               const std::string& fix) {
  if (!mask.defined() || !is_floating_point(mask.dtype())) return;
  const Tensor is_one = mask == 1;
  const Tensor is_flags = any(is_one) && all(is_one || mask == 0);
  constexpr const char* complaint = "holds only 0 and 1, so it hides nothing; make it boolean";
  if (check_values(name, is_flags, {0, 0}, complaint).count == 0) return;
  op.fail<ValueError>(
      fmt::format(
          "{} holds only 0 and 1, but a {} mask is added to the scores, and so hides nothing", name,
          mask.dtype()),
      fmt::format("{}; if it is meant to be added, {} - 1 gives the same weights", fix, name));
}

Tensor detail::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                      const Tensor& attn_mask, const AttentionOptions& options, Tensor* weights) {
  const Op op = gate(query, key, value, attn_mask, Location::unknown());
  if (!op.lowers()) return run_attention(op, query, key, value, attn_mask, options, weights);
  return attend(op.lowered(query), op.lowered(key), op.lowered(value), attn_mask, options, weights);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, const AttentionOptions& options,
                                    Location where) {
  const Op op = gate(query, key, value, attn_mask, where);
  require_not_flags(op, "attn_mask", attn_mask,
                    "if 1 means that a key may be seen, pass attn_mask != 0");
  if (!op.lowers()) return run_attention(op, query, key, value, attn_mask, options, nullptr);
  return attend(op.lowered(query), op.lowered(key), op.lowered(value), attn_mask, options, nullptr);
}

}  // namespace spool
