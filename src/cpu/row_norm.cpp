// Layer norm and its relatives. A row stays in the cache between its passes.

#include <cmath>

#include "cpu/cpu_backend.hpp"
#include "cpu/packet.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu {
namespace {

template <class T, class Term>
T mean_of(std::int64_t size, const Term& term) {
  return Eigen::internal::predux(sum_of_packets<T>(0, size, term)) / static_cast<T>(size);
}

template <class T>
T normalize_row(const RowNorm& norm, const T* x, std::int64_t size, T* y) {
  // The mean is taken around the first value, so that a large one cancels nothing.
  const T base = norm.centred ? x[0] : 0;
  const auto offset = [=](std::int64_t i, auto count) { return load(x + i, count) - base; };
  const T mean = norm.centred ? mean_of<T>(size, offset) : 0;
  const T variance = mean_of<T>(
      size, [=](std::int64_t i, auto count) { return formula::Square()(offset(i, count) - mean); });
  const T scale = 1 / std::sqrt(variance + static_cast<T>(norm.eps));
  for_each_packet<T>(size, [=](std::int64_t i, auto count) {
    store(y + i, (offset(i, count) - mean) * scale, count);
  });
  return scale;
}

template <class T>
void row_gradient(const RowNorm& norm, const T* g, const T* y, T scale, std::int64_t size, T* dx) {
  const auto gradient = [=](std::int64_t i, auto count) { return load(g + i, count); };
  const T mean = norm.centred ? mean_of<T>(size, gradient) : 0;
  const T along = mean_of<T>(
      size, [=](std::int64_t i, auto count) { return gradient(i, count) * load(y + i, count); });
  for_each_packet<T>(size, [=](std::int64_t i, auto count) {
    store(dx + i, (gradient(i, count) - mean - (load(y + i, count) * along)) * scale, count);
  });
}

/// Calls `visit(T(), row, its first element, its size)`.
template <class Visit>
void for_each_row(const Tensor& t, const Visit& visit) {
  const std::int64_t size = t.shape()[1];
  with_real(t.dtype(), [&](auto zero) {
    parallel_for(t.shape()[0], grain_for(2 * size), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) visit(zero, row, row * size, size);
    });
  });
}

}  // namespace

void CpuBackend::normalize_rows(const RowNorm& norm, const Tensor& x, const Tensor& y,
                                const Tensor& scales) {
  for_each_row(x, [&]<class T>(T, std::int64_t row, std::int64_t first, std::int64_t size) {
    address<T>(scales)[row] =
        normalize_row(norm, address<T>(x) + first, size, address<T>(y) + first);
  });
}

void CpuBackend::normalize_rows_gradient(const RowNorm& norm, const Tensor& g, const Tensor& y,
                                         const Tensor& scales, const Tensor& dx) {
  for_each_row(y, [&]<class T>(T, std::int64_t row, std::int64_t first, std::int64_t size) {
    row_gradient(norm, address<T>(g) + first, address<T>(y) + first, address<T>(scales)[row], size,
                 address<T>(dx) + first);
  });
}

}  // namespace spool::cpu
