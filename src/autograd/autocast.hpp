#pragma once

#include <optional>
#include <utility>

#include "spool/dtype.hpp"

namespace spool::detail {

extern constinit thread_local std::optional<DType> autocast_dtype;

/// Sets the dtype of `Autocast` for a scope. By default it turns it off.
struct AutocastScope {
  explicit AutocastScope(std::optional<DType> dtype = std::nullopt)
      : outer(std::exchange(autocast_dtype, dtype)) {}
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope() { autocast_dtype = outer; }

  std::optional<DType> outer;
};

}  // namespace spool::detail
