// Batch norm. Each direction is two passes over a table of channels.

#include "core/norm_unit.hpp"
#include "core/running_statistics.hpp"
#include "cpu/fused/moments.hpp"
#include "cpu/runtime/cpu_backend.hpp"

namespace spool::cpu {

namespace {

/// A vector's values, or `otherwise` for each channel if it is undefined.
std::vector<double> values_of(const Tensor& vector, std::int64_t channels, double otherwise) {
  return vector.defined() ? vector.to_vector<double>() : std::vector<double>(channels, otherwise);
}

void write_values(const std::vector<double>& values, const Tensor& out) {
  launch(kernel::Copy{
      wrap(values.data(), out.shape(), {1}, DType::float64, out.device(), nullptr, true), out});
}

void update_running(const BatchNorm& norm, const Totals& batch, Table table,
                    const BatchStatistics& out) {
  const std::vector<double> unit = out.unit.to_vector<double>();
  std::vector<double> mean = norm.running_mean.to_vector<double>();
  std::vector<double> variance = norm.running_var.to_vector<double>();
  const RunningStatistics running(norm.momentum, table.rows, out.running_var.dtype());
  for (std::int64_t c = 0; c < table.channels; ++c)
    running.update(mean[c], variance[c], batch.first[c] / unit[c],
                   batch.second[c] / unit[c] / unit[c]);
  write_values(mean, out.running_mean);
  write_values(variance, out.running_var);
}

Tensor as_table(const Tensor& t) {
  return packed(t, channels_last(t.shape().size()), stored_type(t.dtype()));
}

/// Each channel of a channels-last `t` times its unit: in a new tensor, unless all are 1.
template <class S, class T>
Tensor in_units(const Tensor& t, const T* unit) {
  const Table table(t);
  if (std::all_of(unit, unit + table.channels, [](T own) { return own == 1; })) return t;
  Tensor out = allocate_like(t, t.dtype());
  apply_rows(table, address<S>(out),
             [unit, in = address<S>(t)](std::int64_t at, std::int64_t c, auto count) {
               return load(in + at, count) * load(unit + c, count);
             });
  return out;
}

/// What is applied to each channel. The gradient applies it again, to see where ReLU was flat.
template <class T>
struct Line {
  /// Fills `room`, which has two values for each channel. `remainder` may be null.
  Line(const BatchNorm& norm, std::int64_t channels, const T* mean, const T* remainder,
       const T* inverse_deviation, T* room)
      : mean(mean), scale(room), shift(room + channels), rectifies(norm.rectifies) {
    const std::vector<double> weight = values_of(norm.weight, channels, 1);
    const std::vector<double> bias = values_of(norm.bias, channels, 0);
    for (std::int64_t c = 0; c < channels; ++c) {
      room[c] = static_cast<T>(weight[c] * inverse_deviation[c]);
      const T excess = remainder != nullptr ? remainder[c] * room[c] : 0;
      room[channels + c] = static_cast<T>(bias[c] - excess);
    }
  }

  Packet<T> centred(const auto* x, std::int64_t c, auto count) const {
    prepare_to_read(x);
    return load(x, count) - load(mean + c, count);
  }
  Packet<T> before_relu(Packet<T> centred, std::int64_t c, auto count) const {
    return Eigen::internal::pmadd(centred, load(scale + c, count), load(shift + c, count));
  }
  Packet<T> through_relu(Packet<T> g, Packet<T> centred, std::int64_t c, auto count) const {
    return rectifies ? formula::ReluGradient()(g, before_relu(centred, c, count)) : g;
  }

  const T* mean;
  const T* scale;
  const T* shift;
  bool rectifies;
};

template <class S>
void measure(const kernel::MeasureBatch& call) {
  using T = Wide<S>;
  const BatchNorm& norm = call.norm;
  const BatchStatistics& statistics = call.statistics;
  const Tensor x = as_table(call.x);
  const Table table(x);
  Moments<S> moments(table, address<S>(x));
  if (call.source != nullptr) convolve(*call.source, &moments);
  Totals batch = moments.finish();
  T* const unit = address<T>(statistics.unit);
  for (std::int64_t c = 0; c < table.channels; ++c)
    unit[c] = norm_unit<T>(batch.second[c] + norm.eps, address<S>(x)[c]);
  const Tensor scaled = in_units<S>(x, unit);
  if (address<S>(scaled) != address<S>(x)) batch = Moments<S>(table, address<S>(scaled)).finish();
  if (norm.running_mean.defined()) update_running(norm, batch, table, statistics);
  for (std::int64_t c = 0; c < table.channels; ++c) {
    constexpr double unnoticed = 0x1p-20;  // In deviations: about what the result is rounded by.
    const auto mean = static_cast<T>(batch.first[c]);
    const double remainder = batch.first[c] - mean;
    const double scale = inverse_deviation_of(batch.second[c], norm.eps, unit[c]);
    address<T>(statistics.mean)[c] = mean;
    address<T>(statistics.remainder)[c] =
        std::abs(remainder) * scale > unnoticed ? static_cast<T>(remainder) : 0;
    address<T>(statistics.inverse_deviation)[c] = static_cast<T>(scale);
  }
}

}  // namespace

template <>
void compute(const kernel::MeasureBatch& call) {
  with_stored(call.x.dtype(), [&]<class S>(S) { measure<S>(call); });
}

template <>
void compute(const kernel::BatchNorm& call) {
  const auto& [x, norm, statistics, addend, y] = call;
  produce_stored(y, [&]<class S>(S, const Tensor& out) {
    using T = Wide<S>;
    const Table table(x);
    Tensor input = as_table(x);
    const Scratch<T> room(5 * table.channels);
    T* mean = &room[2 * table.channels];
    T* inverse_deviation = &room[3 * table.channels];
    const T* remainder = nullptr;
    if (statistics != nullptr) {
      input = in_units<S>(input, address<T>(statistics->unit));
      mean = address<T>(statistics->mean);
      remainder = address<T>(statistics->remainder);
      inverse_deviation = address<T>(statistics->inverse_deviation);
    } else {
      const std::vector<double> means = norm.running_mean.to_vector<double>();
      const std::vector<double> variances = norm.running_var.to_vector<double>();
      T* const unit = &room[4 * table.channels];
      for (std::int64_t c = 0; c < table.channels; ++c) {
        unit[c] = unit_beside(static_cast<T>(means[c]));
        mean[c] = static_cast<T>(means[c] * unit[c]);
        inverse_deviation[c] = static_cast<T>(1 / std::sqrt(variances[c] + norm.eps) / unit[c]);
      }
      input = in_units<S>(input, unit);
    }
    const S* in = address<S>(input);
    const Line<T> line(norm, table.channels, mean, remainder, inverse_deviation, room.data());
    const S* more = address_or_null<S>(addend);
    apply_rows(table, address<S>(out), [=](std::int64_t at, std::int64_t c, auto count) {
      Packet<T> y = line.before_relu(line.centred(in + at, c, count), c, count);
      if (more != nullptr) y = as_stored<S>(y) + load(more + at, count);
      return line.rectifies ? formula::Relu()(y) : y;
    });
  });
}

// With n rows, s the inverse deviation and d = s (x - mean):
//   dbias = sum(g),  dweight = sum(g d),  dx = weight s (g - dbias / n - d dweight / n)
template <>
void compute(const kernel::BatchNormGradient& call) {
  const auto& [g, x, norm, statistics, dx, dweight, dbias] = call;
  const Table table(x);
  const Tensor gradient = as_table(g);
  with_stored(x.dtype(), [&]<class S>(S) {
    using T = Wide<S>;
    const T* const unit = address<T>(statistics.unit);
    const T* const remainder = address<T>(statistics.remainder);
    const T* const inverse_deviation = address<T>(statistics.inverse_deviation);
    const Tensor input = in_units<S>(as_table(x), unit);
    const Scratch<T> room(4 * table.channels);
    const Line<T> line(norm, table.channels, address<T>(statistics.mean), remainder,
                       inverse_deviation, room.data());
    const auto terms = [line, inverse_deviation, in = address<S>(input), dy = address<S>(gradient)](
                           std::int64_t at, std::int64_t c, auto count) {
      prepare_to_read(dy + at);
      const Packet<T> d = line.centred(in + at, c, count);
      return std::pair(line.through_relu(load(dy + at, count), d, c, count),
                       d * load(inverse_deviation + c, count));
    };
    Totals totals = sum_with_products<T>(table, terms);
    T* const slope = &room[2 * table.channels];
    T* const level = &room[3 * table.channels];
    const auto n = static_cast<double>(table.rows);
    for (std::int64_t c = 0; c < table.channels; ++c) {
      const double excess = remainder[c] * inverse_deviation[c];
      totals.second[c] -= excess * totals.first[c];
      slope[c] = static_cast<T>(totals.second[c] / n);
      level[c] = static_cast<T>((totals.first[c] - (excess * totals.second[c])) / n);
    }
    write_values(totals.first, dbias);
    write_values(totals.second, dweight);
    if (!dx.defined()) return;

    const Tensor out = dx.dtype() == input.dtype() ? dx : allocate_like(dx, input.dtype());
    apply_rows(table, address<S>(out), [=](std::int64_t at, std::int64_t c, auto count) {
      const auto [passed, d] = terms(at, c, count);
      return (passed - load(level + c, count) - (d * load(slope + c, count))) *
             load(line.scale + c, count);
    });
    const Tensor result = in_units<S>(out, unit);
    if (address(result) != address(dx)) launch(kernel::Copy{result, dx});
  });
}

}  // namespace spool::cpu
