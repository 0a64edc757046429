// Products keep the processor busy and leave memory idle, so they fetch what will be read next, a
// cache line every few multiplications. In a burst, the fetches would hold up the product's loads.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/runtime/memory.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

/// Evenly spaced addresses, which need not exist.
struct Fetcher {
  void fetch() {
    prefetch(address);
    address += step;
  }

  std::uintptr_t address;
  std::uintptr_t step;
};

/// A list of memory to fetch. It is only a hint, so what does not fit in it is dropped.
class PrefetchQueue {
 public:
  /// Adds `count` runs of `length` elements, `apart` from each other, starting at `data[first]`.
  template <class T>
  void add(const T* data, std::int64_t first, std::int64_t count, std::int64_t apart,
           std::int64_t length) {
    constexpr std::int64_t size = sizeof(T);
    const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(data) + (first * size);
    if (count <= 0 || length <= 0) return;
    if (apart > 0 && (apart - length) * size <= cache_line) {
      append({{start, cache_line}, ((count * apart * size) + cache_line - 1) / cache_line});
      return;
    }
    for (std::int64_t at = 0; at < length * size; at += cache_line)
      append({{start + at, static_cast<std::uintptr_t>(apart * size)}, count});
  }

  template <class T>
  void add(const T* data, std::int64_t length) {
    add(data, 0, 1, length, length);
  }

  /// The next `count` addresses, or one that is in the cache already if there are no more.
  Fetcher take(std::int64_t count) {
    if (next_ == size_) return {reinterpret_cast<std::uintptr_t>(this), 0};
    const Run& run = runs_[next_];
    const std::uintptr_t address = run.from.address + (taken_ * run.from.step);
    taken_ += count;
    if (taken_ >= run.count) {
      ++next_;
      taken_ = 0;
    }
    return {address, run.from.step};
  }

  void clear() { next_ = size_ = taken_ = 0; }

 private:
  struct Run {
    Fetcher from;
    std::int64_t count;
  };

  void append(const Run& run) {
    if (size_ > next_) {
      Run& last = runs_[size_ - 1];
      if (last.from.step == run.from.step &&
          last.from.address + (last.count * last.from.step) == run.from.address) {
        last.count += run.count;
        return;
      }
    }
    if (size_ < runs_.size()) runs_[size_++] = run;
  }

  std::array<Run, 256> runs_;
  std::size_t next_ = 0;
  std::size_t size_ = 0;
  std::int64_t taken_ = 0;  ///< Of the next run.
};

}  // namespace spool::cpu
