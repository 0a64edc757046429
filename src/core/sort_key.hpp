#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/math.hpp"

namespace spool::detail {

/// An integer that ascends as a sort should place `value`, which is a double or an int64. NaN is
/// the largest, and both zeros are equal.
template <class T>
SPOOL_SHARED std::int64_t sort_key(T value, bool descending) {
  std::int64_t key = 0;
  if constexpr (std::is_integral_v<T>) {
    key = value;
  } else if (value != value) {
    key = INT64_MAX;
  } else {
    memcpy(&key, &value, sizeof(key));
    if (key < 0) key = INT64_MIN - key;  // From sign and magnitude to two's complement.
  }
  return descending ? ~key : key;
}

}  // namespace spool::detail
