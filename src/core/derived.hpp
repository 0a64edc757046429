#pragma once

// What has been worked out from a tensor, such as a weight in a kernel's own form. A tensor is a
// value, so that stays right until its memory is reused: `is_exclusive` then drops it.

#include <array>
#include <memory>
#include <mutex>
#include <optional>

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

/// `Form(arguments...)`, which `weight` keeps until it changes. It is null at the first use, since
/// in training there is no other, and also for an undefined weight. Forms differ by their `key`.
template <class Form, class... Arguments>
std::shared_ptr<const Form> kept_form(const Tensor& weight, std::array<std::int64_t, 2> key,
                                      const Arguments&... arguments) {
  struct Kept final : Attachment {
    std::array<std::int64_t, 2> key{};
    std::optional<Form> form;
  };
  if (!weight.defined() || !can_keep_derived(weight)) return nullptr;
  auto kept = derived_from<Kept>(weight);
  const bool was_used = kept && kept->key == key;
  if (!was_used || !kept->form) {
    const auto next = std::make_shared<Kept>();
    next->key = key;
    if (was_used) next->form.emplace(arguments...);
    keep_derived(weight, next);
    kept = next;
  }
  const std::optional<Form>& form = kept->form;
  return {kept, form ? &*form : nullptr};
}

}  // namespace spool::detail
