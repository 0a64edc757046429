#include "spool/nn/containers.hpp"

#include "core/fail.hpp"

namespace spool {

using namespace detail;

nn::Module& nn::NumberedModules::item(Subscript index) const {
  const std::int64_t count = std::ssize(items_);
  if (index.index < -count || index.index >= count) {
    const Call call("ModuleList", index.where);
    fail<ValueError>(fmt::format("there is no module {} in a list of {}", index.index, count));
  }
  return *items_[index.index < 0 ? index.index + count : index.index];
}

void nn::NumberedModules::refuse_type(Subscript index, const std::type_info& wanted) const {
  const Call call("ModuleList", index.where);
  const nn::Module& found = item(index);
  fail<ValueError>(
      fmt::format("module {} is a {}, not a {}", index.index, describe(typeid(found)),
                  wanted == typeid(nn::Layer) ? "Layer" : describe(wanted)),
      {.fix = fmt::format("reach it with .at<{}>({})", describe(typeid(found)), index.index)});
}

Tensor nn::Sequential::forward(Tensor input) const {
  for (const Layer& layer : *this) input = layer(std::move(input));
  return input;
}

}  // namespace spool
