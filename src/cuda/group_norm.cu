// Group norm and its relatives. A team takes one group of one sample, which stays in the cache
// between its passes.

#include "core/norm_unit.hpp"
#include "cuda/cuda_backend.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {

namespace {

/// The groups of all samples, numbered in order, and the teams for them.
template <class T>
struct NormGroups {
  NormGroups(const GroupNorm& norm, const Tensor& x, const Tensor& statistics)
      : groups(norm.groups),
        count(x.shape()[0] * groups),
        channels(x.shape()[1] / groups),
        positions(x.shape()[2]),
        is_row_major(x.is_contiguous()),
        centred(norm.centred),
        eps(norm.eps),
        x(address<T>(x)),
        weight(norm.weight.defined() ? address<T>(norm.weight) : nullptr),
        bias(norm.bias.defined() ? address<T>(norm.bias) : nullptr),
        statistics(address<T>(statistics)),
        teams(channels * positions) {}

  /// 0 for a team that has no group.
  [[nodiscard]] __device__ std::int64_t size_of(std::int64_t group) const {
    return group < count ? channels * positions : 0;
  }

  /// The channel of a group's element number `i`, and its offset.
  [[nodiscard]] __device__ std::int64_t channel(std::int64_t group, std::int64_t i) const {
    return (group % groups * channels) + (is_row_major ? i / positions : i % channels);
  }
  [[nodiscard]] __device__ std::int64_t at(std::int64_t group, std::int64_t i) const {
    if (is_row_major) return (group * channels * positions) + i;
    return (((group / groups * positions) + (i / channels)) * groups * channels) +
           channel(group, i);
  }

  /// Values are taken around the group's first, so that a large mean cancels nothing.
  [[nodiscard]] __device__ T offset(std::int64_t group, std::int64_t i, T unit) const {
    return (x[at(group, i)] * unit) - (centred ? x[at(group, 0)] * unit : 0);
  }
  [[nodiscard]] __device__ T weight_of(std::int64_t group, std::int64_t i) const {
    return weight != nullptr ? weight[channel(group, i)] : 1;
  }

  /// The mean of `term(i)` over a group. The whole block must call it.
  template <class Term>
  __device__ T mean(std::int64_t group, const Term& term) const {
    return teams.sum<T>(size_of(group), term) / static_cast<T>(channels * positions);
  }

  struct Moments {
    T mean;
    T variance;
  };

  /// Those of a group's offsets. The whole block must call it.
  [[nodiscard]] __device__ Moments moments(std::int64_t group, T unit) const {
    const T centre =
        centred ? mean(group, [&](std::int64_t i) { return offset(group, i, unit); }) : 0;
    return {centre, mean(group, [&](std::int64_t i) {
              return formula::Square()(offset(group, i, unit) - centre);
            })};
  }

  std::int64_t groups;  ///< Of one sample.
  std::int64_t count;
  std::int64_t channels;  ///< Of one group.
  std::int64_t positions;
  bool is_row_major;
  bool centred;
  double eps;
  const T* x;
  const T* weight;
  const T* bias;
  T* statistics;
  Teams teams;
};

template <class T>
__global__ void normalize_groups(NormGroups<T> all, T* y) {
  for (const std::int64_t group : all.teams.results(all.count)) {
    const auto plain = all.moments(group, 1);
    const T unit =
        group < all.count ? norm_unit<T>(plain.variance + all.eps, all.x[all.at(group, 0)]) : 1;
    // A team that needs no second look keeps step with its block as one that has no group.
    const auto scaled = all.moments(unit != 1 ? group : all.count, unit);
    const auto own = unit != 1 ? scaled : plain;
    const T mean = own.mean;
    const auto scale = static_cast<T>(inverse_deviation_of(own.variance, all.eps, unit));
    for (const std::int64_t i : all.teams.share(0, all.size_of(group))) {
      y[all.at(group, i)] =
          ((all.offset(group, i, unit) - mean) * scale * all.weight_of(group, i)) +
          (all.bias != nullptr ? all.bias[all.channel(group, i)] : 0);
    }
    if (group >= all.count || !all.teams.leads()) continue;
    all.statistics[3 * group] = mean;
    all.statistics[(3 * group) + 1] = scale;
    all.statistics[(3 * group) + 2] = unit;
  }
}

/// Also writes the terms of the weight's gradient, unless `terms` is null.
template <class T>
__global__ void gradient_of_groups(NormGroups<T> all, const T* g, T* dx, T* terms) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t group : all.teams.results(all.count)) {
    const T scale = group < all.count ? all.statistics[(3 * group) + 1] : 0;
    const T unit = group < all.count ? all.statistics[(3 * group) + 2] : 1;
    const auto normal = [&](std::int64_t i) {
      return (all.offset(group, i, unit) - all.statistics[3 * group]) * scale;
    };
    const auto weighted = [&](std::int64_t i) {
      return times(g[all.at(group, i)], all.weight_of(group, i));
    };
    const T level = all.centred ? all.mean(group, weighted) : 0;
    const T along = all.mean(group, [&](std::int64_t i) { return times(weighted(i), normal(i)); });
    for (const std::int64_t i : all.teams.share(0, all.size_of(group))) {
      dx[all.at(group, i)] = times(weighted(i) - level - times(along, normal(i)), scale) * unit;
      if (terms != nullptr) terms[all.at(group, i)] = times(g[all.at(group, i)], normal(i));
    }
  }
}

}  // namespace

template <>
void compute(const kernel::GroupNorm& call) {
  const auto& [norm, x, statistics, y] = call;
  with_real(x.dtype(), [&]<class T>(T) {
    const NormGroups<T> all(norm, x, statistics);
    enqueue(x.device(), normalize_groups<T>, all.teams.grid_for(all.count), all, address<T>(y));
  });
}

template <>
void compute(const kernel::GroupNormGradient& call) {
  const auto& [norm, g, x, statistics, dx, daffine] = call;
  const Tensor terms = daffine.defined() ? allocate_like(x, x.dtype()) : Tensor();
  with_real(x.dtype(), [&]<class T>(T) {
    const NormGroups<T> all(norm, x, statistics);
    enqueue(x.device(), gradient_of_groups<T>, all.teams.grid_for(all.count), all, address<T>(g),
            address<T>(dx), terms.defined() ? address<T>(terms) : nullptr);
  });
  if (!daffine.defined()) return;
  const std::int64_t channels = x.shape()[1];
  launch(kernel::Reduce{
      Reducer::sum, terms, {0, 2}, view_of(daffine, {1, channels, 1}, {channels, 1, 1})});
  launch(kernel::Reduce{
      Reducer::sum, g, {0, 2}, view_of(daffine, {1, channels, 1}, {channels, 1, 1}, channels)});
}

}  // namespace spool::cuda
