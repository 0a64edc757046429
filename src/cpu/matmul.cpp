#include "cpu/cpu_backend.hpp"
#include "cpu/gemm.hpp"
#include "cpu/nest.hpp"
#include "cpu/parallel.hpp"
#include "cpu/thin_product.hpp"

namespace spool::cpu {
namespace {

/// With no more multiplications than this, setting up a kernel would take longer.
constexpr std::int64_t tiny = 64;

template <class T>
void one_by_one(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  for (std::int64_t row = 0; row < c.rows; ++row) {
    for (std::int64_t column = 0; column < c.columns; ++column) {
      T sum = 0;
      for (std::int64_t k = 0; k < a.columns; ++k) sum += a.at(row, k) * b.at(k, column);
      c.at(row, column) = bias != nullptr ? sum + bias[column] : sum;
    }
  }
}

template <class T>
void multiply_matrices(const Strided<const T>& a, const Strided<const T>& b, const T* bias,
                       const Strided<T>& c) {
  if (a.columns <= tiny && c.rows * c.columns * a.columns <= tiny) return one_by_one(a, b, bias, c);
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
    Nest<2> nest;
    for (std::int64_t d = c.dim() - 3; d >= 0 && left.numel() > 0; --d)
      nest.add(c.shape()[d], {left.strides()[d], right.strides()[d]});
    parallel_for(batch, grain, [&](std::int64_t begin, std::int64_t end) {
      Strided<const T> first = matrix_at<const T>(left, 0);
      Strided<const T> second = matrix_at<const T>(right, 0);
      const T* const shifts = address_or_null<T>(shift);
      for (std::int64_t i = begin; i < end; ++i) {
        const auto at = nest.start(0, i);
        first.data = address<T>(left) + at[0];
        second.data = address<T>(right) + at[1];
        multiply_matrices<T>(first, second, shifts, {address<T>(c) + (i * m * n), m, n, n, 1});
      }
    });
  });
}

}  // namespace spool::cpu
