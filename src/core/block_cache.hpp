#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "core/pinned.hpp"
#include "spool/memory.hpp"

namespace spool::detail {

/// Keeps freed blocks for reuse, so that a steady training step asks the system for nothing.
///
/// Sizes are rounded up to one of eight classes for each doubling, and the block freed last is
/// reused first, since it is the likeliest to be in the processor's cache. Before the total held
/// would pass 1.5 times the peak in use (plus some slack), the longest unused blocks are given
/// back.
class BlockCache : Pinned {
 public:
  /// Where blocks come from. `obtain` returns null when there is no memory.
  struct System {
    std::function<void*(std::size_t bytes)> obtain;
    std::function<void(void* block)> give_back;
    /// A fixed limit on the bytes that are kept unused. With 0, sizes are not rounded either.
    std::size_t most_cached;
    std::size_t slack = std::size_t{32} << 20;
  };

  explicit BlockCache(System system) : system_(std::move(system)) {}
  ~BlockCache() { empty(); }

  /// A block of at least `bytes`, or null if there is none even with the cache emptied.
  void* take(std::size_t bytes);
  /// Returns a block, with the size that was asked for.
  void put(void* block, std::size_t bytes) noexcept;
  void empty();
  MemoryStats stats();
  /// Every member takes it.
  std::mutex& mutex() { return mutex_; }

  /// The real size of the block that a request gets.
  static std::size_t rounded(std::size_t bytes);

  /// For tests: if 0 or more, that many calls of `take` on any cache succeed, and the next finds no
  /// memory.
  static inline std::atomic<std::int64_t> takes_until_failure = -1;

 private:
  static constexpr std::size_t classes_per_doubling = 8;

  struct Idle {
    void* block;
    std::size_t size;
    std::uint64_t since;
  };

  [[nodiscard]] std::size_t block_size(std::size_t bytes) const;
  static std::size_t class_of(std::size_t size);
  void trim_to(std::size_t cached_bytes);

  System system_;
  std::mutex mutex_;
  std::array<std::vector<Idle>, 64 * classes_per_doubling> idle_;  ///< By class, oldest first.
  std::uint64_t clock_ = 0;
  MemoryStats stats_;
};

}  // namespace spool::detail
