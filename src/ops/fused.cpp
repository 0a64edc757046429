#include "ops/fused.hpp"

#include <algorithm>

namespace spool::detail {

bool needs_composed(const Step& step, std::size_t count, const Tensors& gradients) {
  const auto followed = [](const Tensor& t) { return is_followed(t); };
  return std::ranges::any_of(gradients, followed) ||
         std::ranges::any_of(step.saved.first(count), followed);
}

void give_through(Step& step, std::size_t count, const Tensors& gradients,
                  const ListToList& composed) {
  const std::span<const Saved> inputs = step.saved.first(count);
  std::vector<std::size_t> wanted;
  Tensors varied;
  for (std::size_t i = 0; i < count; ++i) {
    if (!step.wants(i)) continue;
    wanted.push_back(i);
    varied.push_back(inputs[i]);
  }
  const Trace trace(
      [&](const Tensors& watched) {
        Tensors all(inputs.begin(), inputs.end());
        for (std::size_t k = 0; k < wanted.size(); ++k) all[wanted[k]] = watched[k];
        return composed(all);
      },
      varied);
  for (std::size_t output = 0; output < gradients.size(); ++output) {
    if (!gradients[output].defined()) continue;
    Tensors parts = trace.pull(output, gradients[output]);
    for (std::size_t k = 0; k < wanted.size(); ++k) step.give(wanted[k], std::move(parts[k]));
  }
}

}  // namespace spool::detail
