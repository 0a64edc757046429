// A panel product of 3 or of 24 columns would leave many lanes idle. Folding gives each column two
// or four lanes, which take that many neighbours of A in one broadcast: terms of one sum, or, if A
// is transposed, one term of several rows.
//
//     A   a0  a1  a0  a1  a0  a1 ...
//     B   b00 b10 b01 b11 b02 b12 ...     by depth: neighbouring lanes are added at the end
//     B   b0  b0  b1  b1  b2  b2 ...      by rows: they go to neighbouring rows of C

#pragma once

#include "cpu/products/panel.hpp"

namespace spool::cpu {

/// Blocks of rows and of depth must be multiples of this.
constexpr std::int64_t largest_fold = 4;

struct Folding {
  /// The best for `width` columns, if the rows and the columns of A come in contiguous runs of
  /// these lengths.
  static Folding choose(std::int64_t width, std::int64_t row_run, std::int64_t column_run);

  [[nodiscard]] bool folds() const { return fold > 1; }
  /// The size of a folded panel.
  [[nodiscard]] std::int64_t room(std::int64_t depth) const {
    return (by_rows ? depth : depth / fold) * packets * lanes<float>;
  }

  int fold = 1;
  int packets = 0;
  bool by_rows = false;
};

/// Rewrites the B of `product`, of which it reads no more than its width.
void fold_panel(const PanelProduct<float>& product, Folding folding, float* folded);

/// `multiply`, with that in place of B.
void multiply_folded(const PanelProduct<float>& product, Folding folding, const float* folded);

}  // namespace spool::cpu
