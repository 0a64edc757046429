#pragma once

#include "spool/ops/attention.hpp"

namespace spool::detail {

/// `scaled_dot_product_attention`, which also gives its weights if `weights` is not null.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attn_mask,
              const AttentionOptions& options, Tensor* weights, Location where);

}  // namespace spool::detail
