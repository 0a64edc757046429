#pragma once

// NaN counts as the largest value, and equal values keep their order. The forms without a dim work
// along the last.

#include <cstdint>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// Values, and the int64 positions that they came from.
struct [[nodiscard]] Sorted {
  Tensor values;   ///< The elements, in order.
  Tensor indices;  ///< Where each was, as int64.
};

/// The options of `sort` and `argsort`.
struct SortOptions {
  bool descending = false;  ///< Puts the largest first.
};

/// The options of `topk`.
struct TopkOptions {
  /// If false, it finds the smallest values.
  bool largest = true;
};

/// Each line along `dim`, in order.
Sorted sort(const Tensor& input, IntArg dim, const SortOptions& options = {},
            Location where = Location::current());
template <class = void>
Sorted sort(const Tensor& input, const SortOptions& options = {},
            Location where = Location::current()) {
  return sort(input, -1, options, where);
}

/// The `indices` of `sort`.
Tensor argsort(const Tensor& input, IntArg dim, const SortOptions& options = {},
               Location where = Location::current());
template <class = void>
Tensor argsort(const Tensor& input, const SortOptions& options = {},
               Location where = Location::current()) {
  return argsort(input, -1, options, where);
}

/// The `k` largest values of each line along `dim`, the largest first.
Sorted topk(const Tensor& input, std::int64_t k, IntArg dim, const TopkOptions& options = {},
            Location where = Location::current());
template <class = void>
Sorted topk(const Tensor& input, std::int64_t k, const TopkOptions& options = {},
            Location where = Location::current()) {
  return topk(input, k, -1, options, where);
}

}  // namespace spool
#pragma GCC visibility pop
