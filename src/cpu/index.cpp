// Gathering and its gradient, on row-major tensors seen as [outer, length, inner].

#include <algorithm>

#include "cpu/cpu_backend.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu {
namespace {

Tensor in_rows(const Tensor& t, DType dtype) {
  return packed(t, row_major(t.shape().size()), dtype);
}

/// Calls `visit(position in index, position in the indexed tensor)`, whose `dim` has this size.
/// A line belongs to one thread, and is taken in order.
template <class Visit>
void for_each_index(const Tensor& index, std::int64_t dim, std::int64_t size, const Visit& visit) {
  if (index.numel() == 0) return;
  const Tensor positions = in_rows(index, DType::int64);
  const auto* const to = address<std::int64_t>(positions);
  const Lines lines = lines_along(index.shape(), dim);
  parallel_for(
      lines.outer * lines.inner, grain_for(lines.length),
      [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t outer = begin / lines.inner; outer * lines.inner < end; ++outer) {
          const std::int64_t first = std::max<std::int64_t>(begin - (outer * lines.inner), 0);
          const std::int64_t last = std::min(end - (outer * lines.inner), lines.inner);
          for (std::int64_t i = 0; i < lines.length; ++i) {
            for (std::int64_t inner = first; inner < last; ++inner) {
              const std::int64_t at = (((outer * lines.length) + i) * lines.inner) + inner;
              visit(at, (((outer * size) + to[at]) * lines.inner) + inner);
            }
          }
        }
      });
}

}  // namespace

void CpuBackend::gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                        const Tensor& out) {
  const Tensor source = in_rows(input, input.dtype());
  const auto move = [&]<class Bytes>(Bytes) {
    for_each_index(index, dim, input.shape()[dim],
                   [from = address<Bytes>(source), to = address<Bytes>(out)](
                       std::int64_t at, std::int64_t indexed) { to[at] = from[indexed]; });
  };
  switch (element_size(out.dtype())) {
    case 1: move(std::array<std::byte, 1>()); break;
    case 2: move(std::array<std::byte, 2>()); break;
    case 4: move(std::array<std::byte, 4>()); break;
    default: move(std::array<std::byte, 8>()); break;
  }
}

void CpuBackend::scatter_add(const Tensor& values, std::int64_t dim, const Tensor& index,
                             const Tensor& out) {
  produce(out, [&]<class T>(T, const Tensor& sums) {
    const Tensor source = in_rows(values, dtype_of<T>);
    fill(0, sums);
    for_each_index(index, dim, out.shape()[dim],
                   [from = address<T>(source), to = address<T>(sums)](
                       std::int64_t at, std::int64_t indexed) { to[indexed] += from[at]; });
  });
}

}  // namespace spool::cpu
