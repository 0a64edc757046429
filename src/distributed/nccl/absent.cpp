// A build without NCCL, in which CUDA tensors travel through the host.

#include "distributed/nccl.hpp"

namespace spool::detail {

std::unique_ptr<Nccl> Nccl::open(Link& link, Device /*device*/) {
  link.agree([] { return Plan{{"the start of NCCL"}, -1}; });
  return nullptr;
}

}  // namespace spool::detail
