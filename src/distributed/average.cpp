// The mean of the ranks' gradients.

#include "core/fail.hpp"
#include "distributed/averaging.hpp"
#include "distributed/buckets.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/tape.hpp"

namespace spool::distributed {

using namespace detail;

namespace {

Tensor share_of(const Gradients& gradients, const Parameter& parameter, double weight) {
  const DType wide = promote_types(parameter.dtype(), DType::float32);
  const bool counts = weight > 0 && gradients.contains(parameter);
  const Tensor gradient =
      counts ? gradients[parameter].detach().to(wide) : zeros_like(parameter, {wide});
  return gradient.permute(stored_order(parameter));
}

}  // namespace

Gradients Group::average(Gradients gradients, const AverageOptions& options, Location where) {
  const Call call("average", where);
  const NoGrad unrecorded;
  GroupState& s = *state_;
  std::vector<Parameter> parameters;
  Buckets buckets;
  Tensors reached;
  const std::vector<double> weights = s.link.agree([&] {
    parameters = chosen(options, gradients.parameters());
    require_listed(gradients, parameters);
    Plan plan = plan_for(s, "average", parameters, options);
    if (gradients.excess_ != 1)
      plan.lines.push_back(fmt::format("a loss scale of {}", gradients.excess_));
    Tensors parts;
    std::vector<float> is_reached;
    for (const Parameter& parameter : parameters) {
      parts.push_back(share_of(gradients, parameter, options.weight));
      is_reached.push_back(gradients.contains(parameter) ? 1 : 0);
    }
    reached = {tensor(is_reached)};
    buckets = Buckets(parts, s.bucket_bytes);
    return plan;
  });

  const double divisor = agree_to_start(s, parameters, weights);
  for (Tensor& bucket : buckets.flat) bucket = std::move(bucket) / divisor;
  s.transport.exchange(buckets.flat, ReduceOp::sum);

  if (options.parameters) s.transport.exchange(reached, ReduceOp::sum);
  const std::vector<float> counts = reached[0].to_vector<float>();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (counts[i] == 0) continue;
    gradients.put(parameter, from_stored_order(buckets.part(i), parameter));
  }
  return gradients;
}

}  // namespace spool::distributed
