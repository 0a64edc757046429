#include "spool/nn/containers.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "spool/nn/normalization.hpp"
#include "spool/nn/stateless.hpp"

namespace spool {

using namespace detail;

namespace {

/// The axes of `layer` if it is a batch norm, and otherwise 0. A subclass may do something else.
int batch_norm_axes(const nn::Module& layer) {
  if (typeid(layer) == typeid(nn::BatchNorm2d)) return 2;
  if (typeid(layer) == typeid(nn::BatchNorm1d)) return 1;
  return typeid(layer) == typeid(nn::BatchNorm3d) ? 3 : 0;
}

bool is_relu(const nn::Module& layer) { return typeid(layer) == typeid(nn::ReLU); }

}  // namespace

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
  const std::size_t count = size();
  for (std::size_t i = 0; i < count; ++i) {
    const Module& layer = item(i);
    const int axes = batch_norm_axes(layer);
    if (axes == 0 || i + 1 == count || !is_relu(item(i + 1))) {
      input = static_cast<const Layer&>(layer)(std::move(input));
      continue;
    }
    {
      const LayerCall call(layer, Location::unknown());
      input = static_cast<const ChannelNorm&>(layer).by_batch(input, axes, true);
      call.show(input);
    }
    LayerCall(item(++i), Location::unknown()).show(input);  // For a summary.
  }
  return input;
}

}  // namespace spool
