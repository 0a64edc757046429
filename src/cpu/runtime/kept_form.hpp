#pragma once

#include <optional>

#include "core/derived.hpp"
#include "core/kernels.hpp"

namespace spool::cpu {

/// `Form(arguments...)`, which `weight` keeps until it changes. It is null at the first use, since
/// in training there is no other, and also for an undefined weight. Forms differ by their `sizes`.
template <class Form, class... Arguments>
std::shared_ptr<const Form> kept_form(const Tensor& weight, detail::Pair sizes,
                                      const Arguments&... arguments) {
  struct Kept final : detail::Attachment {
    detail::Pair sizes{};
    std::optional<Form> form;
  };
  if (!weight.defined() || !detail::can_keep_derived(weight)) return nullptr;
  auto kept = detail::derived_from<Kept>(weight);
  const bool was_used = kept && kept->sizes == sizes;
  if (!was_used || !kept->form) {
    const auto next = std::make_shared<Kept>();
    next->sizes = sizes;
    if (was_used) next->form.emplace(arguments...);
    detail::keep_derived(weight, next);
    kept = next;
  }
  const std::optional<Form>& form = kept->form;
  return {kept, form ? &*form : nullptr};
}

}  // namespace spool::cpu
