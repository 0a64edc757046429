#pragma once

// The work of `vmap`: a function is traced for the first sample, and its graph is run once for all,
// by the primitives' batch rules. A function that no graph can stand for is called for each.

#include <cstdint>
#include <optional>
#include <vector>

#include "spool/detail/function.hpp"

namespace spool::detail {

struct Samples {
  Tensors inputs = {};
  std::vector<bool> is_mapped = {};  ///< Whether each has the samples along dim 0, or is shared.
  std::int64_t size = 0;
  /// A graph is run for no more samples at once than either of these allows.
  std::optional<std::int64_t> chunk_size = std::nullopt;
  std::optional<std::int64_t> chunk_bytes = std::nullopt;
  /// Whether a function that changes parameters is called for each sample, or refused.
  bool may_assign = false;
};

/// The outputs of `f`, with the samples along a new dim 0.
Tensors map_samples(const ListToList& f, const Samples& samples);

/// `t` with its dim `from` at `to`.
Tensor moved_dim(const Tensor& t, std::int64_t from, std::int64_t to);

}  // namespace spool::detail
