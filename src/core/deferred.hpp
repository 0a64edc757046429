#pragma once

// Fusion across ops. Within a module, a convolution, a batch norm or a `cat` may return before it
// has written its result, and leave a recipe on the storage. The op that comes next may then join
// in with the recipe. Any other use of the memory, by the gate or by `address`, first follows it as
// it is.
//
// A tape records each op as ever, so fusion is the kernels' business alone.

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "core/pinned.hpp"
#include "core/storage.hpp"

namespace spool::detail {

struct Unwritten;

/// A recipe. The tensors that it holds are values, so it gives the same whenever it is followed.
class Deferred : public Attachment {
 public:
  ~Deferred() override;
  /// Launches kernels, and calls no op.
  virtual void write(const Tensor& out) const = 0;

  std::shared_ptr<Unwritten> place;  ///< For `settle_unwritten`.
};

/// Whether the host computes on `t` as it is, which most fusions need.
bool computes_on_host(const Tensor& t);
/// Whether a result that is made from `inputs` may be left unwritten now.
bool may_defer(std::initializer_list<const Tensor*> inputs);
/// The same for `out`, from a convolution or a `cat`. Only the host fuses those, and not in a
/// profile, which would charge them to the next op.
bool host_may_defer(const Tensor& out, std::initializer_list<const Tensor*> inputs);
/// `out` is all of its storage, which no other tensor can see yet. Unless it `may_linger`,
/// `settle_unwritten` writes it.
void defer(const Tensor& out, std::unique_ptr<Deferred> recipe, bool may_linger = false);
/// Follows this thread's recipes, which would keep their inputs alive. The outermost layer does so
/// as it returns.
void settle_unwritten() noexcept;
/// Whether `t` has a recipe, and this thread left it.
bool is_deferred_here(const Tensor& t);

/// The recipe of `t`, which is the caller's own, if it has one of this kind and no other tensor can
/// see it.
template <class Recipe>
Recipe* recipe_of(const Tensor& t) {
  if (!t.defined() || !is_deferred_here(t) || !is_exclusive(t)) return nullptr;
  Deferred& recipe = *TensorAccess::view(t)->storage->recipe;
  return recipe.is_for(t) ? dynamic_cast<Recipe*>(&recipe) : nullptr;
}
/// If the storage of `t` has a recipe, calls `write(recipe, out)` in its place. That must write to
/// `out` what the recipe would.
void follow_recipe(const Tensor& t,
                   const std::function<void(const Deferred&, const Tensor&)>& write);
/// Leaves the memory as it is.
void drop_recipe(Storage& storage);

/// The `part` of a recipe for `t`, if it has one of this kind. That is a copy, since another thread
/// may follow the recipe.
template <class Recipe, class Part>
std::optional<Part> part_of_recipe(const Tensor& t, Part Recipe::* part) {
  if (!is_deferred(t)) return std::nullopt;
  Storage& storage = *TensorAccess::view(t)->storage;
  const std::scoped_lock lock(storage.lock);
  const auto* const recipe = dynamic_cast<const Recipe*>(storage.recipe);
  if (recipe == nullptr || !recipe->is_for(t)) return std::nullopt;
  return recipe->*part;
}

}  // namespace spool::detail
