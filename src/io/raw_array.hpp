#pragma once

#include "io/stream.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

/// How a file stores each element, in NumPy's terms.
struct RawType {
  char kind;  ///< 'b', 'i', 'u' or 'f'.
  std::size_t bytes;
  bool is_big_endian;
};

/// How this machine holds a dtype.
RawType raw_type_of(DType dtype);

/// What the bytes in a `StoredType::buffer` stand for, or nothing if no dtype holds one of them.
Tensor values_of(const Tensor& raw, RawType type, const Shape& shape);

/// Reads a row-major array. An integer type that Spool lacks becomes the next that holds it.
Tensor read_array(Stream& stream, RawType type, const std::vector<std::uint64_t>& sizes);

}  // namespace spool::detail
