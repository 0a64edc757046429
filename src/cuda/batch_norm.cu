// Batch norm on a channels-last tensor, seen as [rows, channels]. A team takes one pack of channels
// down the rows. Each direction is two kernels: one sums, in double, and one applies a line to each
// element.

#include "core/norm_unit.hpp"
#include "core/running_statistics.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// The rows of one pack of channels.
template <class Access>
Split split_of(const Tensor& x) {
  const std::int64_t packs = x.shape()[1] / Access::width;
  return {packs, x.numel() / x.shape()[1], packs, Access::width};
}

/// The offsets of this thread's share of them.
template <class Access>
__device__ Steps rows_of(const Split& split, std::int64_t pack) {
  const Steps rows = split.share(pack);
  return Steps{(rows.first * split.count) + pack, rows.limit * split.count, rows.step * split.count}
      .times(Access::width);
}

/// The vectors that turn x into y, in its arithmetic type.
struct Line {
  Array mean;
  Array spread = {};  ///< The inverse deviation or, if `eps` is not 0, the variance.
  double eps = 0;
  Array weight = {};
  Array bias = {};
  bool rectifies = false;
  Array remainder = {};
  Array unit = {};
};

Line line_of(const BatchStatistics& statistics, const Tensor& weight, const Tensor& bias,
             bool rectifies) {
  return {.mean = Array(statistics.mean),
          .spread = Array(statistics.inverse_deviation),
          .weight = Array(weight),
          .bias = Array(bias),
          .rectifies = rectifies,
          .remainder = Array(statistics.remainder),
          .unit = Array(statistics.unit)};
}

Tensor vector_for(const Tensor& x, const Tensor& t) {
  return t.defined() ? packed(t, row_major(1), arithmetic_type(x.dtype())) : t;
}

template <class T>
__device__ T element_or(const Array& vector, std::int64_t c, T otherwise) {
  return vector.present() ? static_cast<const T*>(vector.data)[c] : otherwise;
}

/// One channel of a line. The gradient applies it again, to see where ReLU was flat.
template <class T>
struct Channel {
  [[nodiscard]] __device__ T centred(T x) const { return (x * unit) - mean - remainder; }
  [[nodiscard]] __device__ T before_relu(T x) const { return (centred(x) * scale) + shift; }
  [[nodiscard]] __device__ T through_relu(bool rectifies, T g, T x) const {
    return rectifies ? formula::ReluGradient()(g, before_relu(x)) : g;
  }

  T mean, remainder, unit, spread, scale, shift;
};

/// Those of a pack. A team that has none gets the first.
template <class Access, class T = typename Access::Real>
__device__ auto channels_of(const Line& line, const Split& split, std::int64_t pack) {
  Pack<Channel<T>, Access::width> all;
#pragma unroll
  for (int i = 0; i < Access::width; ++i) {
    const std::int64_t c = (pack < split.count ? pack * Access::width : 0) + i;
    all[i] = {element_or<T>(line.mean, c, 0),   element_or<T>(line.remainder, c, 0),
              element_or<T>(line.unit, c, 1),   element_or<T>(line.spread, c, 1),
              element_or<T>(line.weight, c, 1), element_or<T>(line.bias, c, 0)};
  }
#pragma unroll
  for (Channel<T>& own : all.lanes) {
    if (line.eps != 0) {
      own.unit = unit_beside(own.mean);
      own.mean *= own.unit;
      own.spread = static_cast<T>(1 / Math<double>::sqrt(own.spread + line.eps) / own.unit);
    }
    own.scale *= own.spread;
  }
  return all;
}

__device__ double variance_of(Sums sums, double rows) {
  return formula::Relu()((sums.weighted / rows) - formula::Square()(sums.plain / rows));
}

/// The centre was the first row of x, so that a large mean cancels nothing.
struct FinishStatistics {
  __device__ void operator()(std::int64_t c, Sums sums) const {
    const bool is_double = x.dtype == DType::float64;
    const auto first = x.get<double>(c);
    if (is_double && !units.present()) {
      line.unit.set(c, norm_unit<double>(variance_of(sums, rows) + eps, first));
      return;
    }
    double offset = sums.plain / rows;
    double variance = variance_of(sums, rows);
    const double unit = is_double ? units.get<double>(c) : norm_unit<float>(variance + eps, first);
    if (!is_double) {
      offset *= unit;
      variance *= unit * unit;
    }
    const double batch_mean = (first * unit) + offset;
    line.unit.set(c, unit);
    line.mean.set(c, batch_mean);
    line.remainder.set(c, (first * unit) - line.mean.get<double>(c) + offset);
    line.spread.set(c, inverse_deviation_of(variance, eps, unit));
    if (!running_mean.present()) return;
    auto kept_mean = running_mean.get<double>(c);
    auto kept_variance = running_var.get<double>(c);
    running.update(kept_mean, kept_variance, batch_mean / unit, variance / unit / unit);
    next_mean.set(c, kept_mean);
    next_var.set(c, kept_variance);
  }

  double rows, eps;
  RunningStatistics running;
  Array x, running_mean, running_var;
  Line line;
  Array next_mean, next_var;
  /// Only float64 can overflow the sums, so it alone has a first run, without these, to find them.
  Array units = {};
};

/// With d the distance of x from its first row, sums d and its square.
template <class Access>
__global__ void sum_values(Split split, const __grid_constant__ FinishStatistics finish) {
  constexpr int width = Access::width;
  for (const std::int64_t pack : split.results()) {
    const std::int64_t c = pack < split.count ? pack * width : 0;
    const double unit = width == 1 ? element_or<double>(finish.units, c, 1) : 1;
    const auto centres = Access::load(finish.x, c).values();
    Pack<Sums, width> sums = {};
    each_pack<Access>(rows_of<Access>(split, pack), finish.x,
                      [&](std::int64_t /*at*/, auto values) {
                        for (int i = 0; i < width; ++i) {
                          const double d = (values[i] * unit) - (centres[i] * unit);
                          sums[i] = AddSums()(sums[i], {d, d * d});
                        }
                      });
    split.join(pack, sums, true, AddSums(), [&](int lane, Sums total) { finish(c + lane, total); });
  }
}

template <class Access>
__global__ void normalize(Split split, Array x, Line line, Array y) {
  for (const std::int64_t pack : split.results()) {
    const auto own = channels_of<Access>(line, split, pack);
    each_pack<Access>(rows_of<Access>(split, pack), x, [&](std::int64_t at, auto values) {
      for (int i = 0; i < Access::width; ++i) {
        const auto plain = own[i].before_relu(values[i]);
        values[i] = line.rectifies ? formula::Relu()(plain) : plain;
      }
      Access::store(y, at, values);
    });
  }
}

struct NormGradients {
  Array x, g;
  Line line;
  Array dweight, dbias, dx;
};

template <class Access>
__global__ void sum_gradients(Split split, const __grid_constant__ NormGradients p) {
  for (const std::int64_t pack : split.results()) {
    const auto own = channels_of<Access>(p.line, split, pack);
    Pack<Sums, Access::width> sums = {};
    each_pack<Access>(
        rows_of<Access>(split, pack), p.x, p.g, [&](std::int64_t /*at*/, auto x, auto g) {
          for (int i = 0; i < Access::width; ++i) {
            const double passed = own[i].through_relu(p.line.rectifies, g[i], x[i]);
            const double normal = own[i].centred(x[i]) * own[i].spread;
            sums[i] = AddSums()(sums[i], {passed, formula::AbsorbingMultiply()(passed, normal)});
          }
        });
    split.join(pack, sums, true, AddSums(), [&](int lane, Sums total) {
      p.dbias.set((pack * Access::width) + lane, total.plain);
      p.dweight.set((pack * Access::width) + lane, total.weighted);
    });
  }
}

/// With n rows, s the inverse deviation and d = x - mean:
///   dx = weight s (g - dbias / n - d s dweight / n)
template <class Access, class T = typename Access::Real>
__global__ void input_gradient(Split split, const __grid_constant__ NormGradients p) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t pack : split.results()) {
    if (pack >= split.count) continue;
    const auto own = channels_of<Access>(p.line, split, pack);
    typename Access::Values slope;
    typename Access::Values level;
#pragma unroll
    for (int i = 0; i < Access::width; ++i) {
      const std::int64_t c = (pack * Access::width) + i;
      slope[i] = element_or<T>(p.dweight, c, 0) / static_cast<T>(split.length);
      level[i] = element_or<T>(p.dbias, c, 0) / static_cast<T>(split.length);
    }
    each_pack<Access>(rows_of<Access>(split, pack), p.x, p.g, [&](std::int64_t at, auto x, auto g) {
      for (int i = 0; i < Access::width; ++i) {
        const T passed = own[i].through_relu(p.line.rectifies, g[i], x[i]);
        const T along = times(slope[i], own[i].centred(x[i]) * own[i].spread);
        g[i] = times(passed - level[i] - along, own[i].scale) * own[i].unit;
      }
      Access::store(p.dx, at, g);
    });
  }
}

}  // namespace

template <>
void compute(const kernel::MeasureBatch& call) {
  const auto& [x, norm, statistics, source] = call;
  const Tensor input = laid_out(x, channels_last(x.shape().size()));
  const Tensor mean = laid_out(norm.running_mean, row_major(1));
  const Tensor var = laid_out(norm.running_var, row_major(1));
  const Line line = line_of(statistics, {}, {}, false);
  with_access(x.shape()[1], arrays_of(input), [&]<class Access>(Access) {
    Split split = split_of<Access>(x);
    const Tensor room = split.room<Pack<Sums, Access::width>>(x.device());
    const Array next_var(statistics.running_var);
    FinishStatistics finish = {static_cast<double>(split.length),
                               norm.eps,
                               RunningStatistics(norm.momentum, split.length, next_var.dtype),
                               Array(input),
                               Array(mean),
                               Array(var),
                               line,
                               Array(statistics.running_mean),
                               next_var};
    if (x.dtype() == DType::float64) {
      enqueue(x.device(), sum_values<Access>, split.grid, split, finish);
      finish.units = line.unit;
    }
    enqueue(x.device(), sum_values<Access>, split.grid, split, finish);
  });
}

template <>
void compute(const kernel::BatchNorm& call) {
  const auto& [x, norm, statistics, no_addend, y] = call;
  if (x.numel() == 0) return;
  const Tensor input = laid_out(x, channels_last(x.shape().size()));
  const Tensor weight = vector_for(x, norm.weight);
  const Tensor bias = vector_for(x, norm.bias);
  const Tensor mean = vector_for(x, norm.running_mean);
  const Tensor var = vector_for(x, norm.running_var);
  const Line line = statistics != nullptr ? line_of(*statistics, weight, bias, norm.rectifies)
                                          : Line{Array(mean),   Array(var),  norm.eps,
                                                 Array(weight), Array(bias), norm.rectifies};
  with_access(x.shape()[1], arrays_of(input, y), [&]<class Access>(Access) {
    const Split split = split_of<Access>(x);
    enqueue(x.device(), normalize<Access>, split.grid, split, Array(input), line, Array(y));
  });
}

template <>
void compute(const kernel::BatchNormGradient& call) {
  const auto& [g, x, norm, statistics, dx, dweight, dbias] = call;
  const Tensor input = laid_out(x, channels_last(x.shape().size()));
  const Tensor gradient = laid_out(g, channels_last(x.shape().size()));
  const Tensor weight = vector_for(x, norm.weight);
  const Tensor bias = vector_for(x, norm.bias);
  const NormGradients p = {
      Array(input),   Array(gradient), line_of(statistics, weight, bias, norm.rectifies),
      Array(dweight), Array(dbias),    Array(dx)};
  with_access(x.shape()[1], arrays_of(input, gradient, dx), [&]<class Access>(Access) {
    Split split = split_of<Access>(x);
    const Tensor room = split.room<Pack<Sums, Access::width>>(x.device());
    enqueue(x.device(), sum_gradients<Access>, split.grid, split, p);
    if (dx.defined()) enqueue(x.device(), input_gradient<Access>, split.grid, split, p);
  });
}

}  // namespace spool::cuda
