#pragma once

// The bytes that a kernel moves: each 32-byte sector of device memory that it reads, once, and each
// that it writes, once. So a launch has a perfect cache, and keeps nothing for the next.
//
// Only kernels that were compiled with -fsanitize=thread are seen. That makes the compiler report
// each access, and tests/counts takes the reports in place of the sanitizer.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace emulator {

class Traffic {
 public:
  static constexpr std::size_t sector_bytes = 32;

  /// Starts to count the accesses to a range of memory.
  void start(std::span<const std::byte> memory) {
    first_ = reinterpret_cast<std::uintptr_t>(memory.data());
    bytes_ = memory.size();
    sectors_.resize((bytes_ / sector_bytes) + 1);
  }

  void touch(const void* address, std::size_t bytes, bool writes) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - first_;
    if (offset >= bytes_) return;
    const auto mark = static_cast<std::uint8_t>(writes ? 2 : 1);
    for (std::size_t i = offset / sector_bytes; i * sector_bytes < offset + bytes; ++i) {
      if ((sectors_[i] & mark) != 0) continue;
      sectors_[i] |= mark;
      touched_.push_back(i);
    }
  }

  /// Returns the bytes since `start`.
  std::int64_t stop() {
    const auto moved = static_cast<std::int64_t>(touched_.size() * sector_bytes);
    for (const std::size_t i : touched_) sectors_[i] = 0;
    touched_.clear();
    bytes_ = 0;
    return moved;
  }

 private:
  std::uintptr_t first_ = 0;
  std::size_t bytes_ = 0;
  std::vector<std::uint8_t> sectors_;
  std::vector<std::size_t> touched_;
};

/// Null unless the program counts bytes.
inline Traffic* traffic = nullptr;

}  // namespace emulator
