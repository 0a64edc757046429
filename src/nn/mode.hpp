#pragma once

#include "spool/nn/module.hpp"

namespace spool::detail {

struct Cell;

/// The rule that `Module::training` states.
struct ModeRule {
  static void enter(LayerCall& call);
  static void leave(const LayerCall& call);

  /// Whether `module` trains. With `may_thaw`, parameters that were unfrozen near it count.
  static bool decide(const nn::Module& module, bool may_thaw);

 private:
  using Test = bool (*)(const Cell&);

  static bool has(const nn::Module& module, Test test);
  static const nn::Module* holder_of(const nn::Module& module);
  static const nn::Module* model_of(const nn::Module& module);
  static bool is_thawed(const nn::Module& module);
  static bool is_optimized(const nn::Module& module);
};

}  // namespace spool::detail
