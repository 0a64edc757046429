#pragma once

// Checks on the values inside a tensor. The text is built here, so it is the same on every device.

#include <cstdint>
#include <optional>

#include "ops/op.hpp"

namespace spool::detail {

struct Labels {
  const char* name;
  const Tensor& tensor;
  std::int64_t classes;
  const char* counted_by = "input has";
  bool can_ignore = false;  ///< Whether the op has an `ignore_index` to suggest.
  std::optional<std::int64_t> ignored = std::nullopt;
};

/// Refuses labels that are not integers from 0 to `classes - 1`.
void require_labels(const Op& op, const Labels& labels);

/// Refuses an `index` that is not integers from 0 to the last position along `dim` of `input`.
void require_index(const Op& op, const Tensor& index, const Tensor& input, std::int64_t dim);

/// Refuses NaN, and values that are outside [0, 1] at all, as the argument of a logarithm must.
void require_exact_probabilities(const Op& op, const char* name, const Tensor& tensor,
                                 const char* fix, const char* fix_for_nan);

/// Refuses NaN, and values that are outside [0, 1] by more than rounding.
void require_probabilities(const Op& op, const char* name, const Tensor& tensor, const char* fix);

}  // namespace spool::detail
