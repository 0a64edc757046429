#include "spool/parameter.hpp"

#include <atomic>

#include "autograd/journal.hpp"
#include "autograd/recorder.hpp"
#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool {

using namespace detail;

Parameter ParameterAccess::make(std::string name, const Tensor& value, bool is_buffer) {
  static std::atomic<std::uint64_t> cells_made = 0;
  if (!value.defined()) fail<ValueError>(fmt::format("the value of {} is undefined", name));
  if (!is_buffer && !is_floating_point(value.dtype())) {
    fail<DTypeError>(
        fmt::format("{} is {}, but only floating-point values can be trained", name, value.dtype()),
        {.tensors = {{"value", value}},
         .fix = "convert it with .to(DType::float32), or make it a buffer"});
  }
  Parameter parameter;
  parameter.cell_ = Ref<Cell>::make();
  Cell& cell = *parameter.cell_;
  cell.value = conformed(value, value);
  cell.name = std::move(name);
  cell.made = Call::innermost().where;
  cell.serial = ++cells_made;
  cell.is_buffer = is_buffer;
  return parameter;
}

void detail::require_like(const Parameter& parameter, const char* name, const Tensor& value,
                          const Tensor* present) {
  if (!parameter.defined()) fail<ValueError>("the parameter is undefined");
  if (!value.defined()) fail<ValueError>(fmt::format("{} is undefined", name));
  const Cell& cell = cell_of(parameter);
  const Tensor& own = present != nullptr ? *present : cell.value;
  const auto differs = [&](const char* what) {
    return fmt::format("{} must have the {} of {}", name, what, cell.name);
  };
  const auto both = [&] { return Details{.tensors = {{cell.name, own}, {name, value}}}; };
  if (value.device() != own.device()) fail<DeviceError>(differs("device"), both());
  if (value.dtype() != own.dtype()) fail<DTypeError>(differs("dtype"), both());
  if (value.shape() != own.shape()) fail<ShapeError>(differs("shape"), both());
}

Parameter::Parameter(std::string name, const Tensor& value, Location where) {
  const Call call("Parameter", where);
  *this = ParameterAccess::make(std::move(name), value, false);
}

Tensor Parameter::value(Location where) const {
  const Journal::Status status = cell_ ? Journal::status_of(*this) : Journal::Status();
  if (!status.is_trainable || status.is_substituted) return held();
  const Call call("parameter", where);
  return record_read(*this);
}

void Parameter::assign(const Tensor& value, Location where) const {
  const Call call("assign", where);
  require_like(*this, "value", value, &held());
  Journal::value_of(*this) = conformed(value, held());
}

std::string Parameter::name() const { return cell_ ? cell_->name : ""; }

bool Parameter::trainable() const { return cell_ && Journal::status_of(*this).is_trainable; }

void Parameter::freeze(Location where) const {
  const Call call("freeze", where);
  if (!cell_) fail<ValueError>("the parameter is undefined");
  cell_->frozen = true;
}

void Parameter::unfreeze(Location where) const {
  const Call call("unfreeze", where);
  if (!cell_) fail<ValueError>("the parameter is undefined");
  cell_->frozen = false;
}

const Tensor& Parameter::held() const {
  static const Tensor undefined;
  return cell_ ? Journal::value_of(*this) : undefined;
}

}  // namespace spool
