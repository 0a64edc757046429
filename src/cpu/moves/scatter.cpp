// Scattering, on tensors seen as [outer, length, inner]. Values that meet are added in wide totals.
// Working memory is as large as the output, but in place only what the index names is touched.

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/total.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"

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

/// Whether an index names so few of `size` positions that only those should be visited.
bool is_sparse(const Index& index, std::int64_t size) { return size > 4 * index.lines.length; }

/// The lines of some columns of some slabs [length, inner]. Several slabs have all their columns.
struct Part {
  std::int64_t outer;
  std::int64_t slabs;
  std::int64_t first;  ///< Along `inner`.
  std::int64_t width;
};

template <class T>
struct Problem {
  const T* base;  ///< Null for zeros. It may be `out`.
  Lined<T> values;
  Index index;
  std::int64_t size;  ///< Of the output along the dim.
  T* out;

  [[nodiscard]] std::int64_t start_of(Part part) const {
    return (part.outer * size * index.lines.inner) + part.first;
  }

  /// Calls `visit(row of the output, column, value)` for a part's values, in order. Rows and
  /// columns count from the part's first.
  template <class Visit>
  [[gnu::always_inline]] void for_each_value(Part part, const Visit visit) const {
    const std::int64_t length = index.lines.length;
    const Pair down = {index.between_rows, values.between_rows};
    const Pair along = {index.step, values.step};
    for (std::int64_t slab = 0; slab < part.slabs; ++slab) {
      const std::int64_t* const positions = index.row(part.outer + slab, 0, part.first);
      const T* const from = values.row(part.outer + slab, 0, part.first);
      const std::int64_t top = slab * size;
      if (part.width == 1) {
        for (std::int64_t i = 0; i < length; ++i)
          visit(top + positions[i * down[0]], 0, from[i * down[1]]);
      } else if (along[0] == 0 && along[1] == 1) {
        for (std::int64_t i = 0; i < length; ++i) {
          const std::int64_t row = top + positions[i * down[0]];
          for (std::int64_t c = 0; c < part.width; ++c) visit(row, c, from[(i * down[1]) + c]);
        }
      } else {
        for (std::int64_t i = 0; i < length; ++i) {
          for (std::int64_t c = 0; c < part.width; ++c)
            visit(top + positions[(i * down[0]) + (c * along[0])], c,
                  from[(i * down[1]) + (c * along[1])]);
        }
      }
    }
  }

  void copy_base(Part part) const {
    if (base == out) return;
    const std::int64_t inner = index.lines.inner;
    const std::int64_t runs = part.width == inner ? 1 : size;
    const std::size_t bytes = part.slabs * size / runs * part.width * sizeof(T);
    for (std::int64_t i = 0, at = start_of(part); i < runs; ++i, at += inner)
      base != nullptr ? std::memcpy(out + at, base + at, bytes) : std::memset(out + at, 0, bytes);
  }

  void put(Part part) const {
    for_each_value(part,
                   [to = out + start_of(part), inner = index.lines.inner](
                       std::int64_t i, std::int64_t c, T value) { to[(i * inner) + c] = value; });
  }

  void add(Part part) const {
    using Int = std::int64_t;
    const Int inner = index.lines.inner;
    const Int width = part.width;
    const Scratch<WideTotal<T>> room(part.slabs * size * width);
    WideTotal<T>* const totals = room.data();
    T* const to = out + start_of(part);
    const auto for_each_place = [&](auto visit) {
      if (is_sparse(index, size))
        return for_each_value(part,
                              [=](Int i, Int c, T) { visit((i * inner) + c, (i * width) + c); });
      const Int runs = width == inner ? 1 : size;
      const Int run = part.slabs * size / runs * width;
      for (Int i = 0; i < runs; ++i) {
        for (Int c = 0; c < run; ++c) visit((i * inner) + c, (i * width) + c);
      }
    };
    for_each_place([=](Int at, Int own) { totals[own] = WideTotal<T>::of(to[at]); });
    for_each_value(part, [=](Int i, Int c, T value) { totals[(i * width) + c] += value; });
    for_each_place([=](Int at, Int own) { to[at] = totals[own].value(); });
  }
};

template <class T>
void scatter_parts(const Problem<T>& p, Collision collision) {
  const Lines& lines = p.index.lines;
  constexpr std::int64_t widest = 128;
  const std::int64_t bands = ceil_div(lines.inner, widest);
  const std::int64_t width = std::min(lines.inner, widest);
  const std::int64_t slabs =
      bands > 1 ? 1 : grain_for(std::max(p.size, lines.length) * width, 2048);
  const std::int64_t cost = std::max(p.base == p.out ? 0 : p.size, lines.length) * width;
  parallel_for(ceil_div(lines.outer, slabs) * bands, grain_for(slabs * cost),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t task = begin; task < end; ++task) {
                   const std::int64_t outer = task / bands * slabs;
                   const std::int64_t first = task % bands * widest;
                   const Part part = {outer, std::min(slabs, lines.outer - outer), first,
                                      std::min(widest, lines.inner - first)};
                   p.copy_base(part);
                   collision == Collision::sum ? p.add(part) : p.put(part);
                 }
               });
}

/// Scatters in place into a tensor that is narrower than its arithmetic type, and widens only the
/// elements that are named.
void scatter_narrow(const Tensor& values, std::int64_t dim, const Tensor& index,
                    Collision collision, const Tensor& out) {
  const auto named_in = [&](const Tensor& t) {
    Tensor named = allocate(index.shape(), t.dtype(), t.device());
    launch(kernel::Gather{t, dim, index, named});
    return named;
  };
  const DType dtype = arithmetic_type(out.dtype());
  const Scratch<std::byte> room(out.numel() * static_cast<std::int64_t>(element_size(dtype)));
  const Tensor wide = wrap(room.data(), out.shape(), out.strides(), dtype, out.device(), {}, false);
  launch(kernel::Scatter{wide, named_in(out), dim, index, Collision::last, wide});
  launch(kernel::Scatter{wide, values, dim, index, collision, wide});
  const auto put = [&]<class Bytes>(Bytes) {
    const Problem<Bytes> p = {nullptr, Lined<Bytes>(named_in(wide), dim, out.dtype()),
                              Index(index, dim, DType::int64), out.shape()[dim],
                              address<Bytes>(out)};
    p.put({0, p.index.lines.outer, 0, p.index.lines.inner});
  };
  switch (element_size(out.dtype())) {
    case 1: put(std::array<std::byte, 1>()); break;
    case 2: put(std::array<std::byte, 2>()); break;
    default: put(std::array<std::byte, 4>()); break;
  }
}

}  // namespace

template <>
void compute(const kernel::Scatter& call) {
  const auto& [base, values, dim, index, collision, out] = call;
  const bool in_place = base.defined() && address(base) == address(out);
  if (values.numel() == 0) {
    if (!in_place) base.defined() ? launch(kernel::Copy{base, out}) : launch(kernel::Fill{0, out});
    return;
  }
  const DType dtype = arithmetic_type(out.dtype());
  if (in_place && dtype != out.dtype() && out.numel() > 8 * values.numel()) {
    scatter_narrow(values, dim, index, collision, out);
    return;
  }
  const Tensor wide = dtype == out.dtype() ? out : allocate_like(out, dtype);
  const Tensor start = widened(base, row_major(out.shape().size()));
  with_number(dtype, [&]<class T>(T) {
    scatter_parts<T>({address_or_null<T>(start), Lined<T>(values, dim, dtype),
                      Index(index, dim, DType::int64), out.shape()[dim], address<T>(wide)},
                     collision);
  });
  if (dtype != out.dtype()) launch(kernel::Copy{wide, out});
}

}  // namespace spool::cpu
