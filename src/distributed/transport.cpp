#include "distributed/transport.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

namespace {

bool is_on_gpu(const Tensor& t) { return t.device().type() == Device::Type::cuda; }

/// Open MPI reduces by a ring from this size on, but by a tree, which moves far more, if in place.
bool repays_ring(const Tensor& t) { return t.numel() * element_size(t.dtype()) >= 65536; }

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

void Transport::open_for(const Tensors& buffers) {
  const auto first_on_gpu = std::ranges::find_if(buffers, is_on_gpu);
  if (first_on_gpu == buffers.end() || has_tried_nccl_) return;
  nccl_ = Nccl::open(link_, first_on_gpu->device());
  has_tried_nccl_ = true;
}

bool Transport::is_direct(const Tensor& buffer) const {
  return buffer.device() == Device::cpu() || (nccl_ && is_on_gpu(buffer));
}

Tensor Transport::room_for(const Tensor& buffer) {
  return buffer.device() == Device::cpu() && repays_ring(buffer) ? zeros_like(buffer) : Tensor();
}

Tensor Transport::start(const Tensor& buffer, const Tensor& room,
                        std::optional<distributed::ReduceOp> op) {
  const Tensor& result = room.defined() ? room : buffer;
  if (is_on_gpu(buffer)) {
    TensorAccess::view(buffer)->storage->knowledge.reset();  // A bucket is new, and ours alone.
    nccl_->start(buffer, op);
  } else {
    op ? link_.start_all_reduce(buffer, result, *op) : link_.start_broadcast(buffer);
  }
  return result;
}

void Transport::advance() {
  link_.advance();
  if (nccl_) nccl_->advance();
}

void Transport::finish() {
  link_.finish();
  if (nccl_) nccl_->finish();
}

void Transport::exchange(Tensors& buffers, std::optional<distributed::ReduceOp> op) {
  std::ranges::for_each(buffers, require_values);
  open_for(buffers);
  Tensors sent = buffers;
  Tensors rooms(buffers.size());
  const auto needs_memory = [&](const Tensor& t) {
    return !is_direct(t) || (op && !is_on_gpu(t) && repays_ring(t));
  };
  if (std::ranges::any_of(buffers, needs_memory)) {
    link_.agree([&] {
      for (std::size_t i = 0; i < sent.size(); ++i) {
        if (!is_direct(sent[i])) sent[i] = sent[i].to(Device::cpu());
        if (op) rooms[i] = room_for(sent[i]);
      }
      return Plan{{"an exchange on the host"}};
    });
  }
  for (std::size_t i = 0; i < sent.size(); ++i) sent[i] = start(sent[i], rooms[i], op);
  finish();
  for (std::size_t i = 0; i < sent.size(); ++i) buffers[i] = sent[i].to(buffers[i].device());
}

}  // namespace spool::detail
