#pragma once

#include <memory>
#include <optional>

#include "core/pinned.hpp"
#include "distributed/link.hpp"

namespace spool::detail {

/// The ranks' line between their GPUs, one for each. Its work runs beside the GPU's other kernels.
class Nccl : Pinned {
 public:
  Nccl() = default;
  virtual ~Nccl() = default;

  /// Every rank calls this together. All get null if one lacks NCCL, or if two share a GPU, which
  /// NCCL refuses.
  static std::unique_ptr<Nccl> open(Link& link, Device device);

  /// Starts to reduce a buffer in place, or with no `op` to broadcast it, once the kernels that are
  /// now queued have run. Neither this nor `advance` waits or throws.
  virtual void start(const Tensor& buffer, std::optional<distributed::ReduceOp> op) = 0;
  virtual void advance() = 0;
  /// Waits for all that was started. A failure on any rank throws on all, and ends the group.
  virtual void finish() = 0;
};

}  // namespace spool::detail
