#include "core/deferred.hpp"

#include <algorithm>
#include <cfenv>
#include <mutex>

#include "core/timeline.hpp"
#include "core/tracing.hpp"
#include "spool/detail/call.hpp"

namespace spool::detail {

bool computes_on_host(const Tensor& t) {
  const Device::Type type = t.device().type();
  return (type == Device::Type::cpu || type == Device::Type::sim) && element_size(t.dtype()) >= 4;
}

bool may_defer(std::initializer_list<const Tensor*> inputs) {
  // The outermost layer writes its result before it returns, so work is never left undone that a
  // program means to time.
  const Origin& origin = Call::innermost();
  return origin.module_type != nullptr && !origin.in_backward &&
         std::ranges::none_of(inputs,
                              [](const Tensor* t) { return t->defined() && is_borrowed(*t); });
}

bool host_may_defer(const Tensor& out, std::initializer_list<const Tensor*> inputs) {
  return computes_on_host(out) && out.numel() > 0 && Timeline::current == nullptr &&
         may_defer(inputs);
}

void defer(const Tensor& out, std::unique_ptr<Deferred> recipe) {
  Storage& storage = *TensorAccess::view(out)->storage;
  recipe->set_for(out);
  storage.recipe = recipe.release();
  storage.is_deferred.store(true, std::memory_order_release);
}

void cancel_recipe(const Tensor& t) {
  Storage& storage = *TensorAccess::view(t)->storage;
  delete std::exchange(storage.recipe, nullptr);
  storage.is_deferred.store(false, std::memory_order_release);
}

void follow_recipe(const Tensor& t) { follow_recipe(t, &Deferred::write); }

void follow_recipe(const Tensor& t,
                   const std::function<void(const Deferred&, const Tensor&)>& write) {
  Storage& storage = *TensorAccess::view(t)->storage;
  const std::scoped_lock lock(storage.lock);
  if (storage.recipe == nullptr) return;  // Another thread was first.
  const Deferred& recipe = *storage.recipe;
  // A kernel that is about to read this may be watching for overflow.
  const int overflowed = std::fetestexcept(FE_OVERFLOW);
  const TracingPause pause;
  // The kernels get the same memory as another storage, which is not waiting for them.
  write(recipe,
        wrap(storage.data, recipe.shape, recipe.strides, t.dtype(), t.device(), nullptr, false));
  if (overflowed != 0) std::feraiseexcept(FE_OVERFLOW);
  cancel_recipe(t);
}

}  // namespace spool::detail
