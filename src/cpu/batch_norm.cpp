// Batch norm. Each direction is two passes over a table of channels.

#include "core/running_statistics.hpp"
#include "cpu/channel_table.hpp"
#include "cpu/cpu_backend.hpp"

namespace spool::cpu {

namespace {

/// A vector's values, or `otherwise` for each channel if it is undefined.
std::vector<double> values_of(const Tensor& vector, std::int64_t channels, double otherwise) {
  return vector.defined() ? vector.to_vector<double>() : std::vector<double>(channels, otherwise);
}

void write_values(const std::vector<double>& values, const Tensor& out) {
  cpu_backend().copy(
      wrap(values.data(), out.shape(), {1}, DType::float64, out.device(), nullptr, true), out);
}

void update_running(const BatchNorm& norm, const Totals& batch, Table table,
                    const BatchStatistics& out) {
  std::vector<double> mean = norm.running_mean.to_vector<double>();
  std::vector<double> variance = norm.running_var.to_vector<double>();
  const RunningStatistics running(norm.momentum, table.rows, out.running_var.dtype());
  for (std::int64_t c = 0; c < table.channels; ++c)
    running.update(mean[c], variance[c], batch.first[c], batch.second[c]);
  write_values(mean, out.running_mean);
  write_values(variance, out.running_var);
}

}  // namespace

void CpuBackend::batch_norm(const Tensor& x, const BatchNorm& norm,
                            const BatchStatistics* statistics, const Tensor& y) {
  produce(y, [&]<class T>(T, const Tensor& out) {
    const Table table(x);
    const Tensor input = widened(x, channels_last(x.shape().size()));
    const T* in = address<T>(input);
    Totals used(0);
    if (statistics != nullptr) {
      used = moments(table, in);
      if (norm.running_mean.defined()) update_running(norm, used, table, *statistics);
    } else {
      used.first = norm.running_mean.to_vector<double>();
      used.second = norm.running_var.to_vector<double>();
    }

    const std::vector<double> weight = values_of(norm.weight, table.channels, 1);
    const std::vector<double> bias = values_of(norm.bias, table.channels, 0);
    const Scratch<T> line(3 * table.channels);
    T* const mean = line.data();
    T* const scale = mean + table.channels;
    T* const shift = scale + table.channels;
    for (std::int64_t c = 0; c < table.channels; ++c) {
      const double inverse_deviation = 1 / std::sqrt(used.second[c] + norm.eps);
      mean[c] = static_cast<T>(used.first[c]);
      scale[c] = static_cast<T>(weight[c] * inverse_deviation);
      shift[c] = static_cast<T>(bias[c]);
      if (statistics == nullptr) continue;
      address<T>(statistics->mean)[c] = mean[c];
      address<T>(statistics->inverse_deviation)[c] = static_cast<T>(inverse_deviation);
    }
    apply_rows(table, address<T>(out), [=](std::int64_t at, std::int64_t c, auto count) {
      return ((load(in + at, count) - load(mean + c, count)) * load(scale + c, count)) +
             load(shift + c, count);
    });
  });
}

// With n rows, s the inverse deviation and d = x - mean:
//   dbias = sum(g),  dweight = s sum(g d),  dx = weight s (g - dbias / n - d s dweight / n)
void CpuBackend::batch_norm_gradient(const Tensor& g, const Tensor& x, const Tensor& weight,
                                     const BatchStatistics& statistics, const Tensor& dx,
                                     const Tensor& dweight, const Tensor& dbias) {
  const Table table(x);
  const Tensor input = widened(x, channels_last(x.shape().size()));
  const Tensor gradient = widened(g, channels_last(x.shape().size()));
  Totals totals(0);
  with_real(x.dtype(), [&]<class T>(T) {
    const auto terms = [in = address<T>(input), dy = address<T>(gradient),
                        mean = address<T>(statistics.mean)](std::int64_t at, std::int64_t c,
                                                            auto count) {
      return std::pair(load(dy + at, count), load(in + at, count) - load(mean + c, count));
    };
    totals = sum_with_products<T>(table, terms);
    for (std::int64_t c = 0; c < table.channels; ++c)
      totals.second[c] *= address<T>(statistics.inverse_deviation)[c];
  });
  write_values(totals.first, dbias);
  write_values(totals.second, dweight);
  if (!dx.defined()) return;

  produce(dx, [&]<class T>(T, const Tensor& out) {
    const std::vector<double> weights = values_of(weight, table.channels, 1);
    const Scratch<T> line(3 * table.channels);
    T* const scale = line.data();
    T* const slope = scale + table.channels;
    T* const level = slope + table.channels;
    for (std::int64_t c = 0; c < table.channels; ++c) {
      const double s = address<T>(statistics.inverse_deviation)[c];
      scale[c] = static_cast<T>(weights[c] * s);
      slope[c] = static_cast<T>(s * totals.second[c] / static_cast<double>(table.rows));
      level[c] = static_cast<T>(totals.first[c] / static_cast<double>(table.rows));
    }
    apply_rows(
        table, address<T>(out),
        [=, in = address<T>(input), dy = address<T>(gradient), mean = address<T>(statistics.mean)](
            std::int64_t at, std::int64_t c, auto count) {
          const Packet<T> d = load(in + at, count) - load(mean + c, count);
          return (load(dy + at, count) - load(level + c, count) - (d * load(slope + c, count))) *
                 load(scale + c, count);
        });
  });
}

}  // namespace spool::cpu
