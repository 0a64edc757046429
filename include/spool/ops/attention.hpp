#pragma once

#include <optional>

#include "spool/generator.hpp"
#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Dropout on the weights. It is always applied, so pass 0 outside training.
  double dropout_p = 0;
  /// Hides later keys. With fewer queries than keys, the last query is at the last key, as a KV
  /// cache needs. It may be combined with a mask.
  bool is_causal = false;
  /// By default `1 / sqrt(E)`.
  std::optional<double> scale = std::nullopt;
  /// Lets each head of `key` and `value`, along dim -3, serve several heads of `query` in a row.
  bool enable_gqa = false;
  /// What dropout draws from. By default `default_generator()`.
  Generator* generator = nullptr;
};

/// `softmax(query * transpose(key) * scale) * value`, for `query` [..., L, E], `key` [..., S, E]
/// and `value` [..., S, V]. `attn_mask` broadcasts to [..., L, S]: a boolean one is true where a
/// query may look, and a floating one is added to the scores, so one of only 0 and 1 throws
/// `ValueError`. A key and value that are hidden, by false, minus infinity or `is_causal`, reach no
/// output and no gradient, even if they are NaN. A query that may look nowhere gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {},
                                    const AttentionOptions& options = {},
                                    Location where = Location::current());
template <class = void>
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options,
                                    Location where = Location::current()) {
  return scaled_dot_product_attention(query, key, value, Tensor(), options, where);
}

}  // namespace spool
#pragma GCC visibility pop
