#include "distributed/averaging.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

std::vector<std::uint64_t> serials_of(const std::vector<Parameter>& parameters) {
  std::vector<std::uint64_t> serials;
  serials.reserve(parameters.size());
  for (const Parameter& parameter : parameters) serials.push_back(cell_of(parameter).serial);
  std::ranges::sort(serials);
  return serials;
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

Dims stored_order(const Parameter& parameter) {
  const Shape strides = parameter.strides();
  Dims order = parameter.shape();
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(-strides[d], d); });
  return order;
}

Tensor from_stored_order(const Tensor& flat, const Parameter& parameter) {
  const Dims order = stored_order(parameter);
  Shape shape = order;
  Dims inverse = order;
  for (std::size_t d = 0; d < order.size(); ++d) {
    shape[d] = parameter.size(order[d]);
    inverse[order[d]] = static_cast<std::int64_t>(d);
  }
  return flat.reshape(shape).permute(inverse);
}

std::vector<Parameter> chosen(const distributed::AverageOptions& options,
                              std::vector<Parameter> otherwise) {
  if (!(options.weight >= 0 && std::isfinite(options.weight)))
    fail<ValueError>(fmt::format("weight is {}, but must be 0 or more", options.weight));
  std::vector<Parameter> parameters = options.parameters.value_or(std::move(otherwise));
  if (!std::ranges::all_of(parameters, &Parameter::defined))
    fail<ValueError>("a parameter is undefined");
  std::erase_if(parameters, [](const Parameter& parameter) { return !parameter.trainable(); });
  return parameters;
}

Plan plan_for(GroupState& s, const char* call, const std::vector<Parameter>& parameters,
              const distributed::AverageOptions& options) {
  Plan plan = {{s.with_buckets(call)}, options.weight};
  plan.fix = "build the same model on every rank; if a loss may skip layers, pass .parameters";
  for (const Parameter& parameter : parameters) {
    const Dims order = stored_order(parameter);
    plan.lines.push_back(s.transport.line_for(parameter.name(), parameter) +
                         (std::ranges::is_sorted(order) ? "" : " in order " + to_string(order)));
  }
  if (options.parameters) plan.lines.emplace_back("a list of .parameters");
  if (!s.compared.contains(serials_of(parameters)))
    plan.lines.emplace_back("parameters that are new to it");
  return plan;
}

void require_listed(const Gradients& gradients, const std::vector<Parameter>& parameters) {
  const std::vector<std::uint64_t> listed = serials_of(parameters);
  for (const Parameter& other : gradients.parameters()) {
    const Cell& cell = cell_of(other);
    const auto shares_optimizer = [&](const Parameter& p) {
      return cell_of(p).optimizers == cell.optimizers;
    };
    if (cell.optimizers == 0 || !other.trainable() ||
        std::ranges::binary_search(listed, cell.serial) ||
        std::ranges::none_of(parameters, shares_optimizer))
      continue;
    fail<ValueError>(
        fmt::format("{} has a gradient but is not in .parameters, so its optimiser would move it "
                    "differently on each rank",
                    cell.name),
        {.fix =
             "list it too; or, if each rank should have its own, give it an optimiser of its own"});
  }
}

double agree_to_start(GroupState& s, const std::vector<Parameter>& parameters,
                      const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (total == 0) s.link.agree([]() -> Plan { fail<ValueError>("every rank's weight is 0"); });
  if (!s.compared.contains(serials_of(parameters))) {
    s.link.agree([&] { return checksums_of(parameters); });
    s.compared.insert(serials_of(parameters));
  }
  const double own = weights[s.link.rank()];
  return own > 0 ? total / own : 1;
}

}  // namespace spool::detail
