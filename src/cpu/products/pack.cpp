#include "cpu/products/pack.hpp"

#include <algorithm>

#include "cpu/products/panel.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

/// Copies a matrix of at most one packet's width, whose columns are not neighbours, to rows that
/// are `stride` apart.
template <class T>
void pack_across(const T* data, const std::int64_t* rows, std::int64_t depth, bool rows_are_a_run,
                 const std::int64_t* columns, std::int64_t width, T* out, std::int64_t stride) {
  std::int64_t k = 0;
  while (k < depth) {
    if (k + lanes<T> > depth || !(rows_are_a_run || is_run(rows + k, lanes<T>))) {
      store(out + (k * stride), Packet<T>{});
      for (std::int64_t j = 0; j < width; ++j) out[(k * stride) + j] = data[rows[k] + columns[j]];
      ++k;
      continue;
    }
    Square<T> square;
    for (int j = 0; j < lanes<T>; ++j)
      square.packet[j] = j < width ? load(data + rows[k] + columns[j]) : Packet<T>{};
    Eigen::internal::ptranspose(square);
    for (int i = 0; i < lanes<T>; ++i, ++k) store(out + (k * stride), square.packet[i]);
  }
}

}  // namespace

bool is_run(const std::int64_t* offsets, std::int64_t count) {
  std::int64_t differences = 0;
  for (std::int64_t i = 0; i < count; ++i) differences |= offsets[i] - offsets[0] - i;
  return differences == 0;
}

template <class T>
[[gnu::flatten]] void pack(const T* data, const std::int64_t* rows, std::int64_t depth,
                           bool rows_are_a_run, const std::int64_t* columns, std::int64_t width,
                           T* out) {
  const std::int64_t stride = round_up(width, lanes<T>);
  if (!is_run(columns, width)) {
    for (std::int64_t j = 0; j < width; j += lanes<T>)
      pack_across(data, rows, depth, rows_are_a_run, columns + j, std::min(lanes<T>, width - j),
                  out + j, stride);
    return;
  }
  const auto copy_rows = [=, first = data + columns[0]](auto size) {
    for (std::int64_t k = 0; k < depth; ++k) {
      prefetch(first + rows[k], 4 * lanes<T>);
      for_each_packet<T>(size, [=](std::int64_t j, auto count) {
        store(out + (k * stride) + j, load(first + rows[k] + j, count));
      });
    }
  };
  width == panel_width<T> ? copy_rows(std::integral_constant<std::int64_t, panel_width<T>>())
                          : copy_rows(width);
}

template void pack(const float*, const std::int64_t*, std::int64_t, bool, const std::int64_t*,
                   std::int64_t, float*);
template void pack(const double*, const std::int64_t*, std::int64_t, bool, const std::int64_t*,
                   std::int64_t, double*);

}  // namespace spool::cpu
