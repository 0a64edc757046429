#pragma once

#include <cstdint>
#include <type_traits>

#include "core/math.hpp"

namespace spool::detail {

/// One element as another type, in the same way on every backend. A class is a 16-bit float.
template <class To, class From>
SPOOL_SHARED To converted(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return converted<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    // C++ leaves these cases undefined.
    if (value != value) return 0;
    if (value >= From(0x1p63)) return static_cast<To>(INT64_MAX);
    return static_cast<To>(value <= From(-0x1p63) ? INT64_MIN : static_cast<std::int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace spool::detail
