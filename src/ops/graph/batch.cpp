#include "ops/graph/batch.hpp"

#include <algorithm>

#include "ops/graph/mapping.hpp"

namespace spool::detail {

Batch::Batch(const char* op, Device device, Chunk samples, std::size_t inputs)
    : op_(op), device_(device), first_(samples.first), size_(samples.size) {
  inputs_.reserve(inputs);
  args_.reserve(inputs);
}

void Batch::add(Arg arg, Tensor tensor, bool is_mapped) {
  inputs_.push_back({std::move(tensor), is_mapped});
  arg.is_expiring = inputs_.back().tensor.defined();
  arg.tensor = arg.is_expiring ? &inputs_.back().tensor : nullptr;
  args_.push_back(arg);
}

bool Batch::maps_only_first() const {
  return std::none_of(inputs_.begin() + 1, inputs_.end(), std::mem_fn(&Held::is_mapped));
}

Dims Batch::shifted(Dims dims) {
  for (std::int64_t& dim : dims) ++dim;
  return dims;
}

Dims Batch::reduced(const Dims& dims) {
  if (!dims.empty()) return shifted(dims);
  inputs_[0].tensor = inputs_[0].tensor.unsqueeze(1);
  return {1};
}

void Batch::repeat(std::size_t i) {
  auto& [t, is_mapped] = inputs_[i];
  if (t.defined() && !std::exchange(is_mapped, true)) t = t.expand(batched(t.shape()));
}

void Batch::repeat_all() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) repeat(i);
}

void Batch::align(std::size_t rank) {
  for (const auto& [t, is_mapped] : inputs_) {
    if (t.defined()) rank = std::max(rank, t.shape().size() - (is_mapped ? 1 : 0));
  }
  for (auto& [t, is_mapped] : inputs_) {
    if (!t.defined() || t.dim() == 0) continue;
    Shape shape = t.shape();
    while (shape.size() <= rank) shape = with_inserted(shape, is_mapped ? 1 : 0, 1);
    t = t.reshape(shape);
  }
}

void Batch::fold(std::size_t i, std::int64_t dim) {
  repeat(i);
  Tensor& t = inputs_[i].tensor;
  if (!t.defined()) return;
  if (dim > 0) t = moved_dim(t, 0, dim);
  t = t.flatten(dim, dim + 1);
}

Tensor Batch::unfolded(const Tensor& t, std::int64_t dim) const {
  const Shape apart = with_inserted(with_size(t.shape(), dim, t.size(dim) / size_), dim, size_);
  return moved_dim(t.reshape(apart), dim, 0);
}

Tensors Batch::map(const ListToList& f) {
  Samples samples = {.size = size_};
  for (const auto& [t, is_mapped] : inputs_) {
    samples.inputs.push_back(t);
    samples.is_mapped.push_back(is_mapped);
  }
  return map_samples(f, samples);
}

}  // namespace spool::detail
