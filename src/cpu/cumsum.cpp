#include <array>

#include "core/total.hpp"
#include "cpu/bands.hpp"
#include "cpu/cpu_backend.hpp"

namespace spool::cpu {
namespace {

template <class T>
void add_up(const T* from, T* to, const Lines& lines, std::int64_t width) {
  if (width == 1 || (width < 8 && lines.length <= 64)) {  // One total stays in a register.
    for (std::int64_t c = 0; c < width; ++c) {
      Total<T> total{};
      for (std::int64_t at = c; at < lines.length * lines.inner; at += lines.inner) {
        total += from[at];
        to[at] = total.value();
      }
    }
    return;
  }
  std::array<Total<T>, widest_band> totals;
  std::fill_n(totals.begin(), width, Total<T>{});
  for (std::int64_t at = 0; at < lines.length * lines.inner; at += lines.inner) {
    for (std::int64_t c = 0; c < width; ++c) {
      totals[c] += from[at + c];
      to[at + c] = totals[c].value();
    }
  }
}

}  // namespace

void CpuBackend::cumsum(const Tensor& input, const Lines& lines, const Tensor& out) {
  if (out.numel() == 0) return;
  with_number(out.dtype(), [&]<class T>(T) {
    for_each_band(lines, [&] {
      return [&](Band band) {
        const std::int64_t start = (band.outer * lines.length * lines.inner) + band.first;
        add_up(address<T>(input) + start, address<T>(out) + start, lines, band.width);
      };
    });
  });
}

}  // namespace spool::cpu
