#include "core/deferred.hpp"

#include <algorithm>
#include <cfenv>
#include <mutex>
#include <vector>

#include "core/timeline.hpp"
#include "core/tracing.hpp"
#include "spool/detail/call.hpp"

namespace spool::detail {

/// Where a recipe is. It does not hold the storage, which an op could then not take over. Instead
/// the recipe clears it before the storage is freed, and never while that is locked.
struct Unwritten {
  Unwritten(Storage* storage, DType dtype) : storage(storage), dtype(dtype) {}

  RecursiveLock lock;
  Storage* storage;
  DType dtype;
};

namespace {

thread_local std::vector<std::weak_ptr<Unwritten>> unwritten;

/// The storage is locked.
std::unique_ptr<Deferred> take_recipe(Storage& storage) {
  std::unique_ptr<Deferred> recipe(std::exchange(storage.recipe, nullptr));
  storage.is_deferred.store(false, std::memory_order_release);
  return recipe;
}

void follow(Storage& storage, DType dtype,
            const std::function<void(const Deferred&, const Tensor&)>& write) {
  std::unique_ptr<Deferred> followed;
  const std::scoped_lock lock(storage.lock);
  if (storage.recipe == nullptr) return;  // Another thread was first.
  const Deferred& recipe = *storage.recipe;
  // A kernel that is about to read this may be watching for overflow.
  const int overflowed = std::fetestexcept(FE_OVERFLOW);
  const TracingPause pause;
  // The kernels get the same memory as another storage, which is not waiting for them.
  write(recipe,
        wrap(storage.data, recipe.shape, recipe.strides, dtype, storage.device, nullptr, false));
  if (overflowed != 0) std::feraiseexcept(FE_OVERFLOW);
  followed = take_recipe(storage);
}

}  // namespace

Deferred::~Deferred() {
  if (!place) return;
  const std::scoped_lock lock(place->lock);
  place->storage = nullptr;
}

bool computes_on_host(const Tensor& t) {
  const Device::Type type = t.device().type();
  return (type == Device::Type::cpu || type == Device::Type::sim) && t.dtype() != DType::float16;
}

bool may_defer(std::initializer_list<const Tensor*> inputs) {
  // The outermost layer writes what is left before it returns, so work is never left undone that a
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

void defer(const Tensor& out, std::unique_ptr<Deferred> recipe, bool may_linger) {
  Storage& storage = *TensorAccess::view(out)->storage;
  recipe->set_for(out);
  if (!may_linger) {
    while (!unwritten.empty() && unwritten.back().expired()) unwritten.pop_back();
    recipe->place = std::make_shared<Unwritten>(&storage, out.dtype());
    unwritten.emplace_back(recipe->place);
  }
  storage.deferred_by = &unwritten;
  storage.recipe = recipe.release();
  storage.is_deferred.store(true, std::memory_order_release);
}

void settle_unwritten() noexcept {
  for (const std::weak_ptr<Unwritten>& listed : std::exchange(unwritten, {})) {
    const std::shared_ptr<Unwritten> place = listed.lock();
    if (!place) continue;
    const std::scoped_lock lock(place->lock);
    try {
      if (place->storage != nullptr) follow(*place->storage, place->dtype, &Deferred::write);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the recipe stays, for the first reader to try.
    }
  }
}

bool is_deferred_here(const Tensor& t) {
  return is_deferred(t) && TensorAccess::view(t)->storage->deferred_by == &unwritten;
}

void drop_recipe(Storage& storage) {
  std::unique_ptr<Deferred> dropped;
  const std::scoped_lock lock(storage.lock);
  dropped = take_recipe(storage);
}

void follow_recipe(const Tensor& t) { follow_recipe(t, &Deferred::write); }

void follow_recipe(const Tensor& t,
                   const std::function<void(const Deferred&, const Tensor&)>& write) {
  follow(*TensorAccess::view(t)->storage, t.dtype(), write);
}

}  // namespace spool::detail
