// Where the parts interleave in memory, copying them one by one would fetch the output once for
// each. So they take turns, a block of rows at a time.

#include <algorithm>

#include "cpu/moves/patch.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {

void CpuBackend::join(std::span<const Tensor> parts, std::int64_t dim, const Tensor& out) {
  constexpr std::int64_t block_bytes = 4096;
  constexpr std::int64_t fewest_rows = 4;
  if (out.numel() == 0) return;
  const Dims order = memory_order(out);
  const Lines lines = lines_along(out.shape(), dim, order);
  const std::int64_t row_length = lines.length * lines.inner;
  const auto size = static_cast<std::int64_t>(element_size(out.dtype()));
  const auto is_like_out = [&](const Tensor& t) {
    return t.dtype() == out.dtype() && has_order(t, order);
  };
  if (row_length * size > block_bytes || !std::ranges::all_of(parts, is_like_out)) {
    Backend::join(parts, dim, out);
    return;
  }
  const PatchCopy copy_patch = patch_copy(out.dtype(), out.dtype());
  const std::int64_t height = std::max(block_bytes / size / row_length, fewest_rows);
  parallel_for(lines.outer, grain_for(row_length), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; row += height) {
      std::byte* to = address(out) + (row * row_length * size);
      for (const Tensor& part : parts) {
        const std::int64_t length = part.shape()[dim] * lines.inner;
        if (length == 0) continue;
        copy_patch({address(part) + (row * length * size), length, 1}, {to, row_length, 1},
                   std::min(height, end - row), length);
        to += length * size;
      }
    }
  });
}

}  // namespace spool::cpu
