#pragma once

#include "spool/dtype.hpp"
#include "spool/scalar.hpp"

namespace spool::detail {

/// The type that arithmetic on `dtype` is done in: int64, float32 or float64.
constexpr DType arithmetic_type(DType dtype) {
  if (!is_floating_point(dtype)) return DType::int64;
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

/// The dtype that a C++ number gives a new tensor.
constexpr DType default_dtype(Scalar value) {
  return value.dtype() == DType::float64 ? DType::float32 : value.dtype();
}

/// Refuses a number outside the range of an integer `dtype`.
void require_fits(const char* name, Scalar value, DType dtype);

/// The number as a user would write it.
std::string describe(Scalar value);

}  // namespace spool::detail
