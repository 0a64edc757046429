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

}  // namespace spool::detail
