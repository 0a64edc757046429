#pragma once

// What the constructors of layers share.

#include <cmath>

#include "core/fail.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/random.hpp"

namespace spool::detail {

inline void require_positive(const char* name, std::int64_t value) {
  if (value < 1) fail<ValueError>(fmt::format("{} is {}, but must be at least 1", name, value));
}

inline void require_chance(const char* name, double value) {
  if (!(value >= 0 && value <= 1))
    fail<ValueError>(fmt::format("{} is {}, but must be from 0 to 1", name, value));
}

/// PyTorch's default for most weights and biases: uniform within 1 / sqrt(fan_in).
inline Tensor initial(const Shape& shape, std::int64_t fan_in) {
  return ((rand(shape) * 2) - 1) * (1 / std::sqrt(static_cast<double>(fan_in)));
}

}  // namespace spool::detail
