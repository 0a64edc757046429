#pragma once

#include <spool/spool.hpp>

namespace course {

constexpr spool::TensorOptions f64 = {.dtype = spool::DType::float64};

/// Runs a chapter's lesson, and then its exercise's checks. Returns the program's exit status.
inline int mark(void (*lesson)(), void (*checks)()) {
  try {
    lesson();
    checks();
    fmt::print("\nThe exercise passes.\n");
    return 0;
  } catch (const std::exception& error) {
    fmt::print("\nThe exercise does not pass yet:\n{}\n", error.what());
    return 1;
  }
}

}  // namespace course
