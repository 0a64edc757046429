#pragma once

// One launch for many tensors. Their table travels in the kernel's parameters, so it needs no
// device memory and no upload.

#include <cstdint>
#include <span>

#include "cuda/array.hpp"

namespace spool::cuda {

/// Entries that each describe `size` contiguous elements. Every thread takes one pack.
template <class Entry>
struct TensorList {
  /// Parameters may take 4,096 bytes in all.
  static constexpr int capacity = 4000 / (sizeof(Entry) + sizeof(std::int64_t));
  static constexpr std::int64_t per_block = std::int64_t{block_size} * pack_size;

  struct Place {
    const Entry& entry;
    std::int64_t start;
    int count;  ///< 0 or less past the entry's end.
  };

  /// This thread's pack.
  [[nodiscard]] __device__ Place place() const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_block[middle] <= blockIdx.x ? low : high) = middle;
    }
    const std::int64_t start =
        ((blockIdx.x - first_block[low]) * per_block) + (std::int64_t{threadIdx.x} * pack_size);
    return {entries[low], start, lanes_from(start, entries[low].size)};
  }

  int count = 0;
  std::int64_t first_block[capacity + 1] = {};
  Entry entries[capacity] = {};
};

/// Runs `kernel(list, others...)` over all of `entries`, in as few launches as will hold them.
template <class Entry, class... Others>
void enqueue_over(Device device, void (*kernel)(TensorList<Entry>, Others...),
                  std::span<const std::type_identity_t<Entry>> entries,
                  std::type_identity_t<Others>... others) {
  while (!entries.empty()) {
    TensorList<Entry> list;
    for (; !entries.empty() && list.count < list.capacity; entries = entries.subspan(1)) {
      if (entries.front().size == 0) continue;
      list.entries[list.count] = entries.front();
      list.first_block[list.count + 1] =
          list.first_block[list.count] + ceil_div(entries.front().size, list.per_block);
      ++list.count;
    }
    enqueue(device, kernel, {list.first_block[list.count]}, list, others...);
  }
}

}  // namespace spool::cuda
