#include "ops/attention.hpp"

#include <cmath>

#include "ops/op.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/linalg.hpp"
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

/// Which keys each query may see, in the rank of the scores. Undefined if it is all of them.
Tensor visible_keys(const Tensor& mask, bool is_causal, const Shape& scores, Device device) {
  const auto lifted = [&](Tensor t) {
    while (t.dim() < std::ssize(scores)) t = t.unsqueeze(0);
    return t;
  };
  Tensor visible;
  if (mask.defined()) visible = lifted(mask.dtype() == DType::boolean ? mask : mask != -HUGE_VAL);
  if (!is_causal) return visible;
  const Tensor all = ones({scores[-2], scores[-1]}, {DType::boolean, device});
  const Tensor earlier = lifted(tril(all, std::max<std::int64_t>(scores[-1] - scores[-2], 0)));
  return visible.defined() ? visible && earlier : earlier;
}

}  // namespace

Tensor detail::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                      const Tensor& attn_mask, const AttentionOptions& options, Tensor* weights,
                      Location where) {
  const Op op(
      "scaled_dot_product_attention", where,
      {{"query", query}, {"key", key}, {"value", value}, optional_arg("attn_mask", attn_mask)});
  if (op.lowers())
    return attend(op.lowered(query), op.lowered(key), op.lowered(value), attn_mask, options,
                  weights, Location::unknown());
  op.require_floating("query", query);
  const Shape shape = checked_shape(op, query, key, value, options.enable_gqa);
  if (attn_mask.defined()) require_mask(op, attn_mask, shape);
  op.require_share("dropout_p", options.dropout_p);
  op.require_finite("scale", options.scale.value_or(1));

  const auto for_each_head = [&](const Tensor& t) {
    const bool shared = options.enable_gqa && t.size(-3) != query.size(-3);
    return in_arithmetic_type(shared ? repeat_interleave(t, query.size(-3) / t.size(-3), -3) : t);
  };
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  Tensor scores = matmul(in_arithmetic_type(query) * scale, for_each_head(key).transpose(-1, -2));
  if (scores.shape() != shape) scores = scores.expand(shape);
  if (attn_mask.defined() && is_floating_point(attn_mask.dtype()))
    scores += attn_mask.to(scores.dtype());

  const Tensor visible = visible_keys(attn_mask, options.is_causal, shape, op.device());
  // A query that sees nothing gets even scores, since -inf throughout would make NaN.
  const Tensor sees = attn_mask.defined() ? any(visible, -1, {.keepdim = true}) : Tensor();
  if (visible.defined()) {
    const Tensor hidden = full({}, -HUGE_VAL, {scores.dtype(), op.device()});
    scores = spool::where(visible, std::move(scores),
                          sees.defined() ? spool::where(sees, hidden, 0) : hidden);
  }
  const Tensor shares =
      dropout(softmax(scores, -1), {.p = options.dropout_p, .generator = options.generator});
  if (weights != nullptr) *weights = (sees.defined() ? shares * sees : shares).to(query.dtype());
  Tensor out = matmul(shares, for_each_head(value));
  if (sees.defined()) out = spool::where(sees, std::move(out), 0);
  return out.to(query.dtype());
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, const AttentionOptions& options,
                                    Location where) {
  return attend(query, key, value, attn_mask, options, nullptr, where);
}

}  // namespace spool
