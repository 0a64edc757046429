#pragma once

// What has been worked out from a tensor, such as a weight in a kernel's own form. A tensor is a
// value, so that stays right until its memory is reused: `is_exclusive` then drops it.

#include <memory>
#include <mutex>

#include "core/storage.hpp"

namespace spool::detail {

/// Whether `t` is all of its storage, and only Spool can write there.
inline bool can_keep_derived(const Tensor& t) {
  const Storage& storage = *TensorAccess::view(t)->storage;
  return storage.allocator != nullptr && !storage.is_exported && is_dense(t) &&
         t.numel() * element_size(t.dtype()) == storage.bytes;
}

/// A storage keeps one thing. Any thread may ask for it, or replace it.
template <class Kind>
std::shared_ptr<const Kind> derived_from(const Tensor& t) {
  Storage& storage = *TensorAccess::view(t)->storage;
  const std::scoped_lock lock(storage.lock);
  if (!storage.derived || storage.is_exported || !storage.derived->is_for(t)) return nullptr;
  return std::dynamic_pointer_cast<const Kind>(storage.derived);
}

inline void keep_derived(const Tensor& t, std::shared_ptr<Attachment> derived) {
  Storage& storage = *TensorAccess::view(t)->storage;
  derived->set_for(t);
  const std::scoped_lock lock(storage.lock);
  storage.derived = std::move(derived);
}

}  // namespace spool::detail
