// Batch norm on a channels-last tensor, seen as [rows, channels]. A team takes one pack of channels
// down one piece of the rows. Each direction is three kernels: one sums the pieces, in double; one
// combines them for each channel; and one applies a line to each element.

#include "core/norm_unit.hpp"
#include "core/running_statistics.hpp"
#include "cuda/array.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// Few, since a thread's loads wait for one another, and small layers should still fill the GPU.
constexpr std::int64_t rows_per_thread = 4;

struct Table {
  explicit Table(const Tensor& t)
      : channels(t.shape()[1]),
        rows(t.numel() / channels),
        packs(ceil_div(channels, pack_size)),
        teams(rows, packs),
        grid(teams.grid_for(packs)) {
    grid.pieces = pieces_for(rows, teams, grid, rows_per_thread);
  }

  std::int64_t channels;
  std::int64_t rows;
  std::int64_t packs;
  Teams teams;
  Grid grid;
};

/// The vectors that turn x into y.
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

/// One pack of a line. The gradient applies it again, to see where ReLU was flat.
template <class T>
struct LinePack {
  __device__ LinePack(const Line& line, std::int64_t c, int count) : rectifies(line.rectifies) {
    const auto load_or = [&](const Array& vector, T otherwise) {
      return vector.present() && count > 0 ? vector.load<T>(c, count) : pack_of(otherwise);
    };
    mean = load_or(line.mean, 0);
    remainder = load_or(line.remainder, 0);
    unit = load_or(line.unit, 1);
    spread = load_or(line.spread, 1);
    scale = load_or(line.weight, 1);
    shift = load_or(line.bias, 0);
    for (int i = 0; i < pack_size; ++i) {
      if (line.eps != 0) {
        unit[i] = unit_beside(mean[i]);
        mean[i] *= unit[i];
        spread[i] = static_cast<T>(1 / Math<double>::sqrt(spread[i] + line.eps) / unit[i]);
      }
      scale[i] *= spread[i];
    }
  }

  [[nodiscard]] __device__ T centred(int i, T x) const {
    return (x * unit[i]) - mean[i] - remainder[i];
  }
  [[nodiscard]] __device__ T before_relu(int i, T x) const {
    return (centred(i, x) * scale[i]) + shift[i];
  }
  [[nodiscard]] __device__ T output(int i, T x) const {
    return rectifies ? formula::Relu()(before_relu(i, x)) : before_relu(i, x);
  }
  [[nodiscard]] __device__ T through_relu(int i, T g, T x) const {
    return rectifies ? formula::ReluGradient()(g, before_relu(i, x)) : g;
  }

  Pack<T> mean, remainder, unit, spread, scale, shift;
  bool rectifies;
};

/// With d the distance of x from a centre, in deviations if those are known, the sums of a and of a
/// d.
struct Sums {
  double plain;
  double weighted;
};

struct AddSums {
  __device__ Sums operator()(Sums a, Sums b) const {
    return {a.plain + b.plain, a.weighted + b.weighted};
  }
};

/// Writes `partial` [channels, pieces]. `a` is `g` if that is present, and otherwise d. The
/// centres are the means of `line`, which without `g` are not yet in its units.
template <class T>
__global__ void sum_pieces(Table table, Array x, Line line, Array g, Sums* partial) {
  for (const std::int64_t pack : table.teams.results(table.packs)) {
    const std::int64_t c = pack * pack_size;
    const int count = lanes_from(c, table.channels);
    const LinePack<T> own(line, c, count);
    Sums sums[pack_size] = {};
    for (const std::int64_t row : table.teams.share_of_piece(count > 0 ? table.rows : 0)) {
      const std::int64_t at = (row * table.channels) + c;
      const Pack<T> values = x.load<T>(at, count);
      const Pack<T> slopes = g.present() ? g.load<T>(at, count) : Pack<T>{};
      for (int i = 0; i < pack_size; ++i) {
        const double centre = g.present() ? double{own.mean[i]} + own.remainder[i]
                                          : double{own.mean[i]} * own.unit[i];
        const double d = (double{values[i]} * own.unit[i]) - centre;
        const double a = g.present() ? own.through_relu(i, slopes[i], values[i]) : d;
        sums[i] = AddSums()(sums[i], {a, formula::AbsorbingMultiply()(a, d * own.spread[i])});
      }
    }
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      const Sums total = table.teams.combine(sums[i], AddSums());
      if (i < count && table.teams.leads()) partial[((c + i) * gridDim.y) + blockIdx.y] = total;
    }
  }
}

/// Calls `finish(channel, sums)` once for each channel.
template <class Finish>
__global__ void finish_channels(Table table, Teams teams, const Sums* partial, Finish finish) {
  const int pieces = table.grid.pieces;
  for (const std::int64_t c : teams.results(table.channels)) {
    Sums sums = {0, 0};
    for (const std::int64_t piece : teams.share(0, c < table.channels ? pieces : 0))
      sums = AddSums()(sums, partial[(c * pieces) + piece]);
    sums = teams.combine(sums, AddSums());
    if (c < table.channels && teams.leads()) finish(c, sums);
  }
}

template <class Finish>
void sum_channels(const Tensor& x, const Line& line, const Tensor& g, const Finish& finish) {
  const Table table(x);
  const Tensor partial = scratch<Sums>(table.channels * table.grid.pieces, x.device());
  with_real(x.dtype(), [&]<class T>(T) {
    enqueue(x.device(), sum_pieces<T>, table.grid, table, Array(x), line, Array(g),
            address<Sums>(partial));
  });
  const Teams teams(table.grid.pieces);
  enqueue(x.device(), finish_channels<Finish>, teams.grid_for(table.channels), table, teams,
          address<Sums>(partial), finish);
}

__device__ double variance_of(Sums sums, double rows) {
  return formula::Relu()((sums.weighted / rows) - formula::Square()(sums.plain / rows));
}

/// Only float64 can overflow the sums, so it alone needs its units before they are taken.
struct FinishUnits {
  __device__ void operator()(std::int64_t c, Sums sums) const {
    unit.set(c, norm_unit<double>(variance_of(sums, rows) + eps, x.get<double>(c)));
  }

  double rows, eps;
  Array x, unit;
};

/// The centre was the first row of x, so that a large mean cancels nothing.
struct FinishStatistics {
  __device__ void operator()(std::int64_t c, Sums sums) const {
    const bool is_double = x.dtype == DType::float64;
    const auto first = x.get<double>(c);
    double offset = sums.plain / rows;
    double variance = variance_of(sums, rows);
    const double unit =
        is_double ? line.unit.get<double>(c) : norm_unit<float>(variance + eps, first);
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
};

struct FinishGradients {
  __device__ void operator()(std::int64_t c, Sums sums) const {
    dbias.set(c, sums.plain);
    dweight.set(c, sums.weighted);
  }

  Array dweight, dbias;
};

template <class T>
__global__ void normalize(Table table, Array x, Line line, Array y) {
  for (const std::int64_t pack : table.teams.results(table.packs)) {
    const std::int64_t c = pack * pack_size;
    const int count = lanes_from(c, table.channels);
    if (count <= 0) continue;
    const LinePack<T> own(line, c, count);
    for (const std::int64_t row : table.teams.share_of_piece(table.rows)) {
      Pack<T> values = x.load<T>((row * table.channels) + c, count);
      for (int i = 0; i < pack_size; ++i) values[i] = own.output(i, values[i]);
      y.store((row * table.channels) + c, values, count);
    }
  }
}

/// With n rows, s the inverse deviation and d = x - mean:
///   dx = weight s (g - dbias / n - d s dweight / n)
template <class T>
__global__ void input_gradient(Table table, Array x, Array g, Line line, Array dweight, Array dbias,
                               Array dx) {
  const formula::AbsorbingMultiply times;
  for (const std::int64_t pack : table.teams.results(table.packs)) {
    const std::int64_t c = pack * pack_size;
    const int count = lanes_from(c, table.channels);
    if (count <= 0) continue;
    const LinePack<T> own(line, c, count);
    Pack<T> slope = dweight.load<T>(c, count);
    Pack<T> level = dbias.load<T>(c, count);
    for (int i = 0; i < pack_size; ++i) {
      slope[i] /= static_cast<T>(table.rows);
      level[i] /= static_cast<T>(table.rows);
    }
    for (const std::int64_t row : table.teams.share_of_piece(table.rows)) {
      const std::int64_t at = (row * table.channels) + c;
      const Pack<T> values = x.load<T>(at, count);
      Pack<T> out = g.load<T>(at, count);
      for (int i = 0; i < pack_size; ++i) {
        const T passed = own.through_relu(i, out[i], values[i]);
        const T along = times(slope[i], own.centred(i, values[i]) * own.spread[i]);
        out[i] = times(passed - level[i] - along, own.scale[i]) * own.unit[i];
      }
      dx.store(at, out, count);
    }
  }
}

}  // namespace

template <>
void compute(const kernel::BatchNorm& call) {
  const auto& [x, norm, statistics, y] = call;
  if (x.numel() == 0) return;
  const Table table(x);
  const Tensor input = laid_out(x, channels_last(x.shape().size()));
  const Tensor weight = laid_out(norm.weight, row_major(1));
  const Tensor bias = laid_out(norm.bias, row_major(1));
  const Tensor running_mean = laid_out(norm.running_mean, row_major(1));
  const Tensor running_var = laid_out(norm.running_var, row_major(1));
  Line line = {Array(running_mean), Array(running_var), norm.eps,
               Array(weight),       Array(bias),        norm.rectifies};
  if (statistics != nullptr) {
    line = line_of(*statistics, weight, bias, norm.rectifies);
    const auto rows = static_cast<double>(table.rows);
    Line centres = {Array(input)};
    if (x.dtype() == DType::float64) {
      sum_channels(input, centres, {}, FinishUnits{rows, norm.eps, Array(input), line.unit});
      centres.unit = line.unit;
    }
    const Array next_var(statistics->running_var);
    sum_channels(input, centres, {},
                 FinishStatistics{rows, norm.eps,
                                  RunningStatistics(norm.momentum, table.rows, next_var.dtype),
                                  Array(input), Array(running_mean), Array(running_var), line,
                                  Array(statistics->running_mean), next_var});
  }
  with_real(x.dtype(), [&]<class T>(T) {
    enqueue(x.device(), normalize<T>, table.grid, table, Array(input), line, Array(y));
  });
}

template <>
void compute(const kernel::BatchNormGradient& call) {
  const auto& [g, x, norm, statistics, dx, dweight, dbias] = call;
  const Tensor input = laid_out(x, channels_last(x.shape().size()));
  const Tensor gradient = laid_out(g, channels_last(x.shape().size()));
  const Tensor weight = laid_out(norm.weight, row_major(1));
  const Tensor bias = laid_out(norm.bias, row_major(1));
  const Line line = line_of(statistics, weight, bias, norm.rectifies);
  sum_channels(input, line, gradient, FinishGradients{Array(dweight), Array(dbias)});
  if (!dx.defined()) return;
  const Table table(x);
  with_real(x.dtype(), [&]<class T>(T) {
    enqueue(x.device(), input_gradient<T>, table.grid, table, Array(input), Array(gradient), line,
            Array(dweight), Array(dbias), Array(dx));
  });
}

}  // namespace spool::cuda
