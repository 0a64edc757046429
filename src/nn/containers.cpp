#include "spool/nn/containers.hpp"

#include <mutex>

#include "core/fail.hpp"

namespace spool {

using namespace detail;

std::size_t nn::NumberedModules::size() const {
  const std::scoped_lock lock(items_lock_);
  return items_.size();
}

void nn::NumberedModules::add_item(Module& module) {
  const std::scoped_lock lock(items_lock_);
  items_.push_back(&module);
}

nn::Module& nn::NumberedModules::item(Subscript index) const {
  const std::scoped_lock lock(items_lock_);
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
  for (std::size_t i = 0, count = size(); i < count; ++i)
    input = static_cast<const Layer&>(item(i))(std::move(input));
  return input;
}

}  // namespace spool
