// The small objects that every op makes (views, storages and the parts of a tape entry) come from
// free lists of the thread's own, at a fraction of the cost of the heap.

#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <vector>

namespace spool::detail {

class FreeLists {
 public:
  static void* take(std::size_t bytes) {
    if (bytes > largest) return ::operator new(bytes);
    Link*& head = own.heads[class_of(bytes)];
    if (head == nullptr) return ::operator new(size_of(bytes));
    Link* const block = head;
    head = block->next;
    __builtin_prefetch(head);
    own.room += size_of(bytes);
    return block;
  }

  /// Any thread may return a block, with the size that was asked for.
  static void put(void* block, std::size_t bytes) noexcept {
    if (bytes > largest || (own.room < largest && !open())) {
      ::operator delete(block);
      return;
    }
    Link*& head = own.heads[class_of(bytes)];
    head = new (block) Link{head};
    own.room -= size_of(bytes);
  }

  /// Gives this thread's blocks back to the heap.
  static void empty() noexcept;

 private:
  static constexpr std::size_t step = 32;
  static constexpr std::size_t largest = 512;

  struct Link {
    Link* next;
  };
  struct Lists {
    std::array<Link*, (largest / step) + 1> heads;
    std::size_t room;  ///< For more bytes. There is none before `open`, or after the thread's end.
    bool was_opened;
  };

  static std::size_t class_of(std::size_t bytes) { return (bytes + step - 1) / step; }
  static std::size_t size_of(std::size_t bytes) { return class_of(bytes) * step; }
  /// Makes room, on a thread's first call only.
  static bool open() noexcept;

  static constinit inline thread_local Lists own{};
};

/// An allocator for containers.
template <class T>
struct Recycled {
  using value_type = T;

  Recycled() = default;
  template <class Other>
  Recycled(const Recycled<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): a deque allocates pointers too.
  T* allocate(std::size_t count) { return static_cast<T*>(FreeLists::take(count * sizeof(T))); }
  void deallocate(T* data, std::size_t count) noexcept {
    FreeLists::put(static_cast<void*>(data), count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const Recycled&) const = default;
};

/// A vector that is usually short.
template <class T>
using ShortList = std::vector<T, Recycled<T>>;

}  // namespace spool::detail
