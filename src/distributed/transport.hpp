#pragma once

// How buckets get from rank to rank: host memory by MPI, and a GPU's by NCCL or through the host.

#include <memory>
#include <optional>

#include "distributed/link.hpp"
#include "distributed/nccl.hpp"

namespace spool::detail {

class Transport {
 public:
  explicit Transport(Link& link) : link_(link) {}

  /// A plan's line for `t`. Refuses a tensor that cannot travel.
  std::string line_for(const std::string& name, const Tensor& t);

  /// Reduces the buffers, which must be float32, float64 or int64; or with no `op`, broadcasts
  /// them. It follows a round that agreed on them.
  void exchange(Tensors& buffers, std::optional<distributed::ReduceOp> op);

  // The same in steps, for sums that travel while other work goes on.

  /// Every rank calls this together, before it starts any of `buffers`.
  void open_for(const Tensors& buffers);
  /// Whether a buffer can travel as it is, with no copy to the host.
  [[nodiscard]] bool is_direct(const Tensor& buffer) const;
  /// The memory that `start` needs for the result of a direct buffer, if it needs any.
  [[nodiscard]] static Tensor room_for(const Tensor& buffer);
  /// Returns where the result will be after `finish`. It neither waits nor throws.
  Tensor start(const Tensor& buffer, const Tensor& room, std::optional<distributed::ReduceOp> op);
  void advance();
  void finish();

 private:
  Link& link_;
  std::optional<Device> gpu_;
  bool has_tried_nccl_ = false;
  std::unique_ptr<Nccl> nccl_;
};

}  // namespace spool::detail
