// Squares are taken around a block's own first row, and then moved to the table's first row in
// double, so that a large mean cancels nothing.

#include "cpu/fused/moments.hpp"

namespace spool::cpu {

template <class S>
void Moments<S>::sum(std::int64_t block) {
  const S* const centre = x_ + (sums_.first_row(block) * sums_.table.channels);
  sums_.sum(block, [x = x_, centre](std::int64_t at, std::int64_t c, auto count) {
    prepare_to_read(x + at);
    const Packet<Wide<S>> d = load(x + at, count) - load(centre + c, count);
    return std::pair(d, d);
  });
  is_summed_[block] = 1;
}

template <class S>
void Moments<S>::take(std::int64_t begin, std::int64_t end) {
  std::int64_t block = detail::count_while(
      sums_.blocks, [&](std::int64_t i) { return sums_.first_row(i + 1) <= end; });
  for (--block; block >= 0 && sums_.first_row(block) >= begin && is_summed_[block] == 0; --block)
    sum(block);
}

template <class S>
Totals Moments<S>::finish() {
  sums_.for_each([&](std::int64_t block) {
    if (is_summed_[block] == 0) sum(block);
  });
  const Table table = sums_.table;
  Totals totals = sums_.totals([x = x_, table](std::int64_t row, std::int64_t rows, std::int64_t c,
                                               double sum, double squares) {
    const double shift =
        static_cast<double>(x[(row * table.channels) + c]) - static_cast<double>(x[c]);
    const double moved = static_cast<double>(rows) * shift;
    return std::pair(sum + moved, squares + (shift * ((2 * sum) + moved)));
  });
  const auto n = static_cast<double>(table.rows);
  for (std::int64_t c = 0; c < table.channels; ++c) {
    const double offset = totals.first[c] / n;
    totals.first[c] = static_cast<double>(x_[c]) + offset;
    totals.second[c] = std::max((totals.second[c] / n) - (offset * offset), 0.0);
  }
  return totals;
}

template class Moments<BFloat16>;
template class Moments<float>;
template class Moments<double>;

}  // namespace spool::cpu
