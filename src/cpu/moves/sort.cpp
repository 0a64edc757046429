// Each line is sorted as pairs of key and position, which are all distinct, so any method is
// stable.

#include <algorithm>

#include "core/sort_key.hpp"
#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

struct Item {
  std::int64_t key;
  std::int64_t position;

  bool operator<(const Item& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

template <class T>
void read_items(const Walk& walk, std::int64_t start, std::int64_t length, bool descending,
                Item* items) {
  Block<T> buffer;
  for (std::int64_t at = 0; at < length; at += block_size) {
    const std::int64_t count = std::min(block_size, length - at);
    const T* values = walk.fetch(start + at, count, buffer.data());
    for (std::int64_t i = 0; i < count; ++i)
      items[at + i] = {sort_key(values[i], descending), at + i};
  }
}

/// Puts the least `wanted` items first, in order.
void sort_first(Item* items, std::int64_t length, std::int64_t wanted) {
  constexpr std::int64_t few = 64;  // A heap is quicker for a small part of a line.
  if (wanted * few <= length) {
    std::partial_sort(items, items + wanted, items + length);
    return;
  }
  std::nth_element(items, items + wanted, items + length);
  std::sort(items, items + wanted);
}

}  // namespace

template <>
void compute(const kernel::Sort& call) {
  const auto& [input, dim, descending, order] = call;
  if (order.numel() == 0) return;
  const Walk walk(input, with_innermost(input.shape().size(), dim));
  const auto read =
      is_floating_point(input.dtype()) ? read_items<double> : read_items<std::int64_t>;
  const std::int64_t length = input.shape()[dim];
  const Lines lines = lines_along(order.shape(), dim);
  parallel_for(lines.outer * lines.inner, grain_for(16 * length),
               [&](std::int64_t begin, std::int64_t end) {
                 const Scratch<Item> items(length);
                 for (std::int64_t line = begin; line < end; ++line) {
                   read(walk, line * length, length, descending, items.data());
                   sort_first(items.data(), length, lines.length);
                   std::int64_t* const to = address<std::int64_t>(order) +
                                            (line / lines.inner * lines.length * lines.inner) +
                                            (line % lines.inner);
                   for (std::int64_t i = 0; i < lines.length; ++i)
                     to[i * lines.inner] = items[i].position;
                 }
               });
}

}  // namespace spool::cpu
