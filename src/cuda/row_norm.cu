// Layer norm and its relatives. A team takes one row, which stays in the cache between its passes.

#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// The shape of a matrix, and the teams for its rows.
struct NormRows {
  explicit NormRows(const Tensor& t) : count(t.shape()[0]), size(t.shape()[1]), teams(size) {}

  /// 0 for a team that has no row.
  [[nodiscard]] __device__ std::int64_t size_of(std::int64_t row) const {
    return row < count ? size : 0;
  }

  /// The mean of `term(position in the matrix)` over a row. The whole block must call it.
  template <class T, class Term>
  __device__ T mean(std::int64_t row, const Term& term) const {
    return teams.sum<T>(size_of(row), [&](std::int64_t i) { return term((row * size) + i); }) /
           static_cast<T>(size);
  }

  [[nodiscard]] __device__ Steps positions(std::int64_t row) const {
    return teams.share(row * size, (row * size) + size_of(row));
  }

  std::int64_t count;
  std::int64_t size;
  Teams teams;
};

template <class T>
__global__ void normalize_each_row(RowNorm norm, NormRows rows, const T* x, T* y, T* scales) {
  for (const std::int64_t row : rows.teams.results(rows.count)) {
    // The mean is taken around the first value, so that a large one cancels nothing.
    const T base = norm.centred && row < rows.count ? x[row * rows.size] : 0;
    const T mean =
        norm.centred ? rows.mean<T>(row, [&](std::int64_t at) { return x[at] - base; }) : 0;
    const T variance =
        rows.mean<T>(row, [&](std::int64_t at) { return formula::Square()(x[at] - base - mean); });
    const T scale = 1 / Math<T>::sqrt(variance + static_cast<T>(norm.eps));
    for (const std::int64_t at : rows.positions(row)) y[at] = (x[at] - base - mean) * scale;
    if (row < rows.count && rows.teams.leads()) scales[row] = scale;
  }
}

template <class T>
__global__ void gradient_of_each_row(RowNorm norm, NormRows rows, const T* g, const T* y,
                                     const T* scales, T* dx) {
  for (const std::int64_t row : rows.teams.results(rows.count)) {
    const T mean = norm.centred ? rows.mean<T>(row, [&](std::int64_t at) { return g[at]; }) : 0;
    const T along = rows.mean<T>(row, [&](std::int64_t at) { return g[at] * y[at]; });
    for (const std::int64_t at : rows.positions(row))
      dx[at] = (g[at] - mean - (y[at] * along)) * scales[row];
  }
}

}  // namespace

void CudaBackend::normalize_rows(const RowNorm& norm, const Tensor& x, const Tensor& y,
                                 const Tensor& scales) {
  const NormRows rows(x);
  with_real(x.dtype(), [&]<class T>(T) {
    launch(x.device(), normalize_each_row<T>, rows.teams.grid_for(rows.count), norm, rows,
           address<T>(x), address<T>(y), address<T>(scales));
  });
}

void CudaBackend::normalize_rows_gradient(const RowNorm& norm, const Tensor& g, const Tensor& y,
                                          const Tensor& scales, const Tensor& dx) {
  const NormRows rows(y);
  with_real(y.dtype(), [&]<class T>(T) {
    launch(y.device(), gradient_of_each_row<T>, rows.teams.grid_for(rows.count), norm, rows,
           address<T>(g), address<T>(y), address<T>(scales), address<T>(dx));
  });
}

}  // namespace spool::cuda
