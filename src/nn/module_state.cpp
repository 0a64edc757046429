// Replacing a module's values. Every new value is made before any is stored, so a failure changes
// nothing.

#include <algorithm>
#include <set>
#include <unordered_map>

#include "autograd/lineage.hpp"
#include "autograd/sweep_checks.hpp"
#include "core/backend.hpp"
#include "core/cell.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"
#include "spool/nn/module.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::nn {

using namespace detail;

namespace {

std::vector<const Cell*> cells_of(const NamedParameters& keys) {
  std::vector<const Cell*> cells;
  cells.reserve(keys.size());
  for (const auto& [name, parameter] : keys) cells.push_back(&cell_of(parameter));
  return cells;
}

template <class Convert>
void convert_all(const NamedParameters& keys, const Convert& convert) {
  Tracing::refuse_assignment("a module");
  std::unordered_map<Cell*, Tensor> values;
  for (const auto& [name, parameter] : keys) {
    Cell& cell = cell_of(parameter);
    if (!values.contains(&cell)) values[&cell] = convert(cell);
  }
  const CellsLock lock(cells_of(keys));
  for (auto& [cell, value] : values) cell->swap_value(value);
}

bool same_values(const Tensor& a, const Tensor& b) {
  return all(logical_or(a == b, logical_and(isnan(a), isnan(b)))).item<bool>();
}

/// What `longer` has in front of `shorter`, if that is whole names such as "module.".
std::string prefix_between(const std::string& longer, const std::string& shorter) {
  return longer.ends_with("." + shorter) ? longer.substr(0, longer.size() - shorter.size()) : "";
}

[[noreturn]] void refuse_keys(const std::vector<std::string>& missing,
                              const std::vector<std::string>& extra) {
  std::string message = missing.empty() ? "" : "the state lacks " + describe_some(missing);
  if (!extra.empty())
    message += fmt::format("{}the module has no {}", missing.empty() ? "" : ", and ",
                           describe_some(extra));
  std::string fix =
      "build the module that was saved, or leave a part out with {.skip = {\"name.\"}}";
  for (std::size_t i = 0; !missing.empty() && i < extra.size(); ++i) {
    if (const std::string prefix = prefix_between(extra[i], missing[0]); !prefix.empty()) {
      fix = fmt::format("the state's keys have the prefix \"{}\"; remove it with strip_prefix",
                        prefix);
    } else if (const std::string lacking = prefix_between(missing[0], extra[i]); !lacking.empty()) {
      fix = fmt::format("the module's keys have the prefix \"{}\"; load into that child, or add it",
                        lacking);
    }
  }
  fail<ValueError>(message, {.fix = fix});
}

/// `given` as a value for `cell`.
Tensor checked_value(const std::string& key, const Tensor& given, const Cell& cell) {
  if (!given.defined()) fail<ValueError>(fmt::format("{} is undefined", key));
  if (!cell.is_buffer) require_assignable(key, given);
  require_update_by_hand(cell, given);
  const Tensor present = cell.read();
  const Details both = {.tensors = {{"state", given}, {"module", present}}};
  if (given.shape() != present.shape()) {
    fail<ShapeError>(
        fmt::format("{} is {} in the state but {} in the module", key, given.shape(),
                    present.shape()),
        {both.tensors,
         fmt::format("build the module that was saved, or pass {{.skip = {{\"{}\"}}}}", key)});
  }
  Tensor value = conformed(given, present);
  if (given.dtype() == value.dtype()) return value;
  // Rounding one float to another is expected. Losing a fraction or overflowing is not.
  const Tensor back = conformed(value, given);
  const bool kept = is_floating_point(value.dtype())
                        ? same_values(isfinite(back), isfinite(given.detach()))
                        : same_values(back, given.detach());
  if (!kept)
    fail<DTypeError>(fmt::format("{} has values that {} cannot hold", key, value.dtype()), both);
  return value;
}

}  // namespace

StateDict Module::state_dict() const {
  if (Tracing::active != nullptr && Tracing::active->parameters_vary)
    Tracing::give_up("takes a snapshot of parameters", "read them from named_parameters()");
  StateDict state;
  const NamedParameters keys = every_key();
  const CellsLock lock(cells_of(keys));
  for (const auto& [name, parameter] : keys) state[name] = cell_of(parameter).value;
  return state;
}

UnmatchedKeys Module::load_state_dict(const StateDict& state, const LoadStateOptions& options,
                                      Location where) {
  const Call call("load_state_dict", where);
  const auto is_skipped = [&](const std::string& key) {
    return std::ranges::any_of(options.skip,
                               [&](const std::string& prefix) { return key.starts_with(prefix); });
  };
  NamedParameters keys = every_key();
  for (const std::string& prefix : options.skip) {
    const auto matches = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (std::ranges::none_of(keys, matches) && std::ranges::none_of(state, matches)) {
      fail<ValueError>(fmt::format("no key starts with \"{}\", so it would skip nothing", prefix));
    }
  }
  std::erase_if(keys, [&](const auto& key) { return is_skipped(key.first); });

  std::set<std::string> own;
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::set<const Cell*> given;  // Files often hold a tied parameter under only one of its keys.
  for (const auto& [key, parameter] : keys) {
    own.insert(key);
    if (state.contains(key)) given.insert(&cell_of(parameter));
  }
  for (const auto& [key, parameter] : keys) {
    if (!given.contains(&cell_of(parameter))) missing.push_back(key);
  }
  for (const auto& [key, value] : state) {
    if (!own.contains(key) && !is_skipped(key)) extra.push_back(key);
  }
  const bool must_match = options.strict || given.empty();
  if (must_match && (!missing.empty() || !extra.empty())) refuse_keys(missing, extra);
  std::erase_if(keys, [&](const auto& key) { return !state.contains(key.first); });

  Tracing::refuse_assignment("a module");
  std::unordered_map<Cell*, std::pair<std::string, Tensor>> values;
  for (const auto& [key, parameter] : keys) {
    const Tensor value = checked_value(key, state.at(key), cell_of(parameter));
    const auto [first, is_new] = values.try_emplace(&cell_of(parameter), key, value);
    if (!is_new && !same_values(first->second.second, value)) {
      fail<ValueError>(fmt::format("{} and {} are tied, but the state gives them different values",
                                   first->second.first, key));
    }
  }
  const CellsLock lock(cells_of(keys));
  for (auto& [cell, loaded] : values) cell->swap_value(loaded.second);
  return {missing, extra};
}

void Module::to(Device device, Location where) {
  const Call call("to", where);
  convert_all(every_key(), [&](const Cell& cell) {
    const Tensor value = cell.read();
    const Tensor moved = value.to(device);
    // Filters that lay as one backend wants them are laid as the other does.
    const std::size_t rank = value.shape().size();
    const bool is_filters = (rank == 4 || rank == 5) &&
                            has_order(value, backend_for(value.device()).filter_order(rank));
    return is_filters ? packed(moved, backend_for(device).filter_order(rank), moved.dtype())
                      : moved;
  });
}

void Module::to(DType dtype, Location where) {
  const Call call("to", where);
  if (!is_floating_point(dtype))
    fail<DTypeError>(fmt::format("a module cannot be {}: parameters are floating-point", dtype));
  convert_all(every_key(), [&](const Cell& cell) {
    Tensor value = cell.read();
    if (!is_floating_point(value.dtype())) return value;
    return value.to(cell.accumulates ? arithmetic_type(dtype) : dtype);
  });
}

}  // namespace spool::nn
