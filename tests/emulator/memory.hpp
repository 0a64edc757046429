#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace emulator {

constexpr int device_count = 2;

/// A mistake that would give an illegal access, a hang or wrong numbers on a GPU.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One `cudaMalloc`.
struct Block {
  std::byte* data;
  std::size_t bytes;
  int device;
  bool freed = false;
};
using Blocks = std::vector<std::shared_ptr<Block>>;

/// The memory of all devices: one mapping, which the host cannot touch unless it is open. A new
/// block is full of NaN, and has a guard on each side.
class Memory {
 public:
  Memory();

  /// Null if the device is full.
  void* allocate(std::size_t bytes, int device);
  /// False if `data` is not the start of a block.
  bool free(void* data);

  /// The block that holds `address` or ends at it, or null.
  [[nodiscard]] std::shared_ptr<Block> find(const void* address) const;
  /// The block of `device` that holds all of a range. Throws `Fault` if there is none.
  [[nodiscard]] std::shared_ptr<Block> holding(const void* data, std::size_t bytes,
                                               int device) const;
  /// The block that a word of a kernel's parameters points to, or null if it is not a pointer.
  /// Throws `Fault` if it points to memory that `device` may not use.
  [[nodiscard]] std::shared_ptr<Block> pointed_to(std::uintptr_t word, int device) const;

  /// All that has ever been allocated.
  [[nodiscard]] std::span<const std::byte> extent() const { return {base_, extent_}; }

  void open();
  void close();
  /// Throws `Fault` if a block's guards were written. The memory must be open.
  static void check_guards(const Block& block);

  std::size_t capacity = std::size_t{2} << 30;
  std::array<std::size_t, device_count> used{};

 private:
  std::byte* base_;
  std::size_t extent_ = 0;  ///< How much of the mapping has ever been used.
  std::map<const std::byte*, std::shared_ptr<Block>> blocks_;
  Blocks unfilled_;
};

}  // namespace emulator
