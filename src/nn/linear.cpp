#include "spool/nn/linear.hpp"

#include "nn/building.hpp"
#include "spool/ops/linalg.hpp"

namespace spool::nn {

using namespace detail;

namespace {

// Each of these makes a layer's first member, and so also checks its arguments.

Tensor initial_matrix(std::int64_t in, std::int64_t out, Location where) {
  const Call call("Linear", where);
  require_positive("in_features", in);
  require_positive("out_features", out);
  return initial({out, in}, in);
}

Tensor initial_table(std::int64_t rows, std::int64_t features, const EmbeddingOptions& options,
                     Location where) {
  const Call call("Embedding", where);
  require_positive("num_embeddings", rows);
  require_positive("embedding_dim", features);
  if (!options.padding_idx) return randn({rows, features});
  const std::int64_t padding = *options.padding_idx;
  if (padding < -rows || padding >= rows)
    fail<ValueError>(fmt::format("padding_idx is {}, but there are {} rows", padding, rows));
  const Tensor is_padding = arange(rows).unsqueeze(1) == (padding + rows) % rows;
  return masked_fill(randn({rows, features}), is_padding, 0);
}

Parameter checked_matrix(const char* layer, const Parameter& weight, const Parameter& bias,
                         Location where) {
  const Call call(layer, where);
  if (!weight.defined()) fail<ValueError>("weight is undefined");
  if (weight.dim() != 2)
    fail<ShapeError>(fmt::format("weight is {}, but must be a matrix", weight.shape()));
  if (bias.defined() && bias.shape() != Shape(weight.size(0)))
    fail<ShapeError>(fmt::format("bias is {}, but must be [{}]", bias.shape(), weight.size(0)));
  return weight;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options,
               Location where)
    : weight(parameter("weight", initial_matrix(in_features, out_features, where), where)),
      bias(options.bias ? parameter("bias", initial({out_features}, in_features), where)
                        : Parameter()) {}

Linear::Linear(const Parameter& weight, const Parameter& bias, Location where)
    : weight(parameter("weight", checked_matrix("Linear", weight, bias, where), where)),
      bias(bias.defined() ? parameter("bias", bias, where) : Parameter()) {}

Tensor Linear::forward(Tensor input) const { return linear(input, weight, bias); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options, Location where)
    : weight(
          parameter("weight", initial_table(num_embeddings, embedding_dim, options, where), where)),
      options_(options) {}

Embedding::Embedding(const Parameter& weight, const EmbeddingOptions& options, Location where)
    : weight(parameter("weight", checked_matrix("Embedding", weight, {}, where), where)),
      options_(options) {}

Tensor Embedding::forward(Tensor input) const { return embedding(input, weight, options_); }

}  // namespace spool::nn
