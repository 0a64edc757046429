#include "ops/primitive.hpp"

#include <algorithm>

#include "autograd/pullback.hpp"
#include "core/dtype.hpp"

namespace spool::detail {

std::string describe(const Attributes& attributes) {
  std::string text;
  for (const Attribute& attribute : attributes) {
    std::string value = attribute.word;
    for (const Scalar number : attribute.numbers)
      value += (value.empty() ? "" : ", ") + describe(number);
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", attribute.name,
                        *attribute.name != '\0' ? "=" : "",
                        attribute.is_list ? "[" + value + "]" : value);
  }
  return text;
}

std::string Primitive::text() const {
  const Attributes all = attributes();
  return all.empty() ? name() : name() + "{" + describe(all) + "}";
}

bool is_observed(const Step& step) {
  const auto followed = [](const Tensor& t) { return is_followed(t); };
  return Tracing::active != nullptr || followed(step.gradient) ||
         std::ranges::any_of(step.later_gradients, followed) ||
         std::ranges::any_of(step.saved, followed);
}

void vjp_through(Step& step, const ListToList& composed) {
  Tensors inputs(step.input_count);
  std::vector<std::size_t> wanted;
  Tensors varied;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = step.input(i);
    if (!step.wants(i)) continue;
    wanted.push_back(i);
    varied.push_back(inputs[i]);
  }
  const Pullback pullback(
      [&](const Tensors& watched) {
        for (std::size_t k = 0; k < wanted.size(); ++k) inputs[wanted[k]] = watched[k];
        return composed(inputs);
      },
      varied);
  for (std::size_t output = 0; output <= step.later_gradients.size(); ++output) {
    const Tensor& g = output == 0 ? step.gradient : step.later_gradients[output - 1];
    if (!g.defined()) continue;
    Tensors parts = pullback.pull(output, g);
    for (std::size_t k = 0; k < wanted.size(); ++k) step.give(wanted[k], std::move(parts[k]));
  }
}

}  // namespace spool::detail
