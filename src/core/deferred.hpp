#pragma once

// Fusion across ops. Within a module, a convolution or a batch norm may return before it has
// written its result, and leave a recipe on the storage. The op that comes next may then join in
// with the recipe. Any other use of the memory, by the gate or by `address`, first follows it as it
// is.
//
// A tape records each op as ever, so fusion is the kernels' business alone.

#include <memory>

#include "core/pinned.hpp"
#include "core/storage.hpp"

namespace spool::detail {

/// A recipe. The tensors that it holds are values, so it gives the same whenever it is followed.
class Deferred : public Attachment {
 public:
  /// Launches kernels, and calls no op.
  virtual void write(const Tensor& out) const = 0;
};

/// Whether a result that is made from `inputs` may be left unwritten now.
bool may_defer(std::initializer_list<const Tensor*> inputs);
/// `out` is all of its storage, which no other tensor can see yet.
void defer(const Tensor& out, std::unique_ptr<Deferred> recipe);

/// The recipe of `t`, which is the caller's own, if it has one of this kind and no other tensor can
/// see it.
template <class Recipe>
Recipe* recipe_of(const Tensor& t) {
  if (!t.defined() || !is_deferred(t) || !is_exclusive(t)) return nullptr;
  Deferred& recipe = *TensorAccess::view(t)->storage->recipe;
  return recipe.is_for(t) ? dynamic_cast<Recipe*>(&recipe) : nullptr;
}
/// Drops the recipe that `recipe_of` found, and leaves the memory as it is.
void cancel_recipe(const Tensor& t);

}  // namespace spool::detail
