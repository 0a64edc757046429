#include "autograd/recording.hpp"

#include <algorithm>
#include <bit>
#include <queue>

namespace spool::detail {
namespace {

/// A set of positions that gives up the highest first. Most inputs are just before their user, so
/// the 64 positions from `top_` down are the bits of one word, and only others need the heap.
class Frontier {
 public:
  explicit Frontier(Position top) : top_(top) {}

  void add(Position at) {
    if (top_ - at < window) {
      near_ |= std::uint64_t{1} << (top_ - at);
    } else {
      far_.push(at);
    }
  }

  /// The highest, or `constant` if none is left.
  Position take() {
    if (near_ == 0) {
      if (far_.empty()) return constant;
      top_ = far_.top();
    }
    for (; !far_.empty() && top_ - far_.top() < window; far_.pop()) add(far_.top());
    const int gap = std::countr_zero(near_);
    near_ = (near_ >> gap) - 1;
    return top_ -= gap;
  }

 private:
  static constexpr Position window = 64;

  Position top_;
  std::uint64_t near_ = 1;
  std::priority_queue<Position, ShortList<Position>> far_;
};

}  // namespace

ShortList<Position> Recording::ancestors(Position output, Position first) const {
  constexpr Position usual_count = 256;
  ShortList<Position> found;
  found.reserve(std::min(output - first + 1, usual_count));
  Frontier waiting(output);
  for (Position at = waiting.take(); at != constant; at = waiting.take()) {
    found.push_back(at);
    const Entry& entry = entries[at];
    if (entry.is_later_output && at > first) waiting.add(at - 1);  // The first has the rule.
    for (const Position input : entry.inputs) {
      if (input >= first) waiting.add(input);
    }
  }
  return found;
}

}  // namespace spool::detail
