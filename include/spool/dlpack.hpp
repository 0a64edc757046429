#pragma once

// Tensors to and from NumPy, PyTorch, JAX and others, with no copy. This header needs DLPack's own,
// of version 0.6 or later; the versioned forms need 1.0.

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "spool/detail/foreign.hpp"

namespace spool {

/// The options of `to_dlpack`.
struct DLPackOptions {
  /// Gives the receiver a copy of its own, which it may write to.
  bool copy = false;
};

namespace detail {

template <class Managed>
Managed* lend(const Tensor& input, const DLPackOptions& options, Location where) {
  struct Loan {
    Tensor held;
    Managed managed;
  };
  auto loan = std::make_unique<Loan>(Loan{input, {}});
  const Exchanged fields = export_tensor(loan->held, options.copy, where);
  DLTensor& out = loan->managed.dl_tensor;
  out.data = fields.data;
  out.device = {static_cast<DLDeviceType>(fields.device_type), fields.device_id};
  out.ndim = fields.rank;
  out.dtype = {static_cast<std::uint8_t>(fields.code), static_cast<std::uint8_t>(fields.bits), 1};
  out.shape = const_cast<std::int64_t*>(fields.shape);
  out.strides = const_cast<std::int64_t*>(fields.strides);
  loan->managed.manager_ctx = loan.get();
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  return &loan.release()->managed;
}

template <class Managed>
Tensor take_over(Managed* managed, unsigned major_version, Location where) {
  // Past another major version's number, nothing is known of the layout.
  if (managed == nullptr || major_version > 1)
    return import_tensor(nullptr, major_version, nullptr, where);
  struct Owner {
    Managed* managed = nullptr;
    ~Owner() {
      if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
    }
  };
  const DLTensor& in = managed->dl_tensor;
  const Exchanged fields = {static_cast<std::byte*>(in.data) + in.byte_offset,
                            static_cast<int>(in.device.device_type),
                            in.device.device_id,
                            in.ndim,
                            in.dtype.code,
                            in.dtype.bits,
                            in.dtype.lanes,
                            in.shape,
                            in.strides};
  const auto owner = std::make_shared<Owner>();
  Tensor result = import_tensor(&fields, major_version, owner, where);
  owner->managed = managed;
  return result;
}

}  // namespace detail

/// Lends a CPU or CUDA tensor, whose queued work it waits for. The receiver calls the `deleter`,
/// and must not write to the memory unless it asked for a copy: other tensors may share it.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const Tensor& input,
                                                const DLPackOptions& options = {},
                                                Location where = Location::current()) {
  return detail::lend<DLManagedTensor>(input, options, where);
}

/// A tensor over another library's memory, on the terms of `borrow`; negative strides give a copy.
/// Spool calls the `deleter` when it has done. If this throws, `managed` is still the caller's.
/// Work on CUDA memory must have finished, or be ordered before `cuda::stream()`.
inline Tensor from_dlpack(DLManagedTensor* managed, Location where = Location::current()) {
  return detail::take_over(managed, 0, where);
}

#ifdef DLPACK_MAJOR_VERSION

/// `to_dlpack` in DLPack 1's form, which can tell the receiver that the memory is read-only.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(
    const Tensor& input, const DLPackOptions& options = {}, Location where = Location::current()) {
  auto* managed = detail::lend<DLManagedTensorVersioned>(input, options, where);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = options.copy ? DLPACK_FLAG_BITMASK_IS_COPIED : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

/// `from_dlpack` for DLPack 1's form.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed, Location where = Location::current()) {
  return detail::take_over(managed, managed != nullptr ? managed->version.major : 0, where);
}

#endif

}  // namespace spool
