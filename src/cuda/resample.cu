// A thread makes one element from its band of the line. Gradients too are read and not scattered,
// so there are no atomics.

#include "core/total.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {
namespace {

template <class T>
__global__ void resample_lines(Resampling map, const T* input, Lines lines, T* out) {
  for (const std::int64_t item : items(lines.outer * map.rows() * lines.inner)) {
    const std::int64_t row = item / lines.inner % map.rows();
    const std::int64_t outer = item / lines.inner / map.rows();
    const T* const line = input + (outer * lines.length * lines.inner) + (item % lines.inner);
    const Span band = map.band(row);
    Total<T> total{};
    for (std::int64_t column = band.begin; column < band.end; ++column)
      total += static_cast<T>(map.at(row, column)) * line[column * lines.inner];
    out[item] = total.value();
  }
}

}  // namespace

template <>
void compute(const kernel::Resample& call) {
  const auto& [map, input, lines, out] = call;
  with_real(out.dtype(), [&]<class T>(T) {
    enqueue(out.device(), resample_lines<T>, grid_for(out.numel()), map, address<T>(input), lines,
            address<T>(out));
  });
}

}  // namespace spool::cuda
