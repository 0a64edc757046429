// The matrix's band is worked out once, and then applied to every line: across `inner` in packets.

#include <vector>

#include "core/total.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {
namespace {

/// The most terms that are added in their own type.
constexpr std::int64_t short_sum = 16;

template <class T>
struct Weights {
  struct Row {
    std::int64_t column;  ///< The first that is not zero.
    std::int64_t count;
    std::int64_t start;  ///< In `values`.
  };

  explicit Weights(const Resampling& map) {
    rows.reserve(map.rows());
    for (std::int64_t row = 0; row < map.rows(); ++row) {
      const Span band = map.band(row);
      rows.push_back({band.begin, band.end - band.begin, std::ssize(values)});
      for (std::int64_t column = band.begin; column < band.end; ++column)
        values.push_back(static_cast<T>(map.at(row, column)));
    }
  }

  std::vector<Row> rows;
  std::vector<T> values;
};

/// `to[c]` is the sum of `weights[k] * from[k * inner + c]`.
template <class T>
[[gnu::always_inline]] inline void combine_rows(const T* weights, std::int64_t count, const T* from,
                                                std::int64_t inner, T* to) {
  if (count > short_sum) {
    for (std::int64_t c = 0; c < inner; ++c) {
      Total<T> total{};
      for (std::int64_t k = 0; k < count; ++k) total += weights[k] * from[(k * inner) + c];
      to[c] = total.value();
    }
  } else if (inner <= 2) {
    for (std::int64_t c = 0; c < inner; ++c) {
      T total = 0;
      for (std::int64_t k = 0; k < count; ++k) total += weights[k] * from[(k * inner) + c];
      to[c] = total;
    }
  } else if (inner < lanes<T>) {
    Packet<T> total{};
    for (std::int64_t k = 0; k < count; ++k) total += weights[k] * load(from + (k * inner), inner);
    store(to, total, inner);
  } else {
    // The last packet overlaps the one before it.
    for (std::int64_t next = 0; next < inner; next += lanes<T>) {
      const std::int64_t c = std::min(next, inner - lanes<T>);
      Packet<T> total{};
      for (std::int64_t k = 0; k < count; ++k) total += weights[k] * load(from + (k * inner) + c);
      prepare_to_write(to + c);
      store(to + c, total);
    }
  }
}

}  // namespace

template <>
void compute(const kernel::Resample& call) {
  const auto& [map, input, lines, out] = call;
  if (out.numel() == 0) return;
  with_real(out.dtype(), [&]<class T>(T) {
    const Weights<T> weights(map);
    const std::int64_t rows = map.rows();
    const std::int64_t cost = lines.inner * ceil_div(std::ssize(weights.values), rows);
    parallel_for(lines.outer * rows, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t inner = lines.inner;
      for (std::int64_t outer = begin / rows; outer * rows < end; ++outer) {
        const T* const from = address<T>(input) + (outer * lines.length * inner);
        T* const to = address<T>(out) + (outer * rows * inner);
        const std::int64_t last = std::min(rows, end - (outer * rows));
        for (std::int64_t r = std::max<std::int64_t>(begin - (outer * rows), 0); r < last; ++r) {
          const auto row = weights.rows[r];
          combine_rows(weights.values.data() + row.start, row.count, from + (row.column * inner),
                       inner, to + (r * inner));
        }
      }
    });
  });
}

}  // namespace spool::cpu
