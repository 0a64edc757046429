#include "cpu/fused/norm_rows.hpp"

#include "cpu/simd/shuffle.hpp"

namespace spool::cpu {
namespace {

template <class T>
struct ShortRows {
  ShortRows(const NormProblem<T>& p, std::int64_t first, std::int64_t end)
      : size(p.size),
        count(std::min(lanes<T>, end - first)),
        start(first * size),
        x(p.x + start),
        centred(p.centred) {}

  /// Lane `r` is the mean of `term(r, offset in the row, count)`.
  [[nodiscard]] Packet<T> means(const auto& term) const {
    return combine_each<T, formula::Add>(
               count,
               [&](std::int64_t r) {
                 return short_sum_of_packets<T>(
                     0, size, [&](std::int64_t i, auto n) { return term(r, i, n); });
               }) /
           static_cast<T>(size);
  }

  /// Values of a row, less its first.
  [[nodiscard]] Packet<T> offset(std::int64_t r, std::int64_t i, auto n) const {
    return load(x + (r * size) + i, n) - (centred ? x[r * size] : 0);
  }

  std::int64_t size, count, start;
  const T* x;
  bool centred;
};

}  // namespace

template <class T>
[[gnu::flatten]] void normalize_rows(const NormProblem<T>& p, std::int64_t first, std::int64_t end,
                                     T* out) {
  const ShortRows<T> rows(p, first, end);
  std::array<T, lanes<T>> mean{};
  std::array<T, lanes<T>> scale;
  if (p.centred) store(mean.data(), rows.means([&](auto... at) { return rows.offset(at...); }));
  const Packet<T> variance = rows.means([&](std::int64_t r, std::int64_t i, auto n) {
    return formula::Square()(rows.offset(r, i, n) - mean[r]);
  });
  store(scale.data(), 1 / Eigen::internal::psqrt(variance + static_cast<T>(p.eps)));
  for (std::int64_t r = 0; r < rows.count; ++r) {
    p.statistics[first + r] = {mean[r], scale[r], 1};
    for_each_packet<T>(rows.size, [&, y = out + rows.start + (r * rows.size), w = p.weight,
                                   b = p.bias](std::int64_t i, auto n) {
      prepare_to_write(y + i);
      store(y + i, ((rows.offset(r, i, n) - mean[r]) * scale[r] * load(w + i, n)) + load(b + i, n),
            n);
    });
  }
}

template <class T>
[[gnu::flatten]] void rows_gradient(const NormProblem<T>& p, std::int64_t first, std::int64_t end,
                                    const T* gradient, T* out, T* daffine) {
  const ShortRows<T> rows(p, first, end);
  const GroupStatistics<T>* const statistics = p.statistics + first;
  const auto normal = [&](std::int64_t r, std::int64_t i, auto n) {
    return (rows.offset(r, i, n) - statistics[r].mean) * statistics[r].scale;
  };
  const auto g = [&](std::int64_t r, std::int64_t i, auto n) {
    return load(gradient + rows.start + (r * rows.size) + i, n);
  };
  const auto weighted = [&, w = p.weight](std::int64_t r, std::int64_t i, auto n) {
    return g(r, i, n) * load(w + i, n);
  };
  std::array<T, lanes<T>> level{};
  std::array<T, lanes<T>> along;
  if (p.centred) store(level.data(), rows.means(weighted));
  store(along.data(), rows.means([&](auto... at) { return weighted(at...) * normal(at...); }));
  for_each_packet<T>(rows.size, [&](std::int64_t i, auto n) {
    Packet<T> dweight = load(daffine + i, n);
    Packet<T> dbias = load(daffine + rows.size + i, n);
    for (std::int64_t r = 0; r < rows.count; ++r) {
      const Packet<T> own = normal(r, i, n);
      dweight += g(r, i, n) * own;
      dbias += g(r, i, n);
      store(out + rows.start + (r * rows.size) + i,
            (weighted(r, i, n) - level[r] - (own * along[r])) * statistics[r].scale, n);
    }
    store(daffine + i, dweight, n);
    store(daffine + rows.size + i, dbias, n);
  });
}

template void normalize_rows(const NormProblem<float>&, std::int64_t, std::int64_t, float*);
template void rows_gradient(const NormProblem<float>&, std::int64_t, std::int64_t, const float*,
                            float*, float*);
template void normalize_rows(const NormProblem<double>&, std::int64_t, std::int64_t, double*);
template void rows_gradient(const NormProblem<double>&, std::int64_t, std::int64_t, const double*,
                            double*, double*);

}  // namespace spool::cpu
