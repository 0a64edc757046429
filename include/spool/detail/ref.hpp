#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#pragma GCC visibility push(default)
namespace spool::detail {

/// The base of objects that a `Ref` shares.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

 private:
  template <class T>
  friend class Ref;

  /// Out of line, or a program would compile it for every tensor that it names.
  void release() noexcept;

  std::atomic<std::int64_t> holders_ = 1;
};

/// A shared pointer of one word. Unlike `shared_ptr::use_count`, its count is safe to act on:
/// the last holder may overwrite what other threads have read.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) object_->holders_.fetch_add(1, std::memory_order_relaxed);
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  template <class... Args>
  static Ref make(Args&&... args) {
    Ref ref;
    ref.object_ = new T(std::forward<Args>(args)...);
    return ref;
  }

  T* operator->() const { return static_cast<T*>(object_); }
  T& operator*() const { return *static_cast<T*>(object_); }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

  [[nodiscard]] std::int64_t holders() const {
    return object_->holders_.load(std::memory_order_acquire);
  }

 private:
  Counted* object_ = nullptr;
};

}  // namespace spool::detail
#pragma GCC visibility pop
