// The optimisers' step: one pass over every parameter, its gradient and its buffers.

#include "cuda/tensor_list.hpp"

namespace spool::cuda {
namespace {

template <class Rule>
struct Entry {
  Rule rule = {};
  Array arrays[4];  ///< The value, the gradient, and the two buffers.
  std::int64_t size = 0;
};

template <class Best, class Rule>
__global__ void update_packs(const __grid_constant__ TensorList<Entry<Rule>> list) {
  list.template share<Best>([]<class Access>(Access, const Entry<Rule>& entry, Steps offsets) {
    const Array* const arrays = entry.arrays;
    for (const std::int64_t at : offsets) {
      typename Access::Loaded loaded[4] = {};
      for (int k = 0; k < 4; ++k) {
        if (arrays[k].present()) loaded[k] = Access::load(arrays[k], at);
      }
      typename Access::Values v[4];
      for (int k = 0; k < 4; ++k) v[k] = loaded[k].values();
      for (int i = 0; i < Access::width; ++i)
        entry.rule.template apply<typename Access::Real>(v[0][i], v[1][i], v[2][i], v[3][i]);
      for (int k = 0; k < 4; ++k) {
        if (k != 1 && arrays[k].present()) Access::store(arrays[k], at, v[k]);
      }
    }
  });
}

/// Applies those updates that have this rule.
template <class Rule>
void update_by(std::span<const ParameterUpdate> updates) {
  std::vector<Entry<Rule>> entries;
  for (const ParameterUpdate& u : updates) {
    if (const Rule* rule = std::get_if<Rule>(&u.rule)) {
      entries.push_back({*rule,
                         {Array(u.value), Array(u.gradient), Array(u.first), Array(u.second)},
                         u.value.numel()});
    }
  }
  in_lists(std::move(entries), [&]<class Access>(Access, const auto& list, Grid grid) {
    // Updates are never in 16 bits.
    using Wide =
        std::conditional_t<std::is_same_v<typename Access::Real, float>, Typed<float>, Access>;
    enqueue(updates.front().value.device(), update_packs<Wide, Rule>, grid, list);
  });
}

}  // namespace

template <>
void compute(const kernel::Update& call) {
  [&]<class... Rules>(const std::variant<Rules...>*) {
    (update_by<Rules>(call.updates), ...);
  }(static_cast<const UpdateRule*>(nullptr));
}

}  // namespace spool::cuda
