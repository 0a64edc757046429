#include "distributed/transport.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace spool::detail {

namespace {

bool is_on_gpu(const Tensor& t) { return t.device().type() == Device::Type::cuda; }

}  // namespace

std::string Transport::line_for(const std::string& name, const Tensor& t) {
  if (!t.defined()) fail<ValueError>(name + " is undefined");
  if (t.device() == Device::meta())
    fail<DeviceError>(name + " is on meta, which has no values", {{{name, t}}});
  if (is_on_gpu(t) && !gpu_) gpu_ = t.device();
  if (is_on_gpu(t) && gpu_ && *gpu_ != t.device()) {
    fail<DeviceError>(
        fmt::format("{} is on {}, but this rank has joined with {}", name, t.device(), *gpu_),
        {{{name, t}}, "give each GPU a rank of its own"});
  }
  const std::string device = to_string(t.device());
  return fmt::format("{} as {} on {}", name, describe(t.dtype(), t.shape()),
                     device.substr(0, device.find(':')));
}

void Transport::exchange(Tensors& buffers, std::optional<distributed::ReduceOp> op) {
  const auto first_on_gpu = std::ranges::find_if(buffers, is_on_gpu);
  if (first_on_gpu != buffers.end() && !has_tried_nccl_) {
    nccl_ = Nccl::open(link_, first_on_gpu->device());
    has_tried_nccl_ = true;
  }
  const auto goes_by_nccl = [&](const Tensor& t) { return nccl_ && is_on_gpu(t); };
  const auto needs_copy = [&](const Tensor& t) {
    return t.device() != Device::cpu() && !goes_by_nccl(t);
  };

  Tensors sent = buffers;
  if (std::ranges::any_of(buffers, needs_copy)) {
    link_.agree([&] {
      for (Tensor& t : sent) t = needs_copy(t) ? t.to(Device::cpu()) : t;
      return Plan{{"a copy to the host"}};
    });
  }
  Tensors by_nccl;
  for (const Tensor& t : sent) {
    if (goes_by_nccl(t)) {
      by_nccl.push_back(t);
    } else {
      op ? link_.all_reduce(t, *op) : link_.broadcast(t);
    }
  }
  if (!by_nccl.empty()) nccl_->exchange(by_nccl, op);
  for (std::size_t i = 0; i < sent.size(); ++i) buffers[i] = sent[i].to(buffers[i].device());
}

}  // namespace spool::detail
