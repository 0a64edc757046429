#include "autograd/pullback.hpp"

#include "autograd/checks.hpp"
#include "autograd/sweep.hpp"
#include "core/fail.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::detail {

Pullback::Pullback(const ListToList& f, Tensors inputs, decltype(Recording::on_read) on_read)
    : inputs_(std::move(inputs)) {
  tape_->on_read = std::move(on_read);
  bool any_floating = false;
  for (Tensor& input : inputs_) {
    if (input.defined() && !is_floating_point(input.dtype())) continue;
    require_differentiable("input", input);
    input = record_watch(*tape_, input);
    any_floating = true;
  }
  if (inputs_.empty()) fail<ValueError>("at least one input is needed");
  if (!any_floating) require_differentiable("input", inputs_.front());
  outputs_ = f(inputs_);
  for (const Tensor& output : outputs_) require_differentiable("the function's output", output);
  close_tape(*tape_);
}

Tensors Pullback::pull(std::size_t output, const Tensor& seed, bool last) const {
  SweepRequest request = {.output = tape_->find(identity_of(outputs_[output])),
                          .seed = seed,
                          .targets = {},
                          .consume = last};
  for (const Tensor& input : inputs_) request.targets.push_back(tape_->find(identity_of(input)));
  if (!Call::innermost().in_backward) record_derivative(outputs_[output]);
  Tensors gradients = sweep(*tape_, request);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    inherit(gradients[i], identity_of(outputs_[output]));
    if (!gradients[i].defined() && is_floating_point(inputs_[i].dtype()))
      gradients[i] = zeros_like(inputs_[i]);
  }
  return gradients;
}

Tensors Pullback::jacobians(std::size_t output) const {
  const Tensor& y = outputs_[output];
  const Tensor rows = arange(y.numel(), {.device = y.device()});
  const Tensor positions = rows.reshape(y.shape());
  const auto row_of = [&](const Tensors& row) {
    return pull(output, (positions == row.front()).to(y.dtype()));
  };
  Tensors results = y.numel() > 0 ? map_rows(row_of, rows) : Tensors(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& x = inputs_[i];
    if (!is_floating_point(x.dtype())) continue;
    Shape shape = y.shape();
    for (const std::int64_t size : x.shape()) shape.push_back(size);
    results[i] = y.numel() > 0 ? results[i].contiguous().reshape(shape)
                               : zeros(shape, {x.dtype(), x.device()});
    inherit(results[i], identity_of(y));
  }
  return results;
}

}  // namespace spool::detail
