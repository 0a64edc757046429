// The mean of the ranks' gradients.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "distributed/buckets.hpp"
#include "distributed/state.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/tape.hpp"

namespace spool::distributed {

using namespace detail;

namespace {

/// The dims of a parameter as they lie in memory. Its gradient travels in this order, which saves a
/// transposition on the way out and another in the optimiser.
Dims stored_order(const Parameter& parameter) {
  const Shape strides = parameter.strides();
  Dims order = parameter.shape();
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(-strides[d], d); });
  return order;
}

Dims inverse_of(const Dims& order) {
  Dims inverse = order;
  for (std::size_t d = 0; d < order.size(); ++d) inverse[order[d]] = static_cast<std::int64_t>(d);
  return inverse;
}

std::vector<Parameter> chosen(const Gradients& gradients, const AverageOptions& options) {
  if (!(options.weight >= 0 && std::isfinite(options.weight)))
    fail<ValueError>(fmt::format("weight is {}, but must be 0 or more", options.weight));
  std::vector<Parameter> parameters =
      options.parameters ? *options.parameters : gradients.parameters();
  if (!std::ranges::all_of(parameters, &Parameter::defined))
    fail<ValueError>("a parameter is undefined");
  std::erase_if(parameters, [](const Parameter& parameter) { return !parameter.trainable(); });
  return parameters;
}

Tensor share_of(const Gradients& gradients, const Parameter& parameter, double weight) {
  const DType wide = promote_types(parameter.dtype(), DType::float32);
  const bool counts = weight > 0 && gradients.contains(parameter);
  const Tensor gradient =
      counts ? gradients[parameter].detach().to(wide) : zeros_like(parameter, {wide});
  return gradient.permute(stored_order(parameter));
}

Plan checksums_of(const std::vector<Parameter>& parameters) {
  Plan plan = {{"average"}};
  plan.fix = "start every rank from the same values: call group.broadcast(model)";
  for (const Parameter& parameter : parameters) {
    const Tensor host = parameter.contiguous().to(Device::cpu());
    const std::uint64_t hash =
        hash_of({address<char>(host), host.numel() * element_size(host.dtype())});
    plan.lines.push_back(fmt::format("{} with checksum {:016x}", parameter.name(), hash));
  }
  return plan;
}

}  // namespace

Gradients Group::average(Gradients gradients, const AverageOptions& options, Location where) {
  const Call call("average", where);
  const NoGrad unrecorded;
  GroupState& s = *state_;
  std::vector<Parameter> parameters;
  std::vector<std::uint64_t> serials;
  Buckets buckets;
  const std::vector<double> weights = s.link.agree([&] {
    parameters = chosen(gradients, options);
    Plan plan = {{s.with_buckets("average")}, options.weight};
    plan.fix = "build the same model on every rank; if a loss may skip layers, pass .parameters";
    if (gradients.excess_ != 1)
      plan.lines.push_back(fmt::format("a loss scale of {}", gradients.excess_));
    Tensors parts;
    std::vector<float> is_reached;
    for (const Parameter& parameter : parameters) {
      const Dims order = stored_order(parameter);
      plan.lines.push_back(s.transport.line_for(parameter.name(), parameter) +
                           (std::ranges::is_sorted(order) ? "" : " in order " + to_string(order)));
      parts.push_back(share_of(gradients, parameter, options.weight));
      is_reached.push_back(gradients.contains(parameter) ? 1 : 0);
      serials.push_back(cell_of(parameter).serial);
    }
    if (options.parameters) {
      plan.lines.emplace_back("a list of .parameters");
      parts.push_back(tensor(is_reached));
    }
    if (!s.compared.contains(serials)) plan.lines.emplace_back("parameters that are new to it");
    buckets = Buckets(parts, s.bucket_bytes);
    if (options.weight != 1 && options.weight > 0)
      for (Tensor& bucket : buckets.flat) bucket = std::move(bucket) * options.weight;
    return plan;
  });

  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (total == 0) s.link.agree([]() -> Plan { fail<ValueError>("every rank's weight is 0"); });
  if (!s.compared.contains(serials)) {
    s.link.agree([&] { return checksums_of(parameters); });
    s.compared.insert(serials);
  }
  s.transport.exchange(buckets.flat, ReduceOp::sum);

  const std::vector<float> reached = options.parameters
                                         ? buckets.part(parameters.size()).to_vector<float>()
                                         : std::vector<float>(parameters.size(), 1);
  for (Tensor& bucket : buckets.flat) bucket = std::move(bucket) / total;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (reached[i] == 0) continue;
    gradients.put(parameter, buckets.part(i).permute(inverse_of(stored_order(parameter))));
  }
  return gradients;
}

}  // namespace spool::distributed
