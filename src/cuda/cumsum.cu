// A thread adds up one piece of one line. When there are few lines, each is cut into about as many
// pieces as a piece is long, and a first kernel finds the pieces' totals.

#include <cmath>

#include "core/total.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {
namespace {

/// `totals` is [outer, pieces, inner]. It is written if `out` is null, and otherwise read.
template <class T>
__global__ void add_up_pieces(const T* input, Lines lines, std::int64_t pieces,
                              WideTotal<T>* totals, T* out) {
  for (const std::int64_t item : items(lines.outer * pieces * lines.inner)) {
    const std::int64_t piece = item / lines.inner % pieces;
    const std::int64_t line =
        (item / lines.inner / pieces * lines.length * lines.inner) + (item % lines.inner);
    WideTotal<T> total{};
    for (std::int64_t back = piece; out != nullptr && back > 0; --back)
      total = total + totals[item - (back * lines.inner)];
    const std::int64_t end = part_begin(lines.length, pieces, piece + 1);
    for (std::int64_t i = part_begin(lines.length, pieces, piece); i < end; ++i) {
      total += input[line + (i * lines.inner)];
      if (out != nullptr) out[line + (i * lines.inner)] = total.value();
    }
    if (out == nullptr) totals[item] = total;
  }
}

}  // namespace

template <>
void compute(const kernel::Cumsum& call) {
  const auto& [input, lines, out] = call;
  constexpr std::int64_t enough_threads = 1 << 16;
  constexpr std::int64_t short_line = 64;
  if (out.numel() == 0) return;
  const std::int64_t count = lines.outer * lines.inner;
  const auto root = static_cast<std::int64_t>(std::sqrt(static_cast<double>(lines.length)));
  const std::int64_t pieces =
      lines.length <= short_line ? 1 : std::min(root, ceil_div(enough_threads, count));
  with_number(out.dtype(), [&]<class T>(T) {
    const Tensor totals = scratch<WideTotal<T>>(pieces > 1 ? count * pieces : 1, out.device());
    const auto run = [&](T* to) {
      enqueue(out.device(), add_up_pieces<T>, grid_for(count * pieces), address<T>(input), lines,
              pieces, address<WideTotal<T>>(totals), to);
    };
    if (pieces > 1) run(nullptr);
    run(address<T>(out));
  });
}

}  // namespace spool::cuda
