#include "spool/nn/attention.hpp"

#include <algorithm>
#include <cmath>

#include "nn/building.hpp"
#include "ops/op.hpp"
#include "ops/products/attention.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::nn {

using namespace detail;

namespace {

/// Checks the layer's arguments. True if one matrix can hold all three projections.
bool is_packed(std::int64_t features, std::int64_t heads, const MultiheadAttentionOptions& options,
               Location where) {
  const Call call("MultiheadAttention", where);
  require_positive("embed_dim", features);
  require_positive("num_heads", heads);
  require_positive("kdim", options.kdim.value_or(1));
  require_positive("vdim", options.vdim.value_or(1));
  require_chance("dropout", options.dropout);
  checked_numel({3, features});
  if (features % heads != 0)
    fail<ValueError>(fmt::format("{} features do not split into {} heads", features, heads));
  return options.kdim.value_or(features) == features && options.vdim.value_or(features) == features;
}

Tensor xavier(std::int64_t out, std::int64_t in, Location where) {
  const Call call("MultiheadAttention", where);
  const Tensor uniform = (rand({out, in}) * 2) - 1;
  return uniform * std::sqrt(6 / static_cast<double>(out + in));
}

/// The sizes of one call.
struct Sizes {
  std::int64_t batch;
  std::int64_t queries;
  std::int64_t keys;
};

void require_mask(const Op& op, const char* name, const Tensor& mask, const Shape& shape,
                  const Shape& other) {
  if (!mask.defined()) return;
  const std::string fix =
      fmt::format("true hides a key, so if 1 means that one may be seen, pass {} == 0", name);
  if (mask.dtype() != DType::boolean && !is_floating_point(mask.dtype())) {
    op.fail<DTypeError>(
        fmt::format("{} is {}, but must be boolean or floating-point", name, mask.dtype()), fix);
  }
  if (mask.shape() != shape && mask.shape() != other) {
    op.fail<ShapeError>(fmt::format("{} is {}, but must be {}{}", name, mask.shape(), shape,
                                    other == shape ? "" : " or " + to_string(other)),
                        "sequences are [L, N, E] unless the layer has {.batch_first = true}");
  }
  require_not_flags(op, name, mask, fix);
}

Sizes checked_sizes(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttendOptions& call, std::int64_t features, std::int64_t heads,
                    const MultiheadAttentionOptions& layer) {
  const Op op("MultiheadAttention", Location::unknown(),
              {{"query", query},
               {"key", key},
               {"value", value},
               optional_arg("attn_mask", call.attn_mask),
               optional_arg("key_padding_mask", call.key_padding_mask)});
  const char* layout = layer.batch_first ? "[N, L, E] or [L, E]" : "[L, N, E] or [L, E]";
  if (query.dim() != 2) op.require_rank("query", query, 3, layout);
  const bool is_batched = query.dim() == 3;
  const std::int64_t along = is_batched && layer.batch_first ? 1 : 0;
  if (key.dim() != query.dim()) op.fail<ShapeError>("query and key have different ranks");
  const Sizes sizes = {is_batched ? query.size(1 - along) : 1, query.size(along), key.size(along)};

  const auto require_sequence = [&](const char* name, const Tensor& t, std::int64_t length,
                                    std::int64_t width) {
    const Shape wanted = with_size(with_size(query.shape(), along, length), -1, width);
    if (t.shape() != wanted) {
      op.fail<ShapeError>(fmt::format("{} is {}, but must be {}", name, t.shape(), wanted),
                          fmt::format("this layer takes {}, where E is {}", layout, width));
    }
  };
  require_sequence("query", query, sizes.queries, features);
  require_sequence("key", key, sizes.keys, layer.kdim.value_or(features));
  require_sequence("value", value, sizes.keys, layer.vdim.value_or(features));
  require_mask(op, "attn_mask", call.attn_mask, {sizes.queries, sizes.keys},
               {sizes.batch * heads, sizes.queries, sizes.keys});
  const Shape padding = is_batched ? Shape(sizes.batch, sizes.keys) : Shape(sizes.keys);
  require_mask(op, "key_padding_mask", call.key_padding_mask, padding, padding);
  return sizes;
}

Tensor hides(const Tensor& mask) {
  return mask.dtype() == DType::boolean ? mask : mask == -HUGE_VAL;
}

/// `sequence` with 0 for what is not finite in its padding. No query sees those positions, but they
/// are queries themselves, and their NaN would go on into later layers.
Tensor with_finite_padding(const Tensor& sequence, const Tensor& key_padding_mask,
                           bool batch_first) {
  if (!key_padding_mask.defined()) return sequence;
  const Tensor is_padding = hides(key_padding_mask).unsqueeze(-1);
  const bool turns = sequence.dim() == 3 && !batch_first;
  return where((turns ? is_padding.transpose(0, 1) : is_padding) && !isfinite(sequence), 0,
               sequence);
}

/// Whether `with_finite_padding` can take these. If not, attention will say what is wrong.
bool fits_as_padding(const Tensor& mask, const Tensor& sequence, bool batch_first) {
  if (!mask.defined() || !sequence.defined() || sequence.dim() < 2) return false;
  Shape wanted = without(sequence.shape(), sequence.dim() - 1);
  if (!batch_first) std::ranges::reverse(wanted);
  return mask.shape() == wanted && mask.device() == sequence.device() &&
         (mask.dtype() == DType::boolean || is_floating_point(mask.dtype()));
}

/// `norm(x)`, to whose gradients a position that is not finite adds nothing if its own gradient is
/// 0.
Tensor absorbing_norm(const LayerNorm& norm, const Tensor& x) {
  const Tensor is_finite = all(isfinite(x), -1, {.keepdim = true});
  const TensorOptions like_x = {x.dtype(), x.device()};
  const Tensor spoils = where(is_finite, 1, full({}, NAN, like_x));
  return norm(where(is_finite, x, 0)) * spoils;
}

/// Both masks as one that is added to scores [N, heads, L, S].
Tensor joined_masks(const AttendOptions& call, const Sizes& sizes, std::int64_t heads) {
  Tensor total;
  const auto add = [&](const Tensor& mask, const Shape& shape) {
    const Tensor term =
        (mask.dtype() == DType::boolean ? where(mask, -HUGE_VAL, 0.0) : mask).reshape(shape);
    total = total.defined() ? where(hides(total) || hides(term), -HUGE_VAL, total + term) : term;
  };
  if (call.attn_mask.defined()) {
    const bool is_shared = call.attn_mask.dim() == 2;
    add(call.attn_mask,
        {is_shared ? 1 : sizes.batch, is_shared ? 1 : heads, sizes.queries, sizes.keys});
  }
  if (call.key_padding_mask.defined()) add(call.key_padding_mask, {sizes.batch, 1, 1, sizes.keys});
  return total;
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options, Location where)
    : in_proj_weight(
          is_packed(embed_dim, num_heads, options, where)
              ? parameter("in_proj_weight", xavier(3 * embed_dim, embed_dim, where), where)
              : Parameter()),
      q_proj_weight(in_proj_weight.defined()
                        ? Parameter()
                        : parameter("q_proj_weight", xavier(embed_dim, embed_dim, where), where)),
      k_proj_weight(in_proj_weight.defined()
                        ? Parameter()
                        : parameter("k_proj_weight",
                                    xavier(embed_dim, options.kdim.value_or(embed_dim), where),
                                    where)),
      v_proj_weight(in_proj_weight.defined()
                        ? Parameter()
                        : parameter("v_proj_weight",
                                    xavier(embed_dim, options.vdim.value_or(embed_dim), where),
                                    where)),
      in_proj_bias(options.bias ? parameter("in_proj_bias", zeros({3 * embed_dim}), where)
                                : Parameter()),
      out_proj(child("out_proj", Linear(embed_dim, embed_dim, {options.bias}, where))),
      embed_dim_(embed_dim),
      num_heads_(num_heads),
      options_(options) {
  if (options.bias) out_proj.bias.assign(zeros({embed_dim}));
}

Tensors MultiheadAttention::project(const Tensor& query, const Tensor& key,
                                    const Tensor& value) const {
  if (in_proj_weight.defined() && is_same_tensor(query, key) && is_same_tensor(key, value))
    return chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1);
  const Tensors weights = in_proj_weight.defined()
                              ? chunk(in_proj_weight, 3)
                              : Tensors{q_proj_weight, k_proj_weight, v_proj_weight};
  const Tensors biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : Tensors(3);
  return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
          linear(value, weights[2], biases[2])};
}

Attended MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const AttendOptions& options) const {
  const Sizes sizes = checked_sizes(query, key, value, options, embed_dim_, num_heads_, options_);
  const bool is_batched = query.dim() == 3;
  const bool batch_first = options_.batch_first || !is_batched;

  Tensors heads = project(query, key, value);
  if (is_same_tensor(query, key))
    heads[0] = with_finite_padding(heads[0], options.key_padding_mask, batch_first);
  for (Tensor& t : heads) {  // To [N, heads, positions, features].
    if (!is_batched) t = t.unsqueeze(0);
    t = t.reshape({t.size(0), t.size(1), num_heads_, embed_dim_ / num_heads_});
    t = t.permute(batch_first ? Dims(0, 2, 1, 3) : Dims(1, 2, 0, 3));
  }
  Tensor weights;
  const Tensor mixed =
      attend(heads[0], heads[1], heads[2], joined_masks(options, sizes, num_heads_),
             {.dropout_p = options_.dropout > 0 && training() ? options_.dropout : 0,
              .is_causal = options.is_causal},
             options.need_weights ? &weights : nullptr);
  if (weights.defined() && options.average_attn_weights) weights = mean(weights, 1);
  if (weights.defined() && !is_batched) weights = weights.squeeze(0);
  const Tensor joined = mixed.permute(batch_first ? Dims(0, 2, 1, 3) : Dims(2, 0, 1, 3));
  return {out_proj(joined.reshape(query.shape())), weights};
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options,
                                                 Location where)
    : self_attn(child("self_attn", MultiheadAttention(d_model, nhead,
                                                      {.dropout = options.dropout,
                                                       .bias = options.bias,
                                                       .batch_first = options.batch_first},
                                                      where))),
      linear1(child("linear1", Linear(d_model, options.dim_feedforward, {options.bias}, where))),
      dropout(child("dropout", Dropout(options.dropout))),
      linear2(child("linear2", Linear(options.dim_feedforward, d_model, {options.bias}, where))),
      norm1(child("norm1", LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias},
                                     where))),
      norm2(child("norm2", LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias},
                                     where))),
      options_(options) {}

Tensor TransformerEncoderLayer::operator()(Tensor src, const EncoderMasks& masks,
                                           Location where) const {
  const LayerCall call(*this, where);
  Tensor out = forward(std::move(src), masks);
  call.show(out);
  return out;
}

Tensor TransformerEncoderLayer::forward(Tensor src, const EncoderMasks& masks) const {
  const auto attention = [&](const Tensor& x) {
    return dropout(self_attn(x, x, x,
                             {.key_padding_mask = masks.src_key_padding_mask,
                              .need_weights = false,
                              .attn_mask = masks.src_mask,
                              .is_causal = masks.is_causal})
                       .output);
  };
  const auto feed_forward = [&](const Tensor& x) {
    return dropout(linear2(
        dropout(options_.activation == Activation::gelu ? gelu(linear1(x)) : relu(linear1(x)))));
  };
  // Under a mask, some positions may hold a NaN and be left out of the loss, while others do not.
  const bool is_masked =
      masks.src_mask.defined() || masks.src_key_padding_mask.defined() || masks.is_causal;
  const auto normed = [&](const LayerNorm& norm, const Tensor& x) {
    return is_masked ? absorbing_norm(norm, x) : norm(x);
  };
  if (fits_as_padding(masks.src_key_padding_mask, src, options_.batch_first))
    src = with_finite_padding(src, masks.src_key_padding_mask, options_.batch_first);
  if (options_.norm_first) {
    src += attention(normed(norm1, src));
    return src + feed_forward(normed(norm2, src));
  }
  src = normed(norm1, src + attention(src));
  return normed(norm2, src + feed_forward(src));
}

}  // namespace spool::nn
