#include "cpu/moves/patch.hpp"

#include <algorithm>
#include <tuple>

#include "core/convert.hpp"
#include "cpu/simd/stored.hpp"

namespace spool::cpu {

namespace {

using detail::converted;

/// In the order of `DType`.
using Types = std::tuple<bool, std::uint8_t, std::int32_t, std::int64_t, Eigen::half,
                         Eigen::bfloat16, float, double>;
constexpr std::size_t type_count = std::tuple_size_v<Types>;

/// Columns become rows, a square of packets at a time. The last squares overlap those before them.
template <class T>
void transpose(const T* from, std::int64_t from_stride, T* to, std::int64_t to_stride,
               std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t strip = 32 * lanes<T>;  // Of columns, whose cache lines are used again.
  for (std::int64_t first = 0; first < columns; first += strip) {
    for (std::int64_t row = 0; row < rows; row += lanes<T>) {
      const std::int64_t r = std::min(row, rows - lanes<T>);
      for (std::int64_t column = first; column < std::min(first + strip, columns);
           column += lanes<T>) {
        const std::int64_t c = std::min(column, columns - lanes<T>);
        Square<T> square;
        for (int i = 0; i < lanes<T>; ++i)
          square.packet[i] = load(from + ((c + i) * from_stride) + r);
        Eigen::internal::ptranspose(square);
        for (int i = 0; i < lanes<T>; ++i) store(to + ((r + i) * to_stride) + c, square.packet[i]);
      }
    }
  }
}

/// Fills contiguous rows, from values that are contiguous too or, with a `step` of 0, repeat.
template <class From, class To>
void copy_rows(const From* from, std::int64_t from_stride, std::int64_t step, To* to,
               std::int64_t to_stride, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    for_each_packet<Wide<To>>(columns, [=](std::int64_t i, auto count) {
      prepare_to_read(from + (i * step));
      prepare_to_write(to + i);
      store(to + i, step == 0 ? broadcast<Wide<From>>(*from) : load(from + i, count), count);
    });
  }
}

template <class From, class To>
[[gnu::always_inline]] inline void convert_row(const From* __restrict from, std::int64_t from_step,
                                               To* __restrict to, std::int64_t to_step,
                                               std::int64_t count) {
  if (to_step == 1 && from_step == 1) {
    for (std::int64_t c = 0; c < count; ++c) to[c] = converted<To>(from[c]);
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, converted<To>(*from));
  } else {
#pragma GCC unroll 4
    for (std::int64_t c = 0; c < count; ++c) to[c * to_step] = converted<To>(from[c * from_step]);
  }
}

template <class From, class To>
void convert_patch(Patch source, Patch target, std::int64_t rows, std::int64_t columns) {
  constexpr bool has_packets = std::is_same_v<From, To> && std::is_floating_point_v<To>;
  constexpr std::int64_t short_row = 8;
  const auto* const first = static_cast<const From*>(source.data);
  auto* const first_target = static_cast<To*>(const_cast<void*>(target.data));
  if constexpr (has_packets ||
                (std::is_same_v<Wide<From>, Wide<To>> && sizeof(From) != sizeof(To))) {
    const std::int64_t step = source.column_stride;
    if ((step == 0 || step == 1) && target.column_stride == 1 && columns > 1)
      return copy_rows(first, source.row_stride, step, first_target, target.row_stride, rows,
                       columns);
  }
  // The longer loop goes inside, or else the one that writes in sequence.
  if (columns < short_row
          ? rows > columns
          : rows >= short_row && target.row_stride == 1 && source.column_stride == 1) {
    std::swap(rows, columns);
    std::swap(source.row_stride, source.column_stride);
    std::swap(target.row_stride, target.column_stride);
  }
  if constexpr (has_packets) {
    if (source.row_stride == 1 && target.column_stride == 1 && std::min(rows, columns) >= lanes<To>)
      return transpose(first, source.column_stride, first_target, target.row_stride, rows, columns);
  }
  for (std::int64_t r = 0; r < rows; ++r) {
    convert_row(first + (r * source.row_stride), source.column_stride,
                first_target + (r * target.row_stride), target.column_stride, columns);
  }
}

template <std::size_t... I>
constexpr auto make_table(std::index_sequence<I...> /*pairs*/) {
  return std::array{&convert_patch<std::tuple_element_t<I / type_count, Types>,
                                   std::tuple_element_t<I % type_count, Types>>...};
}

}  // namespace

PatchCopy patch_copy(DType from, DType to) {
  static constexpr auto table = make_table(std::make_index_sequence<type_count * type_count>());
  return table[(static_cast<std::size_t>(from) * type_count) + static_cast<std::size_t>(to)];
}

}  // namespace spool::cpu
