#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "spool/dtype.hpp"

namespace spool::detail {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

/// The `doc_string` of an initialiser that Spool wrote.
constexpr const char* parameter_mark = "parameter";
constexpr const char* buffer_mark = "buffer";

/// The values of `TensorProto::DataType`, in the order of `DType`.
constexpr std::array<int, 8> onnx_types = {9, 2, 6, 7, 10, 16, 1, 11};

inline int onnx_type_of(DType dtype) { return onnx_types.at(static_cast<std::size_t>(dtype)); }

inline std::optional<DType> dtype_numbered(std::int64_t number) {
  for (std::size_t i = 0; i < onnx_types.size(); ++i) {
    if (onnx_types[i] == number) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// 0, 1, ... `count` - 1.
inline Integers up_to(std::size_t count) {
  Integers numbers;
  while (numbers.size() < count) numbers.push_back(static_cast<std::int64_t>(numbers.size()));
  return numbers;
}

}  // namespace spool::detail
