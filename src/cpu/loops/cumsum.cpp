#include <array>

#include "core/total.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/windows/bands.hpp"

namespace spool::cpu {
namespace {

/// Its total stays in a register.
template <class T>
void add_up_line(const T* from, T* to, std::int64_t length, std::int64_t step) {
  WideTotal<T> total{};
  for (std::int64_t at = 0; at < length * step; at += step) {
    total += from[at];
    to[at] = total.value();
  }
}

template <class T>
void add_up(const T* from, T* to, const Lines& lines, std::int64_t width) {
  if (width == 1 || (width < 8 && lines.length <= 64)) {
    for (std::int64_t c = 0; c < width; ++c)
      add_up_line(from + c, to + c, lines.length, lines.inner);
    return;
  }
  std::array<WideTotal<T>, widest_band> totals;
  std::fill_n(totals.begin(), width, WideTotal<T>{});
  for (std::int64_t at = 0; at < lines.length * lines.inner; at += lines.inner) {
    for (std::int64_t c = 0; c < width; ++c) {
      totals[c] += from[at + c];
      to[at + c] = totals[c].value();
    }
  }
}

}  // namespace

template <>
void compute(const kernel::Cumsum& call) {
  const auto& [input, lines, out] = call;
  if (out.numel() == 0) return;
  with_number(out.dtype(), [&]<class T>(T) {
    if (lines.inner == 1) {
      return parallel_for(lines.outer, grain_for(lines.length),
                          [&](std::int64_t begin, std::int64_t end) {
                            const T* const from = address<T>(input);
                            T* const to = address<T>(out);
                            const std::int64_t length = lines.length;
                            for (std::int64_t at = begin * length; at < end * length; at += length)
                              add_up_line(from + at, to + at, length, 1);
                          });
    }
    for_each_band(lines, [&] {
      return [&](Band band) {
        const std::int64_t start = (band.outer * lines.length * lines.inner) + band.first;
        add_up(address<T>(input) + start, address<T>(out) + start, lines, band.width);
      };
    });
  });
}

}  // namespace spool::cpu
