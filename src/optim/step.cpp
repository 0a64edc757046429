// An optimiser's step, which is all or nothing. Its arithmetic and its state are in a dtype that is
// wide enough for them, which may be wider than the parameter's.

#include <algorithm>

#include "autograd/autocast.hpp"
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"
#include "optim/fused.hpp"
#include "optim/schedule_log.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/optim/optimizer.hpp"
#include "spool/tape.hpp"

namespace spool {

/// One parameter's part of a step that is under way.
struct detail::Pending {
  Trainee* trainee;
  Tensor value;  ///< As it was read.
  Tensor gradient;
  DType dtype;     ///< Of its `Update`.
  Tensor rounded;  ///< If that is not the parameter's, where the new value goes.
};

namespace optim {

using namespace detail;

namespace {

/// Up to these magnitudes, squares and long sums stay finite in float32 and in float64.
constexpr double most_for_float32 = 1e18;
constexpr double most_for_float64 = 1e150;
/// Below this eps, the root of a square that float32 has lost would matter.
constexpr double least_eps_for_float32 = 1e-17;

bool is_beyond(const Tensor& t, double most) { return find_beyond({&t, 1}, most).has_value(); }

/// The positions of the tensors that hold a NaN or a magnitude above `most`. Usually
/// there are none, and it takes one wait for each run of tensors on one device.
std::vector<std::size_t> find_huge(const Tensors& tensors, double most) {
  std::vector<std::size_t> found;
  for (auto begin = tensors.begin(); begin != tensors.end();) {
    const Device device = begin->device();
    const auto end =
        std::find_if(begin, tensors.end(), [&](const Tensor& t) { return t.device() != device; });
    if (const auto first = find_beyond({begin, end}, most)) {
      for (auto t = begin + static_cast<std::ptrdiff_t>(*first); t != end; ++t) {
        if (!is_beyond(*t, most)) continue;
        found.push_back(t - tensors.begin());
        if (is_beyond(*t, HUGE_VAL)) return found;
      }
    }
    begin = end;
  }
  return found;
}

/// The parameter's value in the dtype of its update. It keeps the last update's extra bits wherever
/// nothing else has changed it since.
Tensor precise_value(const Pending& step) {
  const Trainee& trainee = *step.trainee;
  const Tensor& value = step.value;
  if (step.dtype == value.dtype()) return value;
  if (!trainee.precise.defined()) return value.to(step.dtype);
  Tensor precise = trainee.precise.to(value.device()).to(step.dtype);
  if (TensorAccess::view(value) == TensorAccess::view(trainee.rounded)) return precise;
  return where(precise.to(value.dtype()) == value, precise, value.to(step.dtype));
}

/// Brings saved state to wherever the update is now. Until that changes its dtype, the state keeps
/// the dtypes that `update` gave it.
StateDict following(const Trainee& trainee, const Tensor& value) {
  StateDict state = trainee.state;
  for (auto& [key, tensor] : state) {
    if (tensor.device() != value.device()) tensor = tensor.to(value.device());
    if (trainee.stepped_as != value.dtype() && is_floating_point(tensor.dtype()))
      tensor = tensor.to(value.dtype());
  }
  return state;
}

/// Checks what an `update` made of the value `before`, and makes it fit to keep.
void settle(Update& update, const Tensor& before, Pending& step) {
  if (step.dtype != step.value.dtype()) {
    if (update.value.defined() && update.value.dtype() == step.value.dtype())
      update.value = update.value.to(step.dtype);
    step.rounded = allocate_like(step.value, step.value.dtype());
  }
  require_like(step.trainee->parameter, "the updated value", update.value, &before);
  update.value = conformed(update.value, before);
  for (auto& [key, tensor] : update.state) {
    if (!tensor.defined() || key.empty() || key == "step" || key.find('.') != std::string::npos) {
      fail<ValueError>(fmt::format(
          "the state {} must be defined, and its name must have no dot and not be step", key));
    }
    tensor = is_borrowed(tensor) ? copy_of(tensor) : tensor.detach();
  }
}

/// Makes the value of `update` safe to overwrite. The cell must be locked.
void take_value(const Cell& cell, Update& update) {
  const Tensor& now = cell.value;
  Tensor& value = update.value;
  // Another thread may have stepped it since it was read, and this step then follows that one.
  const bool is_like = now.dtype() == value.dtype() && now.device() == value.device() &&
                       now.strides() == value.strides();
  value = is_like ? now : copy_of(value);
  make_private(value);
}

/// Whether rounding could take the parameter from a finite value that a step gives to infinity.
bool can_overflow(const Pending& step) { return step.value.dtype() == DType::float16; }

void require_held(std::span<const Pending> steps, std::span<const Update> updates) {
  constexpr double most_for_float16 = 65519.996;
  Tensors values;
  std::vector<const Trainee*> owners;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].rounded.defined() || steps[i].rounded.dtype() != DType::float16) continue;
    values.push_back(updates[i].value);
    owners.push_back(steps[i].trainee);
  }
  const std::vector<std::size_t> beyond = find_huge(values, most_for_float16);
  if (beyond.empty()) return;
  fail<ValueError>(
      fmt::format("this step would take {} beyond float16, so nothing was updated",
                  owners[beyond.front()]->name),
      {.fix = "lower the learning rate, or keep the model in float32 and use Autocast"});
}

}  // namespace

std::vector<Pending> Optimizer::choose_trainees(const Gradients& gradients) {
  std::vector<Pending> steps;
  steps.reserve(trainees_.size());
  std::vector<std::string> lacking;
  bool are_offsets = true;
  for (Trainee& trainee : trainees_) {
    if (!trainee.parameter.trainable()) continue;
    const Gradients::Item* item = gradients.find(Gradients::key_of(trainee.parameter));
    if (item != nullptr && item->reached) {
      Tensor value = cell_of(trainee.parameter).read();
      if (item->dtype != value.dtype() || item->gradient.device() != value.device())
        require_like(trainee.parameter, "the gradient", gradients[trainee.parameter], &value);
      const DType dtype = arithmetic_type(value.dtype());
      steps.push_back({&trainee, std::move(value), item->gradient.detach(), dtype, {}});
    } else if (!groups_[trainee.group].allow_unused) {
      lacking.push_back(trainee.name);
      are_offsets = are_offsets && item != nullptr && item->is_offset;
    }
  }
  if (lacking.empty()) return steps;
  const std::string message = fmt::format("there is no gradient for {}", describe_some(lacking));
  if (are_offsets) {
    fail<ValueError>(message +
                         ": the loss has only derivatives of what it computes, and a "
                         "derivative loses a constant offset",
                     {.fix = "build that layer with {.bias = false}, freeze() the parameter, or "
                             "pass {.allow_unused = true}"});
  }
  fail<ValueError>(message, {.fix = "look for a detach, a NoGrad or an unused layer; if it is "
                                    "meant, freeze() it or pass {.allow_unused = true}"});
}

/// Widens the steps that need it. False if a gradient is not finite, and the step may be skipped.
bool Optimizer::choose_dtypes(std::span<Pending> steps, bool may_skip) const {
  Tensors checked;  // The gradients, and then the values that are squared with them.
  ShortList<Pending*> owners;
  checked.reserve(steps.size());
  owners.reserve(steps.size());
  for (Pending& step : steps) {
    checked.push_back(step.gradient);
    owners.push_back(&step);
  }
  for (Pending& step : steps) {
    const Arithmetic needs = arithmetic(step.trainee->group);
    const Tensor& precise = step.trainee->precise;
    if ((needs.eps > 0 && needs.eps < least_eps_for_float32) ||
        (precise.defined() && precise.dtype() == DType::float64))
      step.dtype = DType::float64;
    if (!needs.squares_value) continue;
    cell_of(step.trainee->parameter).is_checked_by_step = true;
    checked.push_back(step.value);
    owners.push_back(&step);
  }

  for (const std::size_t i : find_huge(checked, most_for_float32)) {
    const char* const what = i < steps.size() ? "gradient" : "value";
    const Trainee& trainee = *owners[i]->trainee;
    const Arithmetic needs = arithmetic(trainee.group);
    if (needs.may_widen) owners[i]->dtype = DType::float64;
    const bool is_finite = !is_beyond(checked[i], HUGE_VAL);
    if (is_finite && (needs.eps == 0 || !is_beyond(checked[i], most_for_float64))) continue;
    if (may_skip) return false;
    fail<ValueError>(fmt::format("the {} of {} is {}, so nothing was updated", what, trainee.name,
                                 is_finite ? "too large to square" : "not finite"),
                     {{{what, checked[i]}},
                      "look for NaN in the data, a division by 0, sqrt or log at 0, or too high "
                      "a learning rate"});
  }
  return true;
}

/// Other threads wait to read these parameters until all of them have their new values.
void Optimizer::commit(std::span<Pending> steps, std::span<Update> updates) {
  std::vector<const Cell*> cells;
  cells.reserve(steps.size());
  for (const Pending& step : steps) cells.push_back(&cell_of(step.trainee->parameter));
  const CellsLock lock(cells);
  // A step that may yet be refused works on copies.
  const bool may_refuse = std::ranges::any_of(steps, can_overflow);
  for (std::size_t i = 0; may_refuse && i < steps.size(); ++i) {
    updates[i].value = copy_of(updates[i].value);
    for (auto& [key, tensor] : updates[i].state) tensor = copy_of(tensor);
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i].value = Tensor();
    if (may_refuse || !arithmetic(updates[i].group).is_in_place) continue;
    steps[i].rounded.defined() ? make_private(updates[i].value) : take_value(*cells[i], updates[i]);
  }

  finish(updates);
  if (may_refuse) require_held(steps, updates);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Trainee& trainee = *steps[i].trainee;
    Tensor& value = updates[i].value;
    trainee.rounded = std::move(steps[i].rounded);
    trainee.precise = Tensor();
    if (trainee.rounded.defined()) {
      launch(kernel::Copy{value, trainee.rounded});
      trainee.precise = std::exchange(value, trainee.rounded);
    }
    cell_of(trainee.parameter).swap_value(value);
    trainee.stepped_as = steps[i].dtype;
    trainee.state = std::move(updates[i].state);
    ++trainee.steps;
  }
}

void Optimizer::step(const Gradients& gradients, Location where) {
  const Call call("step", where);
  try_step(gradients, false);
}

bool Optimizer::try_step(const Gradients& gradients, bool may_skip) {
  Tracing::refuse_assignment("parameters");
  gradients.require_unscaled("call step of the scaler that scaled the loss, which unscales them");
  const std::scoped_lock lock(lock_);
  const NoGrad unrecorded;
  const AutocastScope uncast;
  schedules().begin_training(*this);
  momentum_ = schedules().momentum();
  require_owners(gradients);
  std::vector<Pending> steps = choose_trainees(gradients);
  if (!choose_dtypes(steps, may_skip)) return false;

  std::vector<Update> updates;
  updates.reserve(steps.size());
  for (Pending& step : steps) {
    const Trainee& trainee = *step.trainee;
    const Tensor value = precise_value(step);
    if (step.gradient.dtype() != step.dtype) step.gradient = step.gradient.to(step.dtype);
    update(
        updates.emplace_back(Update{value, std::move(step.gradient), following(trainee, value),
                                    groups_[trainee.group].lr, trainee.steps + 1, trainee.group}));
    settle(updates.back(), value, step);
  }
  commit(steps, updates);
  return true;
}

}  // namespace optim
}  // namespace spool
