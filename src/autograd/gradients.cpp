#include "spool/gradients.hpp"

#include <algorithm>
#include <cmath>

#include <set>
#include "core/cell.hpp"
#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// The joint L2 norm, with squares taken in at least the type `least`.
double joint_norm(const std::vector<Tensor>& tensors, DType least) {
  Tensor total;
  for (const Tensor& t : tensors) {
    const Tensor part =
        sum(square(t.detach().to(promote_types(t.dtype(), least)))).to(DType::float64);
    total = total.defined() ? total + part.to(total.device()) : part;
  }
  return total.defined() ? std::sqrt(total.item<double>()) : 0;
}

}  // namespace

Gradients::Key Gradients::key_of(const Watched& source) {
  if (source.parameter_.defined()) return {0, cell_of(source.parameter_).serial};
  const Identity identity =
      source.tensor_.defined() ? TensorAccess::identity(source.tensor_) : Identity();
  return {identity.run, identity.serial};
}

const Gradients::Item* Gradients::find(Key key) const {
  const auto found = std::ranges::lower_bound(items_, key, {}, &Item::key);
  return found != items_.end() && found->key == key ? &*found : nullptr;
}

void Gradients::put(Item item) {
  const auto place = std::ranges::lower_bound(items_, item.key, {}, &Item::key);
  if (place != items_.end() && place->key == item.key) {
    *place = std::move(item);
  } else {
    items_.insert(place, std::move(item));
  }
}

void Gradients::require_unscaled(const char* fix) const {
  if (excess_ != 1)
    fail<ValueError>(fmt::format("the gradients are still scaled by {}", excess_), {.fix = fix});
}

Tensor Gradients::operator[](const Watched& source) const {
  const Call call("Gradients", source.where_);
  if (const Item* item = find(key_of(source)))
    return item->reached ? item->gradient : item->gradient.contiguous();
  if (source.parameter_.defined()) {
    fail<TapeError>(fmt::format("{} was never watched", source.parameter_.name()),
                    {.fix = source.parameter_.trainable()
                                ? "read it while the tape is open, and do not leave it out of .wrt"
                                : "it is frozen or a buffer, so it has no gradient"});
  }
  fail<TapeError>("this tensor was never watched",
                  {.tensors = {{"tensor", source.tensor_}},
                   .fix = "compute with, and look up, the result of tape.watch(x)"});
}

bool Gradients::contains(const Watched& source) const {
  const Item* item = find(key_of(source));
  return item != nullptr && item->reached;
}

std::vector<Parameter> Gradients::parameters() const {
  std::vector<Parameter> result;
  for (const Item& item : items_) {
    if (item.reached && item.parameter.defined()) result.push_back(item.parameter);
  }
  return result;
}

Gradients& Gradients::operator+=(Located<Gradients> other) & {
  const Call call("Gradients +=", other.where);
  Gradients total = *this;
  if (items_.empty()) total.excess_ = other.value.excess_;
  if (!loss_scale_) total.loss_scale_ = other.value.loss_scale_;
  Gradients added = other.value;
  if (added.excess_ != total.excess_) added *= total.excess_ / added.excess_;
  std::vector<Item> fresh;
  for (Item& item : added.items_) {
    const Item* mine = find(item.key);
    if (mine != nullptr && mine->reached) {
      if (!item.reached) continue;
      item.gradient = mine->gradient + item.gradient;
    }
    mine != nullptr ? total.put(std::move(item)) : fresh.push_back(std::move(item));
  }
  total.items_.insert(total.items_.end(), fresh.begin(), fresh.end());
  std::ranges::sort(total.items_, {}, &Item::key);
  return *this = std::move(total);
}

Gradients& Gradients::operator*=(const Operand& factor) & {
  const Call call("Gradients *=", factor.where);
  if (factor.tensor != nullptr && factor.tensor->numel() != 1) {
    fail<ShapeError>("factor must have one element", {.tensors = {{"factor", *factor.tensor}}});
  }
  Gradients scaled = *this;
  for (Item& item : scaled.items_) {
    if (!item.reached) continue;
    const Tensor& g = item.gradient;
    item.gradient = factor.tensor != nullptr ? (g * factor.tensor->reshape({})).to(g.dtype())
                                             : g * factor.number;
  }
  return *this = std::move(scaled);
}

void Gradients::set(const Parameter& parameter, const Tensor& gradient, Location where) & {
  const Call call("Gradients::set", where);
  require_like(parameter, "gradient", gradient);
  put({key_of(parameter), parameter, is_borrowed(gradient) ? copy_of(gradient) : gradient, true});
}

void Gradients::erase(const Watched& source) & {
  if (const Item* item = find(key_of(source)))
    items_.erase(items_.begin() + (item - items_.data()));
}

void Gradients::erase(const std::vector<Parameter>& parameters) & {
  std::set<Key> keys;
  for (const Parameter& parameter : parameters) keys.insert(key_of(parameter));
  std::erase_if(items_, [&](const Item& item) { return keys.contains(item.key); });
}

double Gradients::clip_norm(double max_norm, Location where) & {
  const Call call("clip_norm", where);
  if (!(max_norm > 0))
    fail<ValueError>(fmt::format("max_norm is {}, but must be positive", max_norm));
  require_unscaled("call scaler.unscale(gradients) first");
  std::vector<Tensor> gradients;
  for (const Parameter& parameter : parameters()) gradients.push_back((*this)[parameter]);
  double norm = joint_norm(gradients, DType::float32);
  if (std::isinf(norm))
    norm = joint_norm(gradients, DType::float64);  // Perhaps only the squares overflowed.
  const double scale = max_norm / (norm + 1e-6);
  if (!std::isfinite(norm) || scale >= 1) return norm;

  Gradients clipped = *this;
  for (Item& item : clipped.items_) {
    if (item.reached && item.parameter.defined()) item.gradient = item.gradient * scale;
  }
  *this = std::move(clipped);
  return norm;
}

Tensor Gradients::flatten(const std::vector<Parameter>& parameters, Location where) const {
  const Call call("Gradients::flatten", where);
  std::vector<Tensor> parts;
  parts.reserve(parameters.size());
  for (const Parameter& parameter : parameters) parts.push_back((*this)[parameter].reshape({-1}));
  return parts.empty() ? zeros({0}) : cat(parts);
}

}  // namespace spool
