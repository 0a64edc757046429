// Gathering and its gradient, on row-major tensors seen as [outer, length, inner].

#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

template <class T>
__global__ void gather_elements(const __grid_constant__ Strides<2> strides, Array input,
                                std::int64_t step, Array index, Array out) {
  for (const std::int64_t i : items(strides.count)) {
    const auto at = strides.offsets(i);
    out.set(i, input.get<T>(at.of[0] + (index.get<std::int64_t>(at.of[1]) * step)));
  }
}

/// Atomic adds would land in any order, and so round differently in each run. Instead, a thread
/// owns one of `parts` ranges of one line of `out`, and picks out the values that go there.
template <class T>
__global__ void add_into_ranges(Array values, Array index, Lines from, std::int64_t size,
                                std::int64_t parts, T* out) {
  for (const std::int64_t item : items(from.outer * parts * from.inner)) {
    const std::int64_t inner = item % from.inner;
    const std::int64_t part = item / from.inner % parts;
    const std::int64_t outer = item / from.inner / parts;
    const std::int64_t begin = part_begin(size, parts, part);
    const std::int64_t end = part_begin(size, parts, part + 1);
    T* const line = out + (outer * size * from.inner) + inner;
    for (std::int64_t i = 0; i < from.length; ++i) {
      const std::int64_t at = (((outer * from.length) + i) * from.inner) + inner;
      const auto to = index.get<std::int64_t>(at);
      if (to >= begin && to < end) line[to * from.inner] += values.get<T>(at);
    }
  }
}

}  // namespace

void CudaBackend::gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                         const Tensor& out) {
  if (out.numel() == 0) return;
  Strides<2> strides;
  for (std::int64_t d = out.dim() - 1; d >= 0; --d)
    strides.add(out.shape()[d], {d == dim ? 0 : input.strides()[d], index.strides()[d]});
  with_number(out.dtype(), [&]<class T>(T) {
    launch(out.device(), gather_elements<T>, grid_for(out.numel()), strides, Array(input),
           input.strides()[dim], Array(index), Array(out));
  });
}

void CudaBackend::scatter_add(const Tensor& values, std::int64_t dim, const Tensor& index,
                              const Tensor& out) {
  constexpr std::int64_t enough_threads = 1 << 15;
  if (values.numel() == 0) {
    fill(0, out);
    return;
  }
  const Tensor from = laid_out(values, row_major(values.shape().size()));
  const Tensor positions = laid_out(index, row_major(index.shape().size()));
  const Lines lines = lines_along(values.shape(), dim);
  const std::int64_t size = out.shape()[dim];
  const std::int64_t count = lines.outer * lines.inner;
  const std::int64_t parts = std::min({ceil_div(enough_threads, count), size, lines.length});
  const Tensor wide = element_size(out.dtype()) == 2 ? allocate_like(out, DType::float32) : out;
  fill(0, wide);
  with_real(out.dtype(), [&]<class T>(T) {
    launch(out.device(), add_into_ranges<T>, grid_for(count * parts), Array(from), Array(positions),
           lines, size, parts, address<T>(wide));
  });
  if (wide.dtype() != out.dtype()) copy(wide, out);
}

}  // namespace spool::cuda
