// Gathering and scattering, on tensors seen as [outer, length, inner]. An index that is expanded
// along `inner` picks whole rows, which then move as vectors.

#include <algorithm>
#include <memory>

#include "core/total.hpp"
#include "cpu/bands.hpp"
#include "cpu/cpu_backend.hpp"
#include "cpu/memory.hpp"
#include "cpu/nest.hpp"

namespace spool::cpu {
namespace {

/// A tensor as [outer, length, inner]. It is copied only if it has another dtype, or its strides do
/// not allow that.
template <class T>
struct Lined {
  Lined(const Tensor& t, std::int64_t dim, DType dtype)
      : lines(lines_along(t.shape(), dim)), held(t) {
    const Shape shape = {lines.outer, lines.length, lines.inner};
    std::optional<Shape> found = t.dtype() == dtype ? reshaped_strides(t, shape) : std::nullopt;
    if (!found) held = packed(t, row_major(t.shape().size()), dtype);
    const Shape strides = found.value_or(strides_for(shape, row_major(3)));
    data = address<T>(held);
    between_outer = strides[0];
    between_rows = strides[1];
    step = strides[2];
  }

  [[nodiscard]] const T* row(std::int64_t outer, std::int64_t i, std::int64_t first = 0) const {
    return data + (outer * between_outer) + (i * between_rows) + (first * step);
  }

  Lines lines;
  Tensor held;
  const T* data;
  std::int64_t between_outer;
  std::int64_t between_rows;
  std::int64_t step;
};

using Index = Lined<std::int64_t>;

template <class T>
void gather_run(const T* from, std::int64_t step, const std::int64_t* positions, Pair along,
                T* __restrict to, std::int64_t count) {
  if (along[0] == 1 && along[1] == 0 && count >= 8) {
    std::copy_n(from + (*positions * step), count, to);
  } else if (along[0] == 0 && along[1] == 1 && step == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[positions[i]];
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = from[(i * along[0]) + (positions[i * along[1]] * step)];
  }
}

/// Each position picks a contiguous row that is so short that a loop over it would be most of the
/// work.
template <int Width, class T>
void gather_short_rows(const T* from, std::int64_t step, const std::int64_t* positions, Pair down,
                       T* __restrict to, std::int64_t rows) {
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* const row = from + (r * down[0]) + (positions[r * down[1]] * step);
    for (int i = 0; i < Width; ++i) to[(r * Width) + i] = row[i];
  }
}

/// `nest` runs over the index, and over the input but for the dim that has the stride `step`.
template <class T>
void gather_runs(const Nest<2>& nest, std::int64_t step, const T* input, const std::int64_t* index,
                 T* out, std::int64_t size) {
  parallel_for(size, elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    T* to = out + begin;
    nest.for_each_patch(
        begin, end, size, [&](const auto& at, std::int64_t rows, std::int64_t count) {
          if (nest[0].strides == Pair{1, 0} && count >= 2 && count <= 4) {
            constexpr std::array of_width = {gather_short_rows<2, T>, gather_short_rows<3, T>,
                                             gather_short_rows<4, T>};
            of_width[count - 2](input + at[0], step, index + at[1], nest[1].strides, to, rows);
            to += rows * count;
            return;
          }
          for (std::int64_t r = 0; r < rows; ++r, to += count)
            gather_run(input + at[0] + (r * nest[1].strides[0]), step,
                       index + at[1] + (r * nest[1].strides[1]), nest[0].strides, to, count);
        });
  });
}

/// Calls `visit(position along the dim, column in the band, value)` for a band's values, in order.
template <class T, class Visit>
void for_each_value(const Lined<T>& values, const Index& index, Band band, const Visit visit) {
  const std::int64_t length = index.lines.length;
  if (band.width == 1) {
    const std::int64_t* const positions = index.row(band.outer, 0, band.first);
    const T* const from = values.row(band.outer, 0, band.first);
    const std::array steps = {index.between_rows, values.between_rows};
    for (std::int64_t i = 0; i < length; ++i) visit(positions[i * steps[0]], 0, from[i * steps[1]]);
    return;
  }
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int64_t* const positions = index.row(band.outer, i, band.first);
    const T* const from = values.row(band.outer, i, band.first);
    if (index.step == 0 && values.step == 1) {
      const std::int64_t position = *positions;
      for (std::int64_t c = 0; c < band.width; ++c) visit(position, c, from[c]);
    } else {
      for (std::int64_t c = 0; c < band.width; ++c)
        visit(positions[c * index.step], c, from[c * values.step]);
    }
  }
}

/// Calls `visit(offset in the output, offset among the totals)` for each element of a band.
template <class Visit>
void for_each_place(std::int64_t size, std::int64_t inner, std::int64_t width, const Visit visit) {
  if (width == inner) width *= std::exchange(size, 1);
  for (std::int64_t i = 0; i < size; ++i) {
    for (std::int64_t c = 0; c < width; ++c) visit((i * inner) + c, (i * width) + c);
  }
}

/// Whether no position gets so many values that adding them one by one would lose accuracy. It is
/// only found out where all of a band's columns go to the same positions.
bool is_spread_out(const Index& index, Band band, std::int64_t size, std::uint8_t* counts) {
  constexpr std::uint8_t most = 16;
  if (band.width > 1 && index.step != 0) return false;
  const std::int64_t* const positions = index.row(band.outer, 0, band.first);
  const std::int64_t length = index.lines.length;
  const std::int64_t apart = index.between_rows;
  if (length <= most) return true;
  std::fill_n(counts, size, 0);
  for (std::int64_t i = 0; i < length; ++i) {
    if (++counts[positions[i * apart]] > most) return false;
  }
  return true;
}

/// A null `base` is zeros.
template <class T>
void scatter_rows(const T* base, const Lined<T>& values, const Index& index, Collision collision,
                  std::int64_t size, T* out) {
  using Int = std::int64_t;
  const Int inner = index.lines.inner;
  const bool sums = collision == Collision::sum;
  for_each_band(index.lines, [&] {
    return [&, room = std::make_unique<Scratch<Total<T>>>(sums ? size * std::min(inner, widest_band)
                                                               : 1)](Band band) {
      const Int first = (band.outer * size * inner) + band.first;
      const Int width = band.width;
      T* const to = out + first;
      Total<T>* const totals = room->data();
      const T* const from = base != nullptr ? base + first : to;
      if (base == nullptr) for_each_place(size, inner, width, [=](Int at, Int) { to[at] = 0; });
      const auto each = [&](auto visit) { for_each_value(values, index, band, visit); };
      const auto add = [=](Int i, Int c, T value) { totals[(i * width) + c] += value; };
      const bool is_plain =
          !sums || is_spread_out(index, band, size, reinterpret_cast<std::uint8_t*>(totals));
      if (!is_plain && size <= 4 * index.lines.length) {
        for_each_place(size, inner, width,
                       [=](Int at, Int own) { totals[own] = Total<T>::of(from[at]); });
        each(add);
        for_each_place(size, inner, width, [=](Int at, Int own) { to[at] = totals[own].value(); });
        return;
      }
      if (from != to) for_each_place(size, inner, width, [=](Int at, Int) { to[at] = from[at]; });
      if (!sums) return each([=](Int i, Int c, T value) { to[(i * inner) + c] = value; });
      if (is_plain) return each([=](Int i, Int c, T value) { to[(i * inner) + c] += value; });
      // Of a large table, only the totals that the index names are touched.
      each([=](Int i, Int c, T) { totals[(i * width) + c] = Total<T>::of(to[(i * inner) + c]); });
      each(add);
      each([=](Int i, Int c, T) { to[(i * inner) + c] = totals[(i * width) + c].value(); });
    };
  });
}

}  // namespace

void CpuBackend::gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                        const Tensor& out) {
  if (out.numel() == 0) return;
  const Tensor positions = index.dtype() == DType::int64
                               ? index
                               : packed(index, row_major(index.shape().size()), DType::int64);
  Nest<2> nest;
  for (std::int64_t d = out.dim() - 1; d >= 0; --d)
    nest.add(out.shape()[d], {d == dim ? 0 : input.strides()[d], positions.strides()[d]});
  const auto move = [&]<class Bytes>(Bytes) {
    gather_runs(nest, input.strides()[dim], address<Bytes>(input), address<std::int64_t>(positions),
                address<Bytes>(out), out.numel());
  };
  switch (element_size(out.dtype())) {
    case 1: move(std::array<std::byte, 1>()); break;
    case 2: move(std::array<std::byte, 2>()); break;
    case 4: move(std::array<std::byte, 4>()); break;
    default: move(std::array<std::byte, 8>()); break;
  }
}

void CpuBackend::scatter(const Tensor& base, const Tensor& values, std::int64_t dim,
                         const Tensor& index, Collision collision, const Tensor& out) {
  if (values.numel() == 0) {
    base.defined() ? copy(base, out) : fill(0, out);
    return;
  }
  const DType dtype = arithmetic_type(out.dtype());
  const Tensor wide = dtype == out.dtype() ? out : allocate_like(out, dtype);
  const Tensor start = widened(base, row_major(out.shape().size()));
  with_number(dtype, [&]<class T>(T) {
    scatter_rows(address_or_null<T>(start), Lined<T>(values, dim, dtype),
                 Index(index, dim, DType::int64), collision, out.shape()[dim], address<T>(wide));
  });
  if (dtype != out.dtype()) copy(wide, out);
}

}  // namespace spool::cpu
