// The entries that a backend may leave to its others.

#include "core/backend.hpp"

#include "core/storage.hpp"

namespace spool::detail {

void Backend::join(std::span<const Tensor> parts, std::int64_t dim, const Tensor& out) {
  std::int64_t start = 0;
  for (const Tensor& part : parts) {
    copy(part, narrowed(out, dim, start, part.shape()[dim]));
    start += part.shape()[dim];
  }
}

void Backend::resample_twice(const Resampling& map, const Resampling& inner_map,
                             const Tensor& input, const Lines& lines, const Tensor& out) {
  const Tensor between =
      detail::allocate({lines.outer, map.rows(), lines.inner}, out.dtype(), out.device());
  resample(map, input, lines, between);
  resample(inner_map, between,
           {lines.outer * map.rows(), inner_map.columns(), lines.inner / inner_map.columns()}, out);
}

void Backend::conv_gradients(const Convolution& conv, const Tensor& x, const Tensor& weight,
                             const Tensor& dy, const Tensor& dx, const Tensor& dweight) {
  conv_transpose(conv, dy, weight, {}, dx);
  conv_weight_gradient(conv, x, dy, dweight);
}

}  // namespace spool::detail
