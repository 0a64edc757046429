#pragma once

// What <spool/eigen.hpp> and <spool/dlpack.hpp> ask of the library, in terms of neither.

#include <cstdint>
#include <memory>

#include "spool/ops/creation.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// The first element of a host tensor of this dtype and rank, in which no element repeats.
const void* mapped_address(const char* op, const Tensor& input, DType dtype, std::int64_t rank,
                           Location where);

/// `borrow` from the element at index 0. Strides may be negative, and the result is then a copy.
Tensor borrow_strided(const char* op, const void* first, DType dtype, const Shape& shape,
                      BorrowOptions options, Location where);

/// The fields of a `DLTensor`, with DLPack's numbers for devices and types.
struct Exchanged {
  void* data = nullptr;
  int device_type = 0;
  int device_id = 0;
  int rank = 0;
  int code = 0;
  int bits = 0;
  int lanes = 1;
  const std::int64_t* shape = nullptr;
  const std::int64_t* strides = nullptr;
};

/// Describes `held`, which it first replaces with a constant, or a copy. The fields point into it.
Exchanged export_tensor(Tensor& held, bool copy, Location where);

/// `source` is null for a null pointer.
Tensor import_tensor(const Exchanged* source, unsigned major_version,
                     std::shared_ptr<const void> owner, Location where);

}  // namespace spool::detail
#pragma GCC visibility pop
