// Gathering and scattering, on tensors seen as [outer, length, inner]. An index that is expanded
// along `inner` picks whole rows, which then move as vectors.

#include <algorithm>
#include <memory>

#include "core/total.hpp"
#include "cpu/bands.hpp"
#include "cpu/cpu_backend.hpp"
#include "cpu/memory.hpp"

namespace spool::cpu {
namespace {

/// A tensor as [outer, length, inner]. It is copied only if it has another dtype, or its strides do
/// not allow that.
template <class T>
struct Strided {
  Strided(const Tensor& t, std::int64_t dim, DType dtype)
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

using Index = Strided<std::int64_t>;

template <class T>
void gather_rows(const Strided<T>& input, const Index& index, T* out) {
  const Lines lines = index.lines;
  parallel_for(lines.outer * lines.length, grain_for(lines.inner),
               [&](std::int64_t begin, std::int64_t end) {
                 std::int64_t outer = begin / lines.length;
                 std::int64_t i = begin % lines.length;
                 for (T* to = out + (begin * lines.inner); to < out + (end * lines.inner);
                      to += lines.inner) {
                   const std::int64_t* const positions = index.row(outer, i);
                   if (lines.inner > 1 && index.step == 0 && input.step == 1) {
                     std::copy_n(input.row(outer, *positions), lines.inner, to);
                   } else {
                     for (std::int64_t c = 0; c < lines.inner; ++c)
                       to[c] = *input.row(outer, positions[c * index.step], c);
                   }
                   if (++i == lines.length) {
                     i = 0;
                     ++outer;
                   }
                 }
               });
}

/// Calls `visit(position along the dim, column in the band, value)` for a band's values, in order.
template <class T, class Visit>
void for_each_value(const Strided<T>& values, const Index& index, Band band, const Visit visit) {
  const std::int64_t length = index.lines.length;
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

/// Only the totals that the index names are touched, so a large table costs no more than a small
/// one.
template <class T>
void scatter_rows(const Strided<T>& values, const Index& index, Collision collision,
                  std::int64_t size, T* out) {
  using Int = std::int64_t;
  const Int inner = index.lines.inner;
  const Int pitch = std::min(inner, widest_band);
  for_each_band(index.lines, [&] {
    return [&, room = std::make_unique<Scratch<Total<T>>>(
                   collision == Collision::sum ? size * pitch : 1)](Band band) {
      T* const to = out + (band.outer * size * inner) + band.first;
      Total<T>* const totals = room->data();
      const auto each = [&](auto visit) { for_each_value(values, index, band, visit); };
      if (collision == Collision::last) {
        each([=](Int i, Int c, T value) { to[(i * inner) + c] = value; });
        return;
      }
      each([=](Int i, Int c, T) { totals[(i * pitch) + c] = {}; });
      each([=](Int i, Int c, T value) { totals[(i * pitch) + c] += value; });
      each([=](Int i, Int c, T) { to[(i * inner) + c] = totals[(i * pitch) + c].value(); });
    };
  });
}

}  // namespace

void CpuBackend::gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                        const Tensor& out) {
  if (out.numel() == 0) return;
  const auto move = [&]<class Bytes>(Bytes) {
    gather_rows(Strided<Bytes>(input, dim, input.dtype()), Index(index, dim, DType::int64),
                address<Bytes>(out));
  };
  switch (element_size(out.dtype())) {
    case 1: move(std::array<std::byte, 1>()); break;
    case 2: move(std::array<std::byte, 2>()); break;
    case 4: move(std::array<std::byte, 4>()); break;
    default: move(std::array<std::byte, 8>()); break;
  }
}

void CpuBackend::scatter(const Tensor& values, std::int64_t dim, const Tensor& index,
                         Collision collision, const Tensor& out) {
  const DType dtype = arithmetic_type(out.dtype());
  const Tensor wide = dtype == out.dtype() ? out : allocate_like(out, dtype);
  fill(0, wide);
  if (values.numel() > 0) {
    with_number(dtype, [&]<class T>(T) {
      scatter_rows(Strided<T>(values, dim, dtype), Index(index, dim, DType::int64), collision,
                   out.shape()[dim], address<T>(wide));
    });
  }
  if (dtype != out.dtype()) copy(wide, out);
}

}  // namespace spool::cpu
