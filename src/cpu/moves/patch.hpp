// The two-dimensional copy under every move of elements, for any two dtypes and any strides.

#pragma once

#include <cstdint>

#include "spool/dtype.hpp"

namespace spool::cpu {

/// One side of a copy. Strides are in elements.
struct Patch {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

using PatchCopy = void (*)(Patch source, Patch target, std::int64_t rows, std::int64_t columns);

PatchCopy patch_copy(DType from, DType to);

}  // namespace spool::cpu
