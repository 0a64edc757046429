#pragma once

#include "cpu/fused/channel_table.hpp"
#include "cpu/windows/conv.hpp"

namespace spool::cpu {

/// Finds each channel's mean and biased variance. Taking rows as a convolution writes them changes
/// no bit of the result.
template <class S>
class Moments final : public PixelReader {
 public:
  Moments(Table table, const S* x) : sums_(table), x_(x), is_summed_(sums_.blocks) {}

  void take(std::int64_t begin, std::int64_t end) override;
  void forget() override { std::ranges::fill(is_summed_, 0); }
  /// Reads what has not been taken.
  [[nodiscard]] Totals finish();

 private:
  void sum(std::int64_t block);

  BlockSums<Wide<S>> sums_;
  const S* x_;
  std::vector<std::uint8_t> is_summed_;
};

}  // namespace spool::cpu
