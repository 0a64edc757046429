#include "cpu/products/folded_panel.hpp"

#include <algorithm>

#include "cpu/simd/shuffle.hpp"

namespace spool::cpu {
namespace {

using P = Packet<float>;
constexpr std::int64_t width = lanes<float>;

constexpr int low_zipped(int i) { return (i / 2) + (i % 2 * int{width}); }
constexpr int high_zipped(int i) { return low_zipped(i) + (int{width} / 2); }

enum class Keep : std::uint8_t { evens, odds, sums };

/// One number for each pair in `a` and `b`.
template <Keep What>
P halved(P a, P b) {
  if constexpr (What == Keep::sums) return shuffled<even>(a, b) + shuffled<odd>(a, b);
  return What == Keep::evens ? shuffled<even>(a, b) : shuffled<odd>(a, b);
}

template <int Fold, int Packets>
struct Folded {
  /// Whether a row takes two packets when it is not folded.
  static constexpr bool is_wide = Packets > Fold;

  [[gnu::flatten]] static void fold(const PanelProduct<float>& product, bool by_rows, float* to) {
    const std::int64_t apart = by_rows ? 0 : product.b_stride;
    const std::int64_t step = by_rows ? product.b_stride : Fold * product.b_stride;
    const std::int64_t steps = by_rows ? product.depth : product.depth / Fold;
    const std::int64_t count = is_wide ? product.width - width : product.width;
    const float* const b = product.b;
    for (std::int64_t k = 0; k < steps; ++k, to += Packets * width) {
      const auto row = [&](int i) { return b + (k * step) + (i * apart); };
      // Zips two rows, each of them in two packets.
      const auto put = [&](P first, P first_rest, P second, P second_rest) {
        store(to, shuffled<low_zipped>(first, second));
        if (Packets > 1) store(to + width, shuffled<high_zipped>(first, second));
        if (Packets > 2) store(to + (2 * width), shuffled<low_zipped>(first_rest, second_rest));
      };
      if constexpr (is_wide) {
        put(load(row(0)), load(row(0) + width, count), load(row(1)), load(row(1) + width, count));
      } else if constexpr (Fold == 2) {
        put(load(row(0), count), P{}, load(row(1), count), P{});
      } else {
        P rows[Fold];
        for (int i = 0; i < Fold; ++i) rows[i] = load(row(i), count);
        put(shuffled<low_zipped>(rows[0], rows[2]), shuffled<high_zipped>(rows[0], rows[2]),
            shuffled<low_zipped>(rows[1], rows[3]), shuffled<high_zipped>(rows[1], rows[3]));
      }
    }
  }

  /// Halves folded `sums`, twice for a fold of 4, to get one row of C.
  template <Keep First, Keep Second = First>
  static void write(const PanelProduct<float>& p, std::int64_t row, const P* sums) {
    float* const to = p.c + p.c_rows[row];
    const float* const start = p.accumulate ? to : p.bias;
    const auto put = [&](int at, P value, auto count) {
      store(to + at, start != nullptr ? value + load(start + at, count) : value, count);
    };
    const P low = halved<First>(sums[0], Packets > 1 ? sums[1] : P{});
    const P high = Packets > 2 ? halved<First>(sums[2], P{}) : P{};
    if constexpr (is_wide) {
      put(0, low, Full());
      put(width, high, p.width - width);
    } else {
      put(0, Fold == 2 ? low : halved<Second>(low, high), p.width);
    }
  }

  /// The sums of `Rows` broadcasts, from rows of A that are `row_step` apart.
  template <int Rows>
  static void tile(const PanelProduct<float>& p, std::int64_t first, std::int64_t row_step,
                   const float* b, P* out) {
    const float* a[Rows];
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
      a[r] = p.a + p.a_rows[std::min(first + (r * row_step), p.rows - row_step)];
    P sums[Rows][Packets] = {};
    const std::int64_t step = row_step == 1 ? Fold : 1;
    for (std::int64_t k = 0; k < p.depth; k += step, b += Packets * width) {
      const std::int64_t column = p.a_columns[k];
      P row[Packets];
      for (int j = 0; j < Packets; ++j) row[j] = load_once(b + (j * width));
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const P factors = repeated<Fold>(a[r] + column);
        for (int j = 0; j < Packets; ++j) sums[r][j] += factors * row[j];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      for (int j = 0; j < Packets; ++j) out[(r * Packets) + j] = sums[r][j];
    }
  }

  [[gnu::flatten]] static void multiply(const PanelProduct<float>& product, bool by_rows,
                                        const float* b) {
    const PanelProduct<float> p = product;  // A local copy, which no store can change.
    constexpr int most = Packets == 1 ? 8 : std::min(6, (registers - 1 - Packets) / Packets);
    const std::int64_t row_step = by_rows ? Fold : 1;
    for (std::int64_t first = 0; first < p.rows; first += most * row_step) {
      const std::int64_t end = std::min(first + (most * row_step), p.rows);
      P all[most * Packets];
      end - first > most / 2 * row_step ? tile<most>(p, first, row_step, b, all)
                                        : tile<most / 2>(p, first, row_step, b, all);
      const P* sums = all;
      for (std::int64_t row = first; row < end; row += row_step, sums += Packets) {
        if (!by_rows) {
          write<Keep::sums>(p, row, sums);
          continue;
        }
        write<Keep::evens>(p, row, sums);
        write<Keep::odds, Keep::evens>(p, row + 1, sums);
        if (Fold == 2) continue;
        write<Keep::evens, Keep::odds>(p, row + 2, sums);
        write<Keep::odds>(p, row + 3, sums);
      }
    }
  }
};

/// Calls `visit` with the `Folded` that does `folding`.
template <class Visit>
void dispatch(Folding folding, const Visit& visit) {
  const auto with_packets = [&]<int Packets>() {
    folding.fold == 2 ? visit(Folded<2, Packets>()) : visit(Folded<4, Packets>());
  };
  if (folding.packets == 1) return with_packets.template operator()<1>();
  if (folding.packets == 2) return with_packets.template operator()<2>();
  with_packets.template operator()<3>();
}

}  // namespace

Folding Folding::choose(std::int64_t width, std::int64_t row_run, std::int64_t column_run) {
  for (const int fold : {4, 2}) {
    const std::int64_t packets = ((width * fold) + lanes<float> - 1) / lanes<float>;
    if (packets > 3) continue;
    if (column_run % fold == 0) return {fold, static_cast<int>(packets), false};
    if (row_run % fold == 0) return {fold, static_cast<int>(packets), true};
  }
  return {};
}

void fold_panel(const PanelProduct<float>& product, Folding folding, float* folded) {
  dispatch(folding, [&]<class F>(F) { F::fold(product, folding.by_rows, folded); });
}

void multiply_folded(const PanelProduct<float>& product, Folding folding, const float* folded) {
  dispatch(folding, [&]<class F>(F) { F::multiply(product, folding.by_rows, folded); });
}

}  // namespace spool::cpu
