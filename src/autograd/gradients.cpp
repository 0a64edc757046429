#include "spool/gradients.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "autograd/lineage.hpp"
#include "core/backend.hpp"
#include "core/cell.hpp"
#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/known_values.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// The sum of their squares, as one float64 on `device`.
Tensor squares_of(const Tensors& tensors, Device device) {
  Tensor total;
  for (auto begin = tensors.begin(), end = begin; begin != tensors.end(); begin = end) {
    end = std::find_if(begin, tensors.end(),
                       [&](const Tensor& t) { return t.device() != begin->device(); });
    std::for_each(begin, end, require_values);
    const Tensor part = allocate({1}, DType::float64, begin->device());
    launch(kernel::SumOfSquares{{begin, end}, part});
    total = total.defined() ? total + part.to(device) : part.to(device);
  }
  return total;
}

/// A finite norm shows that no value is beyond it, which spares `step` a wait for a GPU.
void note_norm(const Tensors& tensors, double norm) {
  const double most = std::max(2 * norm, 1.0);
  for (const Tensor& t : tensors) {
    if (std::isfinite(most)) note_checked(t, {-most, most});
  }
}

/// The joint L2 norm of `tensors`. The same wait shows how large `others` are.
double joint_norm(Tensors tensors, const Tensors& others) {
  constexpr double least_sound = 1e-140;
  if (tensors.empty()) return 0;
  const NoGrad unrecorded;
  const Device device = tensors.front().device();
  Tensor squares = squares_of(tensors, device);
  if (!others.empty()) squares = cat({squares, squares_of(others, device)});
  const std::vector<double> sums = squares.to_vector<double>();
  note_norm(others, std::sqrt(sums.back()));
  const double norm = std::sqrt(sums.front());
  const bool has_doubles =
      std::ranges::any_of(tensors, [](const Tensor& t) { return t.dtype() == DType::float64; });
  if (!has_doubles || std::isnan(norm) || (norm > least_sound && std::isfinite(norm))) return norm;
  // Perhaps only the squares were out of range.
  double largest = 0;
  for (const Tensor& t : tensors)
    largest = t.numel() > 0 ? std::max(largest, amax(abs(t)).item<double>()) : largest;
  if (largest == 0 || std::isinf(largest)) return largest;
  for (Tensor& t : tensors) t = t.to(DType::float64) / largest;
  return largest * std::sqrt(squares_of(tensors, device).item<double>());
}

Tensor converted(const Tensor& gradient, DType dtype) {
  return gradient.dtype() == dtype ? gradient : gradient.to(dtype);
}

/// `gradient` in a type in which many sums do not stall, nor small products vanish.
Tensor wide(const Tensor& gradient) {
  return converted(gradient, arithmetic_type(gradient.dtype()));
}

Tensor times(const Tensor& gradient, double factor) {
  const Tensor g = wide(gradient);
  return std::isnormal(static_cast<float>(factor)) ? g * factor
                                                   : (g.to(DType::float64) * factor).to(g.dtype());
}

}  // namespace

Gradients::Key Gradients::key_of(const Watched& source) {
  if (source.parameter_.defined()) return {0, cell_of(source.parameter_).serial};
  const Identity identity =
      source.tensor_.defined() ? TensorAccess::identity(source.tensor_) : Identity();
  return identity.run != 0 ? Key(identity.run, identity.serial) : Key();
}

const Gradients::Item* Gradients::find(Key key) const {
  const auto found = std::ranges::lower_bound(items_, key, {}, &Item::key);
  return found != items_.end() && found->key == key ? &*found : nullptr;
}

void Gradients::put(const Parameter& parameter, const Tensor& gradient) {
  Item item = {key_of(parameter), parameter, gradient, parameter.dtype(), true};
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
  if (const Item* item = find(key_of(source))) {
    if (item->is_late) {
      fail<TapeError>("this tensor was watched after the loss had used it",
                      {.tensors = {{"tensor", source.tensor_}},
                       .fix = "compute with the result of tape.watch(x), and not with x"});
    }
    Tensor gradient =
        item->reached ? converted(item->gradient, item->dtype) : item->gradient.contiguous();
    Identity identity = TensorAccess::identity(gradient);
    identity.from_scaled = excess_ != 1 && identity.run == 0;
    TensorAccess::set_identity(gradient, identity);
    return gradient;
  }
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
  const double excess = items_.empty() ? other.value.excess_ : excess_;
  // All that can fail comes first, and takes time only for the gradients of `other`.
  std::vector<std::pair<std::size_t, Item>> changed;
  std::vector<Item> fresh;
  for (Item item : other.value.items_) {
    if (item.reached && other.value.excess_ != excess)
      item.gradient = times(item.gradient, excess / other.value.excess_);
    const Item* mine = find(item.key);
    if (mine == nullptr) {
      fresh.push_back(std::move(item));
    } else if (item.reached) {
      if (mine->reached) item.gradient = wide(mine->gradient) + wide(item.gradient);
      changed.emplace_back(mine - items_.data(), std::move(item));
    }
  }
  const auto added = items_.insert(items_.end(), fresh.begin(), fresh.end());

  for (auto& [place, item] : changed) items_[place] = std::move(item);
  if (added != items_.begin() && added != items_.end() && added->key < std::prev(added)->key)
    std::ranges::sort(items_, {}, &Item::key);
  if (!loss_scale_) loss_scale_ = other.value.loss_scale_;
  excess_ = excess;
  return *this;
}

Gradients& Gradients::operator*=(const Operand& factor) & {
  const Call call("Gradients *=", factor.where);
  if (factor.tensor != nullptr && factor.tensor->numel() != 1) {
    fail<ShapeError>("factor must have one element", {.tensors = {{"factor", *factor.tensor}}});
  }
  Gradients scaled = *this;
  for (Item& item : scaled.items_) {
    if (!item.reached) continue;
    const Tensor g = wide(item.gradient);
    item.gradient = factor.tensor != nullptr ? (g * factor.tensor->reshape({})).to(g.dtype())
                                             : times(g, factor.number.to<double>());
  }
  return *this = std::move(scaled);
}

void Gradients::set(const Parameter& parameter, const Tensor& gradient, Location where) & {
  const Call call("Gradients::set", where);
  require_like(parameter, "gradient", gradient);
  require_unscaled("call scaler.unscale(gradients) first, so that all have one scale");
  detail::require_unscaled("gradient", gradient);
  put(parameter, is_borrowed(gradient) ? copy_of(gradient) : gradient);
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
  const std::vector<Parameter> all = parameters();
  const Cell* first = nullptr;
  for (const Parameter& parameter : all) {
    const Cell& cell = cell_of(parameter);
    if (cell.optimizers == 0) continue;
    if (first == nullptr) first = &cell;
    if (cell.optimizers == first->optimizers) continue;
    fail<ValueError>(
        fmt::format("{}, made at {}, and {}, made at {}, belong to different optimisers",
                    first->name, describe(first->made), cell.name, describe(cell.made)),
        {.fix = "say whose to clip: clip_norm(max_norm, optimizer), or for one joint norm "
                "clip_norm(max_norm, gradients.parameters())"});
  }
  return clip_norm(max_norm, all);
}

double Gradients::clip_norm(double max_norm, const std::vector<Parameter>& parameters,
                            Location where) & {
  const Call call("clip_norm", where);
  if (!(max_norm > 0))
    fail<ValueError>(fmt::format("max_norm is {}, but must be positive", max_norm));
  require_unscaled("call scaler.unscale(gradients) first");
  std::vector<std::size_t> places;
  for (const Parameter& parameter : parameters) {
    if (!parameter.defined()) fail<ValueError>("a parameter is undefined");
    const Item* item = find(key_of(parameter));
    if (item != nullptr && item->reached) places.push_back(item - items_.data());
  }
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  Tensors gradients;
  gradients.reserve(places.size());
  Tensors values;
  for (const std::size_t place : places) {
    gradients.push_back(items_[place].gradient);
    const Cell& cell = cell_of(items_[place].parameter);
    if (cell.is_checked_by_step && gradients.back().device().type() == Device::Type::cuda)
      values.push_back(cell.read());
  }

  const double norm = joint_norm(gradients, values);
  const double scale = max_norm / (norm + 1e-6);
  if (std::isfinite(norm) && scale < 1) {
    for (Tensor& gradient : gradients) gradient = times(gradient, scale);
  }
  note_norm(gradients, norm);
  for (std::size_t i = 0; i < places.size(); ++i)
    items_[places[i]].gradient = std::move(gradients[i]);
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
