// Group norm and its relatives, on [N, C, S]. With n a normalised value and w its weight,
//
//     dx = scale * (g w - mean(g w) - n * mean(g w n)),   dweight = sum(g n),   dbias = sum(g)
//
// Row-major, a group is one run that stays in the cache between its passes. Channels-last, a sample
// is a table of channels, as a batch is for batch norm.

#include "core/norm_unit.hpp"
#include "cpu/fused/moments.hpp"
#include "cpu/fused/norm_problem.hpp"

namespace spool::cpu {

namespace {

template <class T, class Term>
T sum_of(std::int64_t size, const Term& term) {
  return Eigen::internal::predux(sum_of_packets<T>(0, size, term));
}

/// Row-major groups are numbered through all samples.
template <class T>
[[gnu::flatten]] void normalize_run(const NormProblem<T>& p, std::int64_t group, T* out) {
  const T* const x = p.x + (group * p.size);
  const T* const weight = p.weight + (group % p.groups * p.width);
  const T* const bias = p.bias + (group % p.groups * p.width);
  T* const y = out + (group * p.size);
  const T base = p.centred ? x[0] : 0;
  const auto offset = [=](std::int64_t i, auto count) { return load(x + i, count) - base; };
  const T mean = p.centred ? sum_of<T>(p.size, offset) / p.size : 0;
  const T squares = sum_of<T>(p.size, [=](std::int64_t i, auto count) {
    return formula::Square()(offset(i, count) - mean);
  });
  const T scale = 1 / std::sqrt((squares / p.size) + static_cast<T>(p.eps));
  p.statistics[group] = {mean, scale, 1};
  if (p.positions == 1) {
    for_each_packet<T>(p.size, [=](std::int64_t i, auto count) {
      store(y + i,
            ((offset(i, count) - mean) * scale * load(weight + i, count)) + load(bias + i, count),
            count);
    });
    return;
  }
  for (std::int64_t c = 0; c < p.width; ++c) {
    for_each_packet<T>(p.positions, [=, first = c * p.positions, w = weight[c] * scale,
                                     b = bias[c]](std::int64_t i, auto count) {
      store(y + first + i, ((offset(first + i, count) - mean) * w) + b, count);
    });
  }
}

/// Adds to `daffine` [2, C].
template <class T>
[[gnu::flatten]] void run_gradient(const NormProblem<T>& p, std::int64_t group, const T* gradient,
                                   T* out, T* daffine) {
  const T* const x = p.x + (group * p.size);
  const T* const g = gradient + (group * p.size);
  const T* const weight = p.weight + (group % p.groups * p.width);
  T* const dx = out + (group * p.size);
  T* const dweight = daffine + (group % p.groups * p.width);
  T* const dbias = dweight + p.channels;
  const T scale = p.statistics[group].scale;
  const auto normal = [=, base = p.centred ? x[0] : 0, mean = p.statistics[group].mean](
                          std::int64_t i, auto count) {
    return (load(x + i, count) - base - mean) * scale;
  };
  if (p.positions == 1) {
    const auto weighted = [=](std::int64_t i, auto count) {
      return load(g + i, count) * load(weight + i, count);
    };
    const T level = p.centred ? sum_of<T>(p.size, weighted) / p.size : 0;
    const T along =
        sum_of<T>(p.size, [=](std::int64_t i,
                              auto count) { return weighted(i, count) * normal(i, count); }) /
        p.size;
    for_each_packet<T>(p.size, [=](std::int64_t i, auto count) {
      const Packet<T> n = normal(i, count);
      const Packet<T> dy = load(g + i, count);
      store(dx + i, (weighted(i, count) - level - (n * along)) * scale, count);
      store(dweight + i, load(dweight + i, count) + (dy * n), count);
      store(dbias + i, load(dbias + i, count) + dy, count);
    });
    return;
  }
  Total<T> levels{};
  Total<T> alongs{};
  for (std::int64_t c = 0; c < p.width; ++c) {
    const std::int64_t first = c * p.positions;
    const T plain = sum_of<T>(
        p.positions, [=](std::int64_t i, auto count) { return load(g + first + i, count); });
    const T product = sum_of<T>(p.positions, [=](std::int64_t i, auto count) {
      return load(g + first + i, count) * normal(first + i, count);
    });
    dweight[c] += product;
    dbias[c] += plain;
    levels += plain * weight[c];
    alongs += product * weight[c];
  }
  const T level = p.centred ? levels.value() / p.size : 0;
  const T along = alongs.value() / p.size;
  for (std::int64_t c = 0; c < p.width; ++c) {
    for_each_packet<T>(p.positions, [=, first = c * p.positions, w = weight[c]](std::int64_t i,
                                                                                auto count) {
      store(dx + first + i,
            ((load(g + first + i, count) * w) - level - (normal(first + i, count) * along)) * scale,
            count);
    });
  }
}

/// For each channel of a channels-last sample, the numbers that normalise it.
template <class T>
struct Normalizer {
  Normalizer(const NormProblem<T>& p, std::int64_t sample)
      : x(p.x + (sample * p.channels * p.positions)),
        base(p.channels),
        mean(p.channels),
        scale(p.channels) {
    for (std::int64_t c = 0; c < p.channels; ++c) {
      const GroupStatistics<T> own = p.statistics[(sample * p.groups) + (c / p.width)];
      base[c] = x[c - (c % p.width)];
      mean[c] = own.mean;
      scale[c] = own.scale;
    }
  }

  [[nodiscard]] auto function() const {
    return [in = x, b = base.data(), m = mean.data(), s = scale.data()](
               std::int64_t at, std::int64_t c, auto count) {
      return (load(in + at, count) - load(b + c, count) - load(m + c, count)) * load(s + c, count);
    };
  }

  const T* x;
  std::vector<T> base, mean, scale;
};

template <class T>
void normalize_table(const NormProblem<T>& p, std::int64_t sample, T* out) {
  const Table table(p.channels, p.positions);
  const T* const x = p.x + (sample * p.channels * p.positions);
  const Totals each = Moments<T>(table, x).finish();
  for (std::int64_t first = 0; first < p.channels; first += p.width) {
    double mean = 0;
    double variance = 0;
    for (std::int64_t c = first; c < first + p.width; ++c)
      mean += (each.first[c] - x[first]) / p.width;
    for (std::int64_t c = first; c < first + p.width; ++c)
      variance += (each.second[c] + formula::Square()(each.first[c] - x[first] - mean)) / p.width;
    p.statistics[(sample * p.groups) + (first / p.width)] = {
        static_cast<T>(mean), static_cast<T>(1 / std::sqrt(variance + p.eps)), 1};
  }
  const Normalizer<T> normalizer(p, sample);
  apply_rows(table, out + (x - p.x),
             [normal = normalizer.function(), w = p.weight, b = p.bias](
                 std::int64_t at, std::int64_t c, auto count) {
               return (normal(at, c, count) * load(w + c, count)) + load(b + c, count);
             });
}

template <class T>
void table_gradient(const NormProblem<T>& p, std::int64_t sample, const T* gradient, T* out,
                    T* daffine) {
  const Table table(p.channels, p.positions);
  const Normalizer<T> normalizer(p, sample);
  const auto normal = normalizer.function();
  const T* const g = gradient + (normalizer.x - p.x);
  const Totals sums = sum_with_products<T>(table, [=](std::int64_t at, std::int64_t c, auto count) {
    return std::pair(load(g + at, count), normal(at, c, count));
  });
  std::vector<T> level(p.channels);
  std::vector<T> along(p.channels);
  for (std::int64_t first = 0; first < p.channels; first += p.width) {
    double levels = 0;
    double alongs = 0;
    for (std::int64_t c = first; c < first + p.width; ++c) {
      daffine[c] += sums.second[c];
      daffine[p.channels + c] += sums.first[c];
      levels += sums.first[c] * p.weight[c];
      alongs += sums.second[c] * p.weight[c];
    }
    std::fill_n(&level[first], p.width, static_cast<T>(levels / p.size));
    std::fill_n(&along[first], p.width, static_cast<T>(alongs / p.size));
  }
  apply_rows(table, out + (normalizer.x - p.x),
             [=, w = p.weight, l = level.data(), a = along.data(), s = normalizer.scale.data()](
                 std::int64_t at, std::int64_t c, auto count) {
               return ((load(g + at, count) * load(w + c, count)) - load(l + c, count) -
                       (normal(at, c, count) * load(a + c, count))) *
                      load(s + c, count);
             });
}

/// Threads take whole samples if there are enough, and otherwise share each one.
template <class T, class Visit>
void for_each_sample(const NormProblem<T>& p, const Visit& visit) {
  parallel_for(p.samples,
               p.samples < available_threads() ? p.samples : grain_for(p.channels * p.positions),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t sample = begin; sample < end; ++sample) visit(sample);
               });
}

/// Calls `visit(offset, channel)` for each element of a group.
template <class T, class Visit>
void for_each_element(const NormProblem<T>& p, bool is_row_major, std::int64_t group,
                      const Visit& visit) {
  const std::int64_t start = group / p.groups * p.channels * p.positions;
  const std::int64_t first = group % p.groups * p.width;
  for (std::int64_t c = first; c < first + p.width; ++c) {
    for (std::int64_t i = 0; i < p.positions; ++i)
      visit(start + (is_row_major ? (c * p.positions) + i : (i * p.channels) + c), c);
  }
}

/// Normalises a group again, slowly and in a better unit.
template <class T>
void normalize_again(const NormProblem<T>& p, bool is_row_major, std::int64_t group, T* y) {
  const auto each = [&](const auto& visit) { for_each_element(p, is_row_major, group, visit); };
  const T first = p.x[(group / p.groups * p.channels * p.positions) +
                      (group % p.groups * (is_row_major ? p.size : p.width))];
  const T unit = norm_unit<T>(1 / formula::Square()(double{p.statistics[group].scale}), first);
  const auto offset = [&](std::int64_t at) {
    return (double{p.x[at]} * unit) - (p.centred ? double{first} * unit : 0);
  };
  const auto mean_of = [&](const auto& term) {
    Total<double> total{};
    each([&](std::int64_t at, std::int64_t /*channel*/) { total += term(at); });
    return total.value() / static_cast<double>(p.size);
  };
  const double mean = p.centred ? mean_of(offset) : 0;
  const double scale = inverse_deviation_of(
      mean_of([&](std::int64_t at) { return formula::Square()(offset(at) - mean); }), p.eps, unit);
  p.statistics[group] = {static_cast<T>(mean), static_cast<T>(scale), unit};
  each([&](std::int64_t at, std::int64_t c) {
    y[at] = static_cast<T>(((offset(at) - mean) * scale * p.weight[c]) + p.bias[c]);
  });
}

template <class T>
void rescue_groups(const NormProblem<T>& p, bool is_row_major, std::int64_t begin, std::int64_t end,
                   T* y) {
  for (std::int64_t group = begin; group < end; ++group) {
    // The usual range is the same for a variance and for its inverse.
    if (norm_unit<T>(formula::Square()(double{p.statistics[group].scale}), 0) != 1)
      normalize_again(p, is_row_major, group, y);
  }
}

/// Multiplies each group of `t` by its unit.
template <class T>
void apply_units(const NormProblem<T>& p, const Tensor& t) {
  for (std::int64_t group = 0; group < p.samples * p.groups; ++group) {
    const T unit = p.statistics[group].unit;
    if (unit == 1) continue;
    for_each_element(p, t.is_contiguous(), group,
                     [unit, values = address<T>(t)](std::int64_t at, std::int64_t /*channel*/) {
                       values[at] *= unit;
                     });
  }
}

}  // namespace

template <>
void compute(const kernel::GroupNorm& call) {
  const Tensor x = widened(call.x);
  produce(call.out, [&]<class T>(T, const Tensor& y) {
    const NormProblem<T> p(call.norm, x, call.statistics);
    if (!x.is_contiguous())
      return for_each_sample(p, [&](std::int64_t sample) {
        normalize_table(p, sample, address<T>(y));
        rescue_groups(p, false, sample * p.groups, (sample + 1) * p.groups, address<T>(y));
      });
    parallel_for(p.samples * p.groups, grain_for(2 * p.size),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t group = begin; group < end; ++group)
                     normalize_run(p, group, address<T>(y));
                   rescue_groups(p, true, begin, end, address<T>(y));
                 });
  });
}

template <>
void compute(const kernel::GroupNormGradient& call) {
  const Tensor g = widened(call.g);
  const Tensor x = widened(call.x);
  const Tensor& daffine = call.daffine;
  produce(call.out, [&]<class T>(T, const Tensor& dx) {
    NormProblem<T> p(call.norm, x, call.statistics);
    const bool has_units = std::any_of(p.statistics, p.statistics + (p.samples * p.groups),
                                       [](const GroupStatistics<T>& own) { return own.unit != 1; });
    const Tensor scaled = has_units ? allocate_like(x, x.dtype()) : Tensor();
    if (has_units) {
      launch(kernel::Copy{x, scaled});
      apply_units(p, scaled);
      p.x = address<T>(scaled);
    }
    // The affine gradients are summed over a few samples at a time, and then over those pieces.
    const std::int64_t each =
        x.is_contiguous() ? std::clamp<std::int64_t>(p.samples / 16, 1, 32) : 1;
    const std::int64_t pieces = ceil_div(p.samples, each);
    const Tensor partial = detail::allocate({pieces, 2 * p.channels}, x.dtype(), x.device());
    launch(kernel::Fill{0, partial});
    const auto sums_of = [&](std::int64_t piece) {
      return address<T>(partial) + (piece * 2 * p.channels);
    };
    if (x.is_contiguous()) {
      parallel_for(pieces * p.groups, grain_for(3 * each * p.size),
                   [&](std::int64_t begin, std::int64_t end) {
                     for (std::int64_t task = begin; task < end; ++task) {
                       const std::int64_t piece = task / p.groups;
                       const std::int64_t last = std::min((piece + 1) * each, p.samples);
                       for (std::int64_t sample = piece * each; sample < last; ++sample)
                         run_gradient(p, (sample * p.groups) + (task % p.groups), address<T>(g),
                                      address<T>(dx), sums_of(piece));
                     }
                   });
    } else {
      for_each_sample(p, [&](std::int64_t sample) {
        table_gradient(p, sample, address<T>(g), address<T>(dx), sums_of(sample));
      });
    }
    if (has_units) apply_units(p, dx);
    if (daffine.defined())
      launch(kernel::Reduce{Reducer::sum, partial, 0,
                            view_of(daffine, {1, 2 * p.channels}, {2 * p.channels, 1})});
  });
}

}  // namespace spool::cpu
