#pragma once

// As in PyTorch's layers, and unlike in `scaled_dot_product_attention`, a boolean mask is true
// where a query may NOT look. A floating one is added to the scores.

#include <cstdint>
#include <optional>

#include "spool/nn/linear.hpp"
#include "spool/nn/normalization.hpp"
#include "spool/nn/stateless.hpp"

#pragma GCC visibility push(default)
namespace spool::nn {

/// The options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  /// Dropout on the weights, while `training()`.
  double dropout = 0;
  bool bias = true;
  /// The features of the keys and values, if they are not `embed_dim`.
  std::optional<std::int64_t> kdim = std::nullopt;
  std::optional<std::int64_t> vdim = std::nullopt;
  /// Sequences are [N, L, E], and not [L, N, E].
  bool batch_first = false;
};

/// The options of one call of `MultiheadAttention`.
struct AttendOptions {
  /// [N, S].
  Tensor key_padding_mask = {};
  bool need_weights = true;
  /// [L, S], or [N * heads, L, S].
  Tensor attn_mask = {};
  /// Gives the weights as [N, L, S], and not [N, heads, L, S].
  bool average_attn_weights = true;
  /// Hides later keys. It needs no mask beside it.
  bool is_causal = false;
};

/// What `MultiheadAttention` returns. `weights` is undefined unless it was asked for.
struct [[nodiscard]] Attended {
  Tensor output;
  Tensor weights;
};

/// Attention in several heads, between learned projections. A sequence may also lack its batch dim.
class MultiheadAttention
    : public LayerOf<Attended(const Tensor&, const Tensor&, const Tensor&, const AttendOptions&)> {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {},
                     Location where = Location::current());

  Attended forward(const Tensor& query, const Tensor& key, const Tensor& value,
                   const AttendOptions& options) const override;
  using LayerOf::operator();
  Attended operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      Location where = Location::current()) const {
    return (*this)(query, key, value, {}, where);
  }

  /// The three projections, one above the other; or, with `kdim` or `vdim`, apart.
  const Parameter in_proj_weight;
  const Parameter q_proj_weight;
  const Parameter k_proj_weight;
  const Parameter v_proj_weight;
  const Parameter in_proj_bias;
  Linear& out_proj;

 private:
  [[nodiscard]] Tensors project(const Tensor& query, const Tensor& key, const Tensor& value) const;

  std::int64_t embed_dim_;
  std::int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

/// What stands between the two linear layers of a transformer's feed-forward block.
enum class Activation : std::uint8_t { relu, gelu };

/// The options of `TransformerEncoderLayer`.
struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  /// Sequences are [N, L, E], and not [L, N, E].
  bool batch_first = false;
  /// Normalises before each block, and not after.
  bool norm_first = false;
  bool bias = true;
};

/// The masks of one call of `TransformerEncoderLayer`: those of `AttendOptions`.
struct EncoderMasks {
  Tensor src_mask = {};
  Tensor src_key_padding_mask = {};
  bool is_causal = false;
};

/// Self-attention and then a feed-forward block, each with a residual and a layer norm.
class TransformerEncoderLayer : public Layer {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {},
                          Location where = Location::current());

  Tensor forward(Tensor src) const final { return forward(std::move(src), {}); }
  virtual Tensor forward(Tensor src, const EncoderMasks& masks) const;
  using Layer::operator();
  Tensor operator()(Tensor src, const EncoderMasks& masks,
                    Location where = Location::current()) const;

  MultiheadAttention& self_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  TransformerLayerOptions options_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
