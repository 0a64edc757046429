#pragma once

// The types of number that files hold, and the dtypes that they are read as.

#include <cstddef>
#include <string_view>

#include "spool/tensor.hpp"

namespace spool::detail {

/// A type that Spool lacks is widened to one that holds its values exactly.
struct StoredType {
  std::string_view name;  ///< As safetensors has it.
  char kind;              ///< As NumPy has it: 'b', 'i', 'u' or 'f'; 0 if it has no such type.
  std::size_t bytes;
  DType dtype;
  /// Null if the file's bytes are those of `dtype`.
  Tensor (*widen)(const Tensor& bytes, const Shape& shape) = nullptr;

  /// Host memory for the file's bytes.
  [[nodiscard]] Tensor buffer(const Shape& shape) const;
  /// The tensor that a filled `buffer` stands for. It is undefined if `dtype` cannot hold a value,
  /// which happens only to a uint64 of 2^63 or more.
  [[nodiscard]] Tensor values(const Tensor& buffer, const Shape& shape) const;
};

/// Null if Spool does not read it.
const StoredType* find_stored_type(std::string_view name);
const StoredType* find_stored_type(char kind, std::size_t bytes);
/// What `dtype` is written as.
const StoredType& stored_type_of(DType dtype);

}  // namespace spool::detail
