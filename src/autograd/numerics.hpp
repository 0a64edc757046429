#pragma once

// What `CheckNumerics` switches on.

#include <optional>
#include <vector>

#include "core/fail.hpp"

namespace spool::detail {

bool checks_numerics();
/// False for a tensor that is undefined or not floating-point.
bool has_nan(const Tensor& t);
/// Throws the error for the first NaN of `t`, which was made from `sources`.
[[noreturn]] void refuse_nan(const char* name, const Tensor& t, std::vector<Shown> sources);

/// Switches the check off for a scope.
class NumericsPause {
 public:
  NumericsPause();
  NumericsPause(const NumericsPause&) = delete;
  NumericsPause& operator=(const NumericsPause&) = delete;
  ~NumericsPause();

  static bool is_on();

 private:
  std::optional<bool> outer_;
};

}  // namespace spool::detail
