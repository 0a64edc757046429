#pragma once

// One launch for many tensors. Their table travels in the kernel's parameters, so it needs no
// device memory and no upload.

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/array.hpp"

namespace spool::cuda {

/// Entries that each describe `size` contiguous elements of one or more `arrays`.
template <class Entry>
struct TensorList {
  /// Parameters may take 4,096 bytes in all.
  static constexpr int capacity = 4000 / (sizeof(Entry) + sizeof(int));
  static constexpr std::int64_t per_block = 4096;

  /// Calls `visit(access, entry, offsets)` for this thread's share of its block's part of an entry:
  /// once for whole packs, and once for what is left.
  template <class Access, class Visit>
  __device__ void share(const Visit& visit) const {
    const auto block = static_cast<int>(blockIdx.x);
    const auto number =
        count_while(count, [&](std::int64_t i) { return first_block[i + 1] <= block; });
    const Entry& entry = entries[number];
    const std::int64_t begin = (block - first_block[number]) * per_block;
    const std::int64_t end = begin + per_block < entry.size ? begin + per_block : entry.size;
    bool are_aligned = true;
    for (const Array& array : entry.arrays) are_aligned = are_aligned && is_aligned(array.data);
    const std::int64_t packs =
        are_aligned || Access::width == 1 ? (end - begin) / Access::width : 0;
    visit(Access(), entry, Steps{threadIdx.x, packs, block_size}.times(Access::width, begin));
    if constexpr (Access::width > 1)
      visit(Untyped<float>(), entry,
            Steps{begin + (packs * Access::width) + threadIdx.x, end, block_size});
  }

  int count = 0;
  int first_block[capacity + 1] = {};
  Entry entries[capacity] = {};
};

/// Calls `run(access, list, grid)` for as few lists as will hold all of `entries`. Each has one
/// floating dtype.
template <class Entry, class Run>
void in_lists(std::vector<Entry> entries, const Run& run) {
  std::erase_if(entries, [](const Entry& entry) { return entry.size == 0; });
  while (!entries.empty()) {
    Array model;
    model.dtype = entries.front().arrays[0].dtype;
    TensorList<Entry> list;
    std::erase_if(entries, [&](const Entry& entry) {
      if (entry.arrays[0].dtype != model.dtype || list.count == list.capacity) return false;
      list.entries[list.count] = entry;
      list.first_block[list.count + 1] =
          list.first_block[list.count] + static_cast<int>(ceil_div(entry.size, list.per_block));
      ++list.count;
      return true;
    });
    with_access(0, {&model, 1},
                [&](auto access) { run(access, list, Grid{list.first_block[list.count]}); });
  }
}

}  // namespace spool::cuda
