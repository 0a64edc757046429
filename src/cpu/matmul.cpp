#include "cpu/cpu_backend.hpp"
#include "cpu/gemm.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu {
namespace {

/// Matrix number `index` of a batch.
template <class T>
Matrix<T> matrix_at(const Tensor& t, std::int64_t index) {
  const T* data = address<T>(t);
  for (std::int64_t d = t.dim() - 3; d >= 0 && t.numel() > 0; --d) {
    data += index % t.shape()[d] * t.strides()[d];
    index /= t.shape()[d];
  }
  return {data, Axis(t.shape()[-2], t.strides()[-2]), Axis(t.shape()[-1], t.strides()[-1])};
}

}  // namespace

void CpuBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  produce(out, [&]<class T>(T, const Tensor& c) {
    const Tensor left = widened(a);
    const Tensor right = widened(b);
    const Tensor shift = widened(bias, row_major(1));
    const std::int64_t m = c.shape()[-2];
    const std::int64_t n = c.shape()[-1];
    const std::int64_t batch = c.numel() / (m * n);
    // Threads take whole matrices if there are enough, and otherwise share each one.
    const std::int64_t grain =
        batch < available_threads() ? batch : grain_for(m * n * a.shape()[-1], products_per_thread);
    parallel_for(batch, grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        gemm<T>(matrix_at<T>(left, i), matrix_at<T>(right, i), address_or_null<T>(shift),
                address<T>(c) + (i * m * n), Axis(m, n));
      }
    });
  });
}

}  // namespace spool::cpu
