#pragma once

// What `CheckNumerics` switches on.

#include <atomic>
#include <optional>
#include <vector>

#include "core/fail.hpp"
#include "core/pinned.hpp"

namespace spool::detail {

/// What the innermost scope on this thread says, if there is one.
constinit inline thread_local std::optional<bool> scoped_numerics;
/// What `SPOOL_CHECK_NUMERICS` says, once that has been read.
constinit inline std::atomic<bool> may_check_everywhere = true;
bool checks_everywhere();

inline bool checks_numerics() {
  return scoped_numerics
             ? *scoped_numerics
             : may_check_everywhere.load(std::memory_order_relaxed) && checks_everywhere();
}
/// False for a tensor that is undefined or not floating-point.
bool has_nan(const Tensor& t);
/// Throws the error for the first NaN of `t`, which was made from `sources`.
[[noreturn]] void refuse_nan(const char* name, const Tensor& t, std::vector<Shown> sources);

/// Switches the check off for a scope.
class NumericsPause : Pinned {
 public:
  NumericsPause();
  ~NumericsPause();

  static bool is_on();

 private:
  std::optional<bool> outer_;
};

}  // namespace spool::detail
