// Parameters as one vector, for an optimiser outside Spool.

#include "autograd/recorder.hpp"
#include "autograd/sweep_checks.hpp"
#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {

using namespace detail;

Tensor parameters_to_vector(const std::vector<Parameter>& parameters, Location where) {
  const Call call("parameters_to_vector", where);
  Tensors parts;
  for (const Parameter& parameter : parameters) {
    if (!parameter.defined()) fail<ValueError>("a parameter is undefined");
    parts.push_back(parameter.reshape({-1}));
  }
  return parts.empty() ? zeros({0}) : cat(parts);
}

void vector_to_parameters(const Tensor& vector, const std::vector<Parameter>& parameters,
                          Location where) {
  const Call call("vector_to_parameters", where);
  if (!vector.defined()) fail<ValueError>("vector is undefined");
  const std::vector<Shown> shown = {{"vector", vector}};
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) {
    if (!parameter.defined()) fail<ValueError>("a parameter is undefined");
    if (parameter.device() != vector.device()) {
      fail<DeviceError>(fmt::format("vector is on {} but {} is on {}", vector.device(),
                                    parameter.name(), parameter.device()),
                        {shown, "move the vector with .to()"});
    }
    count += parameter.numel();
  }
  if (!is_floating_point(vector.dtype()))
    fail<DTypeError>("vector must be floating-point", {shown});
  if (vector.shape() != Shape(count))
    fail<ShapeError>(fmt::format("vector must be [{}], as the parameters are", count), {shown});

  if (!parameters.empty()) {
    require_assignable(parameters.front().name(), vector);
    require_update_by_hand(cell_of(parameters.front()), vector);
  }

  const NoGrad unrecorded;
  Tensors values;
  std::int64_t start = 0;
  for (const Parameter& parameter : parameters) {
    const Tensor part = vector.slice(0, start, start + parameter.numel());
    values.push_back(conformed(part.reshape(parameter.shape()), cell_of(parameter).read()));
    start += parameter.numel();
  }
  for (std::size_t i = 0; i < values.size(); ++i) parameters[i].assign(values[i]);
}

}  // namespace spool
