// A thread makes one pack from its band of the line. Gradients too are read and not scattered, so
// there are no atomics.

#include "core/total.hpp"
#include "cuda/array.hpp"

namespace spool::cuda {
namespace {

template <class Access, class T = typename Access::Real>
__global__ void resample_lines(Resampling map, Array input, std::int64_t length, Divisor rows,
                               Divisor inner, Array out, std::int64_t count) {
  for (const std::int64_t at : items(count / Access::width).times(Access::width)) {
    const std::int64_t row = at / inner % rows;
    const std::int64_t line = (at / inner / rows * length * inner) + (at % inner);
    const Span band = map.band(row);
    Pack<Total<T>, Access::width> totals = {};
    in_flight(
        {band.begin, band.end, 1},
        [&](std::int64_t column) { return Access::load(input, line + (column * inner)); },
        [&](std::int64_t column, const typename Access::Loaded& loaded) {
          const auto weight = static_cast<T>(map.at(row, column));
          const auto values = loaded.values();
          for (int i = 0; i < Access::width; ++i) totals[i] += weight * values[i];
        });
    typename Access::Values results;
    for (int i = 0; i < Access::width; ++i) results[i] = totals[i].value();
    Access::store(out, at, results);
  }
}

}  // namespace

template <>
void compute(const kernel::Resample& call) {
  const auto& [map, input, lines, out] = call;
  with_access(lines.inner, arrays_of(input, out), [&]<class Access>(Access) {
    enqueue(out.device(), resample_lines<Access>, grid_for(out.numel() / Access::width), map,
            Array(input), lines.length, map.rows(), lines.inner, Array(out), out.numel());
  });
}

}  // namespace spool::cuda
