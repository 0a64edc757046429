#pragma once

#include <memory>

#include "spool/nn/module.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {
class Journal;
}

namespace spool::nn {

/// For a scope on this thread, the tensors of `state` stand in for the parameters and buffers of
/// those names, and gradients flow to them. It may name only some. The module is not changed:
/// `assign` and a norm's updates go to the stand-in, and end with the scope, while `state_dict` and
/// optimisers see the module's own values. The gradient for a `Parameter` is still that for the
/// module's own, so for another inner step, differentiate for the stand-ins.
class Substitute {
 public:
  /// Begins the scope. The keys of `state` are those of `module.state_dict()`.
  [[nodiscard]] Substitute(const Module& module, const StateDict& state,
                           Location where = Location::current());
  Substitute(const Substitute&) = delete;
  Substitute& operator=(const Substitute&) = delete;
  ~Substitute();

 private:
  std::unique_ptr<detail::Journal> journal_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
