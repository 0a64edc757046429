#pragma once

#include <optional>
#include <utility>

#include "core/pinned.hpp"
#include "spool/dtype.hpp"

namespace spool::detail {

extern constinit thread_local std::optional<DType> autocast_dtype;

/// Sets the dtype of `Autocast` for a scope. By default it turns it off.
struct AutocastScope : private Pinned {
  explicit AutocastScope(std::optional<DType> dtype = std::nullopt)
      : outer(std::exchange(autocast_dtype, dtype)) {}
  ~AutocastScope() { autocast_dtype = outer; }

  std::optional<DType> outer;
};

}  // namespace spool::detail
