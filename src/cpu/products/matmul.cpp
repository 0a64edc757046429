#include "cpu/moves/nest.hpp"
#include "cpu/moves/patch.hpp"
#include "cpu/products/gemm.hpp"
#include "cpu/products/mending.hpp"
#include "cpu/products/pairs.hpp"
#include "cpu/products/thin_product.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {
namespace {

/// With no more multiplications than this, setting up a kernel would take longer.
constexpr std::int64_t tiny = 64;

template <class T>
void one_by_one(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  for (std::int64_t row = 0; row < c.rows; ++row) {
    for (std::int64_t column = 0; column < c.columns; ++column) {
      T sum = 0;
      for (std::int64_t k = 0; k < a.columns; ++k) {
        sum += a.at(row, k) * b.at(k, column);
        asm("");  // Vectorised, the loop would take longer to start than to run.
      }
      c.at(row, column) = bias != nullptr ? sum + bias[column] : sum;
    }
  }
}

/// A tiny product in which a row of `b` is at most a packet.
template <class T>
void row_by_row(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  for (std::int64_t row = 0; row < c.rows; ++row) {
    Packet<T> sum{};
    for (std::int64_t k = 0; k < a.columns; ++k) sum += a.at(row, k) * load(&b.at(k, 0), c.columns);
    store(&c.at(row, 0), bias != nullptr ? sum + load(bias, c.columns) : sum, c.columns);
  }
}

template <class T>
Matrix<T> whole(Strided<const T> m) {
  return {m.data, Axis(m.rows, m.row_stride), Axis(m.columns, m.column_stride)};
}

/// Whether the large operand would be copied, or read across its grain, for little work. A linear
/// layer's weight is so for a small batch, and its output's gradient for a few features.
template <class T>
bool is_better_turned(Strided<const T> a, Strided<const T> b) {
  const bool has_few_columns = b.columns <= 36 && 4 * b.columns <= std::min(a.rows, a.columns);
  if (a.row_stride == 1 && a.rows >= 4 * lanes<T> && has_few_columns) return true;
  const std::int64_t idle_lanes = round_up(a.rows, lanes<T>) - a.rows;
  return b.row_stride == 1 && b.column_stride > 1 &&
         a.rows * (a.columns + b.columns) * 2 <= a.columns * b.columns && a.rows <= 64 &&
         (a.rows <= 24 || idle_lanes <= 4);
}

/// `c' = b' a'`, which transposes `a` and `c` instead.
template <class T>
void turned_product(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  const Scratch<T> turned(c.columns * c.rows);
  gemm<T>(whole(b.transposed()), whole(a.transposed()), nullptr, turned.data(),
          Axis(c.columns, c.rows));
  patch_copy(dtype_of<T>, dtype_of<T>)({turned.data(), 1, c.rows}, {c.data, c.row_stride, 1},
                                       c.rows, c.columns);
  for (std::int64_t row = 0; row < c.rows && bias != nullptr; ++row) {
    for_each_packet<T>(c.columns, [=, to = &c.at(row, 0)](std::int64_t i, auto count) {
      store(to + i, load(to + i, count) + load(bias + i, count), count);
    });
  }
}

template <class T>
void multiply_matrices(const Strided<const T>& a, const Strided<const T>& b, const T* bias,
                       const Strided<T>& c) {
  if (c.columns > 1 && c.columns <= lanes<T> && b.column_stride == 1 && c.rows * a.columns <= tiny)
    return row_by_row(a, b, bias, c);
  if (a.columns <= tiny && c.rows * c.columns * a.columns <= tiny) return one_by_one(a, b, bias, c);
  const bool turns = is_better_turned(a, b);
  if ((!turns || a.rows <= 4 || b.columns < 4) && thin_product(a, b, bias, c)) return;
  if (turns) return turned_product(a, b, bias, c);
  gemm<T>(whole(a), whole(b), bias, c.data, Axis(c.rows, c.row_stride));
}

/// Thin products wait for memory, and have kernels of their own.
bool suits_pairs(const Tensor& a, const Tensor& out) {
  return out.dtype() == DType::bfloat16 && out.dim() == 2 && multiplies_pairs() &&
         std::min({out.shape()[0], out.shape()[1], a.shape()[1]}) >= 8;
}

}  // namespace

template <>
void compute(const kernel::Matmul& call) {
  const auto& [a, b, bias, out, mending] = call;
  if (suits_pairs(a, out)) {
    multiply_by_pairs(a, b, bias, out);
    // Any result that is not finite is made again, in float32.
    if (!take_overflow()) return;
  }
  produce(out, [&]<class T>(T, const Tensor& c) {
    const bool is_narrow = a.dtype() != dtype_of<T>;
    const std::array<Tensor, 2> wide = {is_narrow ? widened(a) : Tensor(),
                                        is_narrow ? widened(b) : Tensor()};
    const Tensor& left = is_narrow ? wide[0] : a;
    const Tensor& right = is_narrow ? wide[1] : b;
    const Tensor shift = widened(bias, row_major(1));
    const std::int64_t m = c.shape()[-2];
    const std::int64_t n = c.shape()[-1];
    const std::int64_t batch = c.numel() / (m * n);
    // Threads take whole matrices if there are enough, and otherwise share each one.
    const std::int64_t grain =
        batch < available_threads() ? batch : grain_for(m * n * a.shape()[-1], products_per_thread);
    Nest<2> nest;
    for (std::int64_t d = c.dim() - 3; d >= 0; --d) {
      nest.add(c.shape()[d],
               left.numel() > 0 ? Pair{left.strides()[d], right.strides()[d]} : Pair{});
    }
    parallel_for(batch, grain, [&](std::int64_t begin, std::int64_t end) {
      Strided<const T> first = matrix_at<const T>(left, 0);
      Strided<const T> second = matrix_at<const T>(right, 0);
      const T* const shifts = address_or_null<T>(shift);
      T* to = address<T>(c) + (begin * m * n);
      nest.for_each_patch(begin, end, 1, [&](const auto& at, std::int64_t, std::int64_t count) {
        for (std::int64_t i = 0; i < count; ++i, to += m * n) {
          first.data = address<T>(left) + at[0] + (i * nest[0].strides[0]);
          second.data = address<T>(right) + at[1] + (i * nest[0].strides[1]);
          multiply_matrices<T>(first, second, shifts, {to, m, n, n, 1});
        }
      });
    });
  });
  if (mending != Mending::none) mend_product(call);
}

template <>
void compute(const kernel::LinearGradients& call) {
  launch(kernel::Matmul{call.dy, call.weight, {}, call.dx, Mending::absorbing});
  launch(kernel::Matmul{flipped(call.dy), call.x, {}, call.dweight, Mending::absorbing});
}

}  // namespace spool::cpu
