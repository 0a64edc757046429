#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "spool/shape.hpp"

namespace spool::cpu {

/// Nested loops over `N` strided arrays at once. Loop 0 is the innermost.
template <std::size_t N>
class Nest {
 public:
  using Offsets = std::array<std::int64_t, N>;
  struct Loop {
    std::int64_t size = 1;
    Offsets strides{};
  };

  /// Adds a loop around those so far, or lengthens the last if every array allows that.
  void add(std::int64_t size, const Offsets& strides) {
    if (size == 1) return;
    bool continues = depth_ > 0;
    for (std::size_t i = 0; continues && i < N; ++i)
      continues = strides[i] == loops_[depth_ - 1].strides[i] * loops_[depth_ - 1].size;
    if (continues) {
      loops_[depth_ - 1].size *= size;
    } else {
      loops_[depth_++] = {size, strides};
    }
  }

  [[nodiscard]] int depth() const { return depth_; }
  /// Past the depth, a loop of one turn.
  [[nodiscard]] const Loop& operator[](int d) const { return loops_[d]; }
  Loop& operator[](int d) { return loops_[d]; }

  /// Where turn number `turn` starts, of the loops from `first` outwards.
  [[nodiscard]] Offsets start(int first, std::int64_t turn) const {
    Counters unused;
    return start(first, turn, unused);
  }

  /// Cuts the elements [begin, end) into patches of loops 1 and 0, and calls `visit(offsets, rows,
  /// columns)` for each.
  template <class Visit>
  void for_each_patch(std::int64_t begin, std::int64_t end, std::int64_t most_rows,
                      const Visit& visit) const {
    const std::int64_t width = loops_[0].size;
    Counters turns{};
    Offsets at = start(0, begin, turns);
    const auto turn = [&](int d, std::int64_t by) {
      turns[d] += by;
      for (std::size_t i = 0; i < N; ++i) at[i] += by * loops_[d].strides[i];
    };
    while (begin < end) {
      const std::int64_t columns = std::min(width - turns[0], end - begin);
      std::int64_t rows = columns < width ? 1 : std::min(loops_[1].size - turns[1], most_rows);
      if (rows * columns > end - begin) rows = (end - begin) / width;
      visit(std::as_const(at), rows, columns);
      begin += rows * columns;
      turn(0, -turns[0]);
      turn(1, rows);
      for (int d = 1; d + 1 < depth_ && turns[d] == loops_[d].size; ++d) {
        turn(d, -turns[d]);
        turn(d + 1, 1);
      }
    }
  }

 private:
  using Counters = std::array<std::int64_t, Shape::max_rank>;

  Offsets start(int first, std::int64_t turn, Counters& turns) const {
    Offsets at{};
    for (int d = first; d < depth_ && turn > 0; ++d) {
      turns[d] = turn < loops_[d].size ? turn : turn % loops_[d].size;
      for (std::size_t i = 0; i < N; ++i) at[i] += turns[d] * loops_[d].strides[i];
      turn = turn == turns[d] ? 0 : turn / loops_[d].size;
    }
    return at;
  }

  std::array<Loop, Shape::max_rank> loops_;
  int depth_ = 0;
};

}  // namespace spool::cpu
