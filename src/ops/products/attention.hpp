#pragma once

#include "ops/op.hpp"
#include "spool/ops/attention.hpp"

namespace spool::detail {

/// `scaled_dot_product_attention`, which takes any values in its mask, and also gives its weights
/// if `weights` is not null.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attn_mask,
              const AttentionOptions& options, Tensor* weights);

/// Refuses a floating mask of only 0 and 1, which is meant as a boolean one, and would hide nothing
/// when it is added. `fix` says how to make it boolean.
void require_not_flags(const Op& op, const char* name, const Tensor& mask, const std::string& fix);

}  // namespace spool::detail
