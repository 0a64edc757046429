#pragma once

#include <cstdint>

#include "spool/ops/creation.hpp"

namespace spool {

/// Restarts the process's generator. One seed gives the same draws on every device and at any
/// thread count. A program that never calls this runs as if seeded with 0.
void manual_seed(std::uint64_t seed);

/// Uniform numbers in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {},
            Location where = Location::current());
/// Normal numbers with mean 0 and deviation 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {},
             Location where = Location::current());
/// Uniform integers from `low` up to but not including `high`; int64 by default.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {}, Location where = Location::current());

}  // namespace spool
