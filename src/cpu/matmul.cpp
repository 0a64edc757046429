#include "cpu/cpu_backend.hpp"
#include "cpu/gemm.hpp"
#include "cpu/parallel.hpp"
#include "cpu/thin_product.hpp"

namespace spool::cpu {
namespace {

template <class T>
void multiply_matrices(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  if (thin_product(a, b, bias, c)) return;
  const auto whole = [](Strided<const T> m) {
    return Matrix<T>{m.data, Axis(m.rows, m.row_stride), Axis(m.columns, m.column_stride)};
  };
  gemm<T>(whole(a), whole(b), bias, c.data, Axis(c.rows, c.row_stride));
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
        multiply_matrices<T>(matrix_at<const T>(left, i), matrix_at<const T>(right, i),
                             address_or_null<T>(shift), {address<T>(c) + (i * m * n), m, n, n, 1});
      }
    });
  });
}

}  // namespace spool::cpu
