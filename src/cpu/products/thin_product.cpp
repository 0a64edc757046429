#include "cpu/products/thin_product.hpp"

#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"
#include "cpu/windows/slide.hpp"

namespace spool::cpu {

namespace {

/// Reading memory is slower than multiplying, so less work repays a thread.
constexpr std::int64_t enough_for_a_thread = products_per_thread / 8;

/// The most additions that one running sum takes, for accuracy.
constexpr std::int64_t longest_sum = 1024;

/// `Rows` x 3 dot products, of contiguous rows of `a` and contiguous columns of `b`. Columns past
/// the end repeat the last.
template <int Rows, class T>
void dots(const T* a, const Strided<const T> b, const Strided<const T> bias, const Strided<T> c,
          std::int64_t row, std::int64_t column) {
  constexpr int width = 3;
  const T* columns[width];
  for (int j = 0; j < width; ++j) columns[j] = &b.at(0, std::min(column + j, b.columns - 1));
  T totals[Rows][width] = {};
  for (std::int64_t first = 0; first < b.rows; first += longest_sum * lanes<T>) {
    Packet<T> sums[Rows][width] = {};
    for_each_packet<T>(
        std::min(longest_sum * lanes<T>, b.rows - first), [&](std::int64_t k, auto count) {
          Packet<T> values[width];
          for (int j = 0; j < width; ++j) values[j] = load(columns[j] + first + k, count);
          for (int r = 0; r < Rows; ++r) {
            const Packet<T> factor = load(a + ((row + r) * b.rows) + first + k, count);
            for (int j = 0; j < width; ++j) sums[r][j] += factor * values[j];
          }
        });
    for (int r = 0; r < Rows; ++r) {
      for (int j = 0; j < width; ++j) totals[r][j] += Eigen::internal::predux(sums[r][j]);
    }
  }
  for (int r = 0; r < Rows; ++r) {
    for (int j = 0; j < width && column + j < b.columns; ++j)
      c.at(row + r, column + j) =
          totals[r][j] + (bias.data != nullptr ? bias.at(row + r, column + j) : 0);
  }
}

template <class T>
void by_dots(Strided<const T> a, Strided<const T> b, Strided<const T> bias, Strided<T> c) {
  const bool is_packed = a.column_stride == 1 && (a.rows == 1 || a.row_stride == a.columns);
  const Scratch<T> copy(is_packed ? 0 : a.rows * a.columns);
  for (std::int64_t r = 0; r < a.rows && !is_packed; ++r) {
    for (std::int64_t k = 0; k < a.columns; ++k) copy[(r * a.columns) + k] = a.at(r, k);
  }
  const T* const rows = is_packed ? a.data : copy.data();
  if (c.rows * c.columns == 1) {
    const Packet<T> sums =
        sum_of_packets<T>(0, b.rows, [rows, column = b.data](std::int64_t k, auto count) {
          return load(rows + k, count) * load(column + k, count);
        });
    *c.data = Eigen::internal::predux(sums) + (bias.data != nullptr ? *bias.data : 0);
    return;
  }
  parallel_for(ceil_div(b.columns, 3), grain_for(3 * a.rows * a.columns, enough_for_a_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t column = 3 * begin; column < 3 * end; column += 3) {
                   std::int64_t row = 0;
                   for (; row + 4 <= a.rows; row += 4) dots<4>(rows, b, bias, c, row, column);
                   if (a.rows - row == 3) dots<3>(rows, b, bias, c, row, column);
                   if (a.rows - row == 2) dots<2>(rows, b, bias, c, row, column);
                   if (a.rows - row == 1) dots<1>(rows, b, bias, c, row, column);
                 }
               });
}

/// `to = start + the sum of factors[k] * rows[k]`, where `start` may be null.
template <int Depth, class T>
void add_rows(const T* factors, std::int64_t factor_stride, const T* rows, std::int64_t row_stride,
              const T* start, T* to, std::int64_t size) {
  Packet<T> factor[Depth];
  for (int k = 0; k < Depth; ++k) factor[k] = broadcast(factors[k * factor_stride]);
  for_each_packet<T>(size, [&](std::int64_t i, auto count) {
    Packet<T> sum = factor[0] * load(rows + i, count);
    for (int k = 1; k < Depth; ++k) sum += factor[k] * load(rows + (k * row_stride) + i, count);
    prepare_to_write(to + i);
    store(to + i, start != nullptr ? sum + load(start + i, count) : sum, count);
  });
}

/// Some rows and columns of `c`. Each row is a sum of the contiguous rows of `b`, which are read
/// eight at a time.
template <class T>
void sum_rows(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c, Interval rows,
              Interval columns) {
  const std::int64_t left = columns.begin;
  for (std::int64_t k = 0; k < b.rows;) {
    const std::int64_t depth = b.rows - k >= 8 ? 8 : std::min<std::int64_t>(b.rows - k, 2);
    const auto add = depth == 8 ? add_rows<8, T> : (depth == 2 ? add_rows<2, T> : add_rows<1, T>);
    for (std::int64_t r = rows.begin; r < rows.end; ++r) {
      const T* start = k > 0 ? &c.at(r, left) : (bias != nullptr ? bias + left : nullptr);
      add(&a.at(r, k), a.column_stride, &b.at(k, left), b.row_stride, start, &c.at(r, left),
          columns.size());
    }
    k += depth;
  }
}

template <class T>
void by_rows(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  if (a.rows > a.columns) {
    parallel_for(a.rows, grain_for(b.rows * b.columns, enough_for_a_thread),
                 [&](std::int64_t begin, std::int64_t end) {
                   // A few rows at a time take a part of `b` that stays in L1.
                   constexpr std::int64_t height = 8;
                   constexpr std::int64_t width = 512;
                   for (std::int64_t r = begin; r < end; r += height) {
                     for (std::int64_t left = 0; left < b.columns; left += width)
                       sum_rows(a, b, bias, c, {r, std::min(r + height, end)},
                                {left, std::min(left + width, b.columns)});
                   }
                 });
    return;
  }
  constexpr std::int64_t line = 16;
  parallel_for(ceil_div(b.columns, line), grain_for(line * a.rows * a.columns, enough_for_a_thread),
               [&](std::int64_t begin, std::int64_t end) {
                 sum_rows(a, b, bias, c, {0, a.rows},
                          {begin * line, std::min(end * line, b.columns)});
               });
}

}  // namespace

template <class T>
bool thin_product(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c) {
  if (a.columns == 0 || c.rows == 0) return false;
  Strided<const T> shifts = {bias, c.rows, c.columns, 0, 1};
  const bool is_turned = c.columns < std::min<std::int64_t>(c.rows, 4);
  if (is_turned) {  // c' = b' a'
    shifts = shifts.transposed();
    std::swap(a, b);
    a = a.transposed();
    b = b.transposed();
    c = c.transposed();
  }
  const std::int64_t long_enough = (a.rows == 1 ? 2 : 8) * lanes<T>;
  if (a.rows <= 16 && b.row_stride == 1 && a.columns >= std::max(long_enough, 16 * a.rows)) {
    by_dots(a, b, shifts, c);
    return true;
  }
  const bool is_thin = (a.rows <= 3 && a.columns <= 8 * longest_sum) || a.columns <= 2 ||
                       (a.columns <= 10 && b.columns >= 1024);
  if (!is_thin || (is_turned && bias != nullptr) || b.column_stride != 1 || c.column_stride != 1 ||
      b.columns < long_enough)
    return false;
  by_rows(a, b, bias, c);
  return true;
}

template bool thin_product(Strided<const float>, Strided<const float>, const float*,
                           Strided<float>);
template bool thin_product(Strided<const double>, Strided<const double>, const double*,
                           Strided<double>);

}  // namespace spool::cpu
