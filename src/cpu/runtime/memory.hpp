#pragma once

#include <cstddef>
#include <cstdint>

#include "core/pinned.hpp"

namespace spool::cpu {

constexpr std::int64_t cache_line = 64;

/// Host memory from the cache, aligned to a cache line. Throws `MemoryError`.
void* allocate_bytes(std::size_t bytes);
void release_bytes(void* data, std::size_t bytes) noexcept;

/// A kernel's uninitialised working memory.
template <class T>
class Scratch : detail::Pinned {
 public:
  explicit Scratch(std::int64_t count)
      : bytes_(static_cast<std::size_t>(count) * sizeof(T)),
        data_(static_cast<T*>(allocate_bytes(bytes_))) {}
  ~Scratch() { release_bytes(data_, bytes_); }

  [[nodiscard]] T* data() const { return data_; }
  T& operator[](std::int64_t i) const { return data_[i]; }

 private:
  std::size_t bytes_;
  T* data_;
};

/// The table 0, stride, 2 * stride, ...
class Offsets : public Scratch<std::int64_t> {
 public:
  Offsets(std::int64_t count, std::int64_t stride) : Scratch(count) {
    for (std::int64_t i = 0; i < count; ++i) (*this)[i] = i * stride;
  }
};

}  // namespace spool::cpu
