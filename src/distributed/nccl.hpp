#pragma once

#include <memory>
#include <optional>

#include "core/pinned.hpp"
#include "distributed/link.hpp"

namespace spool::detail {

/// The ranks' line between their GPUs, one for each.
class Nccl : Pinned {
 public:
  Nccl() = default;
  virtual ~Nccl() = default;

  /// Every rank calls this together. All get null if one lacks NCCL, or if two share a GPU, which
  /// NCCL refuses.
  static std::unique_ptr<Nccl> open(Link& link, Device device);

  /// Reduces each buffer in place, or with no `op` broadcasts it, and waits for the end.
  virtual void exchange(const Tensors& buffers, std::optional<distributed::ReduceOp> op) = 0;
};

}  // namespace spool::detail
