// The optimisers' step: one pass over every parameter, its gradient and its buffers.

#include <vector>

#include "cuda/tensor_list.hpp"

namespace spool::cuda {
namespace {

template <class Rule>
struct Entry {
  Rule rule = {};
  void* value = nullptr;
  void* gradient = nullptr;
  void* first = nullptr;
  void* second = nullptr;
  std::int64_t size = 0;
  DType dtype = DType::float32;
};

template <class T, class Rule>
__global__ void update_packs(const __grid_constant__ TensorList<Entry<Rule>> list) {
  const auto place = list.place();
  if (place.count <= 0) return;
  const Entry<Rule>& entry = place.entry;
  const auto load = [&](void* data) {
    return data != nullptr ? Array(data, entry.dtype).load<T>(place.start, place.count) : Pack<T>{};
  };
  const auto store = [&](void* data, const Pack<T>& values) {
    if (data != nullptr) Array(data, entry.dtype).store(place.start, values, place.count);
  };
  const Pack<T> gradient = load(entry.gradient);
  Pack<T> value = load(entry.value);
  Pack<T> first = load(entry.first);
  Pack<T> second = load(entry.second);
  const Rule rule = entry.rule;
  for (int i = 0; i < pack_size; ++i)
    rule.template apply<T>(value[i], gradient[i], first[i], second[i]);
  store(entry.value, value);
  store(entry.first, first);
  store(entry.second, second);
}

/// Applies those updates that have this rule and compute in `T`.
template <class T, class Rule>
void update_kind(std::span<const ParameterUpdate> updates) {
  std::vector<Entry<Rule>> entries;
  for (const ParameterUpdate& u : updates) {
    const Rule* rule = std::get_if<Rule>(&u.rule);
    if (rule == nullptr || arithmetic_type(u.value.dtype()) != dtype_of<T>) continue;
    entries.push_back({*rule, address(u.value), address(u.gradient), Array(u.first).data,
                       Array(u.second).data, u.value.numel(), u.value.dtype()});
  }
  enqueue_over(updates.front().value.device(), update_packs<T, Rule>, entries);
}

template <class... Rules>
void update_each_kind(std::span<const ParameterUpdate> updates,
                      const std::variant<Rules...>& /*any*/) {
  (update_kind<float, Rules>(updates), ...);
  (update_kind<double, Rules>(updates), ...);
}

}  // namespace

template <>
void compute(const kernel::Update& call) {
  const auto& [updates] = call;
  if (!updates.empty()) update_each_kind(updates, updates.front().rule);
}

}  // namespace spool::cuda
