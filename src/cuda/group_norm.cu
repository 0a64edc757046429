// Group norm and its relatives. A team takes one group of one sample, which stays in the cache
// between its passes.

#include "core/norm_unit.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// What makes the values of a group normal. They are taken around its first, so that a large mean
/// cancels nothing.
template <class T>
struct Normal {
  [[nodiscard]] __device__ T offset(T x) const { return (x * unit) - (first * unit); }
  __device__ T operator()(T x) const { return (offset(x) - mean) * scale; }

  T first, mean, scale, unit;
};

/// The groups of all samples, numbered in order. A group is runs of neighbours: the channels of
/// each position if those lie `across`, or else the positions of each channel.
template <class Access, class T = typename Access::Real>
struct NormGroups {
  using Values = typename Access::Values;

  NormGroups(const GroupNorm& norm, const Tensor& x, const Tensor& g, const Tensor& statistics)
      : groups(norm.groups),
        channels(x.shape()[1] / norm.groups),
        positions(x.shape()[2]),
        count(x.shape()[0] * groups),
        across(positions == 1 || !x.is_contiguous()),
        centred(norm.centred),
        x(x),
        g(g),
        weight(norm.weight),
        bias(norm.bias),
        statistics(address<T>(statistics)),
        teams(channels * positions / Access::width) {}

  [[nodiscard]] __device__ std::int64_t at(std::int64_t group, std::int64_t i) const {
    if (!across) return (group * channels * positions) + i;
    return (((group / groups * positions) + (i / channels)) * groups * channels) +
           channel(group, i);
  }
  [[nodiscard]] __device__ std::int64_t channel(std::int64_t group, std::int64_t i) const {
    return (group % groups * channels) + (across ? i % channels : i / positions);
  }

  /// The weight or the bias for the pack at element `i` of a group.
  [[nodiscard]] __device__ Values pack_of(const Array& vector, std::int64_t group, std::int64_t i,
                                          T otherwise) const {
    if (!vector.present()) return Values::of(otherwise);
    const T* const first = static_cast<const T*>(vector.data) + channel(group, i);
    return across ? *reinterpret_cast<const Values*>(first) : Values::of(*first);
  }

  [[nodiscard]] __device__ T first_of(std::int64_t group) const {
    return group < count ? Access::get(x, at(group, 0)) : 0;
  }
  [[nodiscard]] __device__ Normal<T> kept_normal(std::int64_t group) const {
    const T* const own = statistics + (group < count ? 3 * group : 0);
    return {centred ? first_of(group) : 0, own[0], own[1], own[2]};
  }

  /// Calls `visit(i, x, g)` for this thread's packs of a group, if there is such a group.
  template <class Visit>
  __device__ void each(std::int64_t group, const Visit& visit) const {
    const std::int64_t packs = group < count ? channels * positions / Access::width : 0;
    in_flight(
        teams.share(0, packs).times(Access::width),
        [&](std::int64_t i) { return Both<Access>::load(x, g, at(group, i)); },
        [&](std::int64_t i, const Both<Access>& loaded) {
          visit(i, loaded.first.values(), loaded.second.values());
        });
  }

  /// The mean over a group of what each thread has summed. The whole block must call it.
  [[nodiscard]] __device__ T mean(const Total<T>& own) const {
    return teams.sum(own) / static_cast<T>(channels * positions);
  }

  Divisor groups;    ///< Of one sample.
  Divisor channels;  ///< Of one group.
  Divisor positions;
  std::int64_t count;
  bool across;
  bool centred;
  Array x, g, weight, bias;
  T* statistics;
  Teams teams;
};

template <class Access, class T = typename Access::Real>
__global__ void normalize_groups(const __grid_constant__ NormGroups<Access> all, double eps,
                                 Array y) {
  using Values = typename Access::Values;
  for (const std::int64_t group : all.teams.results(all.count)) {
    const T first = all.first_of(group);
    Normal<T> own = {all.centred ? first : 0, 0, 1, 1};
    // A team that needs no second look keeps step with its block as one that has no group.
#pragma unroll 1
    for (int look = 0; look < 2; ++look) {
      const bool looks = look == 0 || own.unit != 1;
      const auto mean_of = [&](const auto& term) {
        Total<T> total{};
        all.each(looks ? group : all.count, [&](std::int64_t, const Values& x, const Values&) {
          for (const T value : x.lanes) total += term(own.offset(value));
        });
        return all.mean(total);
      };
      const T centre = all.centred ? mean_of([](T offset) { return offset; }) : 0;
      const T variance = mean_of([&](T offset) { return formula::Square()(offset - centre); });
      if (!looks) continue;
      own.mean = centre;
      own.scale = static_cast<T>(inverse_deviation_of(variance, eps, own.unit));
      if (look == 0) own.unit = norm_unit<T>(variance + eps, first);
    }
    all.each(group, [&](std::int64_t i, Values x, const Values&) {
      const Values weight = all.pack_of(all.weight, group, i, 1);
      const Values bias = all.pack_of(all.bias, group, i, 0);
      for (int k = 0; k < Access::width; ++k) x[k] = (own(x[k]) * weight[k]) + bias[k];
      Access::store(y, all.at(group, i), x);
    });
    if (group >= all.count || !all.teams.leads()) continue;
    all.statistics[3 * group] = own.mean;
    all.statistics[(3 * group) + 1] = own.scale;
    all.statistics[(3 * group) + 2] = own.unit;
  }
}

template <class Access, class T = typename Access::Real>
__global__ void gradient_of_groups(const __grid_constant__ NormGroups<Access> all, Array dx) {
  using Values = typename Access::Values;
  const formula::AbsorbingMultiply times;
  for (const std::int64_t group : all.teams.results(all.count)) {
    const Normal<T> normal = all.kept_normal(group);
    Total<T> plain{};
    Total<T> weighted{};
    all.each(group, [&](std::int64_t i, const Values& x, const Values& g) {
      const Values weight = all.pack_of(all.weight, group, i, 1);
      for (int k = 0; k < Access::width; ++k) {
        plain += times(g[k], weight[k]);
        weighted += times(times(g[k], weight[k]), normal(x[k]));
      }
    });
    const T level = all.centred ? all.mean(plain) : 0;
    const T along = all.mean(weighted);
    all.each(group, [&](std::int64_t i, const Values& x, Values g) {
      const Values weight = all.pack_of(all.weight, group, i, 1);
      for (int k = 0; k < Access::width; ++k) {
        const T rest = times(g[k], weight[k]) - level - times(along, normal(x[k]));
        g[k] = times(rest, normal.scale) * normal.unit;
      }
      Access::store(dx, all.at(group, i), g);
    });
  }
}

/// Sums each channel over all positions of all samples.
template <class Access, class T = typename Access::Real>
__global__ void gradient_of_affine(const __grid_constant__ NormGroups<Access> all, Split split,
                                   T* daffine) {
  struct Loaded {
    Both<Access> packs;
    Normal<T> normal;
  };
  const std::int64_t channels = all.groups * all.channels;
  for (const std::int64_t result : split.results()) {
    const std::int64_t c = all.across ? result * Access::width : result;
    const auto load = [&](std::int64_t i) {
      const std::int64_t sample = i / all.positions;
      const std::int64_t at =
          all.across ? (i * channels) + c : (((sample * (channels - 1)) + c) * all.positions) + i;
      return Loaded{Both<Access>::load(all.x, all.g, at),
                    all.kept_normal((sample * all.groups) + (c / all.channels))};
    };
    Pack<Sums, Access::width> sums = {};
    in_flight<2>(split.share(result).times(all.across ? 1 : Access::width), load,
                 [&](std::int64_t /*i*/, const Loaded& loaded) {
                   const auto x = loaded.packs.first.values();
                   const auto g = loaded.packs.second.values();
                   for (int k = 0; k < Access::width; ++k) {
                     const T term = formula::AbsorbingMultiply()(g[k], loaded.normal(x[k]));
                     sums[k] = AddSums()(sums[k], {g[k], term});
                   }
                 });
    split.join(result, sums, all.across, AddSums(), [&](int lane, Sums total) {
      daffine[c + lane] = static_cast<T>(total.weighted);
      daffine[channels + c + lane] = static_cast<T>(total.plain);
    });
  }
}

/// Calls `run(groups)`. `g` may be undefined.
template <class Run>
void with_groups(const GroupNorm& norm, const Tensor& x, const Tensor& g, const Tensor& statistics,
                 const Run& run) {
  const bool across = x.shape()[2] == 1 || !x.is_contiguous();
  const bool are_aligned = is_aligned(Array(norm.weight).data) && is_aligned(Array(norm.bias).data);
  with_access(!across ? x.shape()[2] : (are_aligned ? x.shape()[1] / norm.groups : 1),
              arrays_of(x, g),
              [&]<class Access>(Access) { run(NormGroups<Access>(norm, x, g, statistics)); });
}

}  // namespace

template <>
void compute(const kernel::GroupNorm& call) {
  with_groups(call.norm, call.x, {}, call.statistics,
              [&]<class Access>(const NormGroups<Access>& all) {
                enqueue(call.x.device(), normalize_groups<Access>, all.teams.grid_for(all.count),
                        all, call.norm.eps, Array(call.out));
              });
}

template <>
void compute(const kernel::GroupNormGradient& call) {
  const auto& [norm, g, x, statistics, dx, daffine] = call;
  with_groups(norm, x, g, statistics, [&]<class Access>(const NormGroups<Access>& all) {
    enqueue(x.device(), gradient_of_groups<Access>, all.teams.grid_for(all.count), all, Array(dx));
    if (!daffine.defined()) return;
    const int lanes = all.across ? Access::width : 1;
    const std::int64_t results = x.shape()[1] / lanes;
    Split split(results, x.numel() / results / Access::width, all.across ? results : 1, lanes);
    const Tensor room = split.room<Pack<Sums, Access::width>>(x.device());
    enqueue(x.device(), gradient_of_affine<Access>, split.grid, all, split,
            address<typename Access::Real>(daffine));
  });
}

}  // namespace spool::cuda
