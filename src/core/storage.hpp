#pragma once

// The inside of a Tensor, for ops and backends. Nothing here is checked by the gate or recorded.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "core/bounds.hpp"
#include "core/pinned.hpp"
#include "core/recycled.hpp"
#include "spool/detail/components.hpp"
#include "spool/detail/lock.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

class Backend;
class Deferred;

/// What a storage holds besides its memory, for one view of all of it.
struct Attachment : Pinned {
  Attachment() = default;
  virtual ~Attachment() = default;

  void set_for(const Tensor& t) {
    shape = t.shape();
    strides = t.strides();
  }
  [[nodiscard]] bool is_for(const Tensor& t) const {
    return shape == t.shape() && strides == t.strides();
  }

  Shape shape;
  Shape strides;
};

/// The memory behind one or more views.
struct Storage final : Counted {
  explicit Storage(Device device) : device(device) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() override;
  static void* operator new(std::size_t bytes) { return FreeLists::take(bytes); }
  static void operator delete(void* storage) noexcept { FreeLists::put(storage, sizeof(Storage)); }

  void* data = nullptr;
  std::size_t bytes = 0;
  Device device;
  Backend* allocator = nullptr;          ///< Null for a user's memory.
  std::shared_ptr<const void> owner;     ///< Keeps a user's memory alive.
  bool borrowed = false;                 ///< The user may change it, and Spool may not.
  std::unique_ptr<Knowledge> knowledge;  ///< Only on a GPU.

  Lock lock;  ///< For `recipe` and `derived`, if other tensors can see the storage.
  std::atomic<bool> is_deferred = false;
  std::atomic<bool> is_exported = false;  ///< Another library has its address.
  Deferred* recipe = nullptr;             ///< Its own. See deferred.hpp.
  const void* deferred_by = nullptr;      ///< Tells which thread left a recipe, if one ever did.
  std::shared_ptr<const Attachment> derived;  ///< See derived.hpp.

  // A view keeps all of this alive, and stops it from being overwritten. See `set_apart`.
  std::uint64_t run = present_run;
  bool is_patched = false;  ///< An op wrote a part of it in place, and more may follow.
  std::atomic<std::size_t> bytes_set_apart = 0;

  /// The run of this thread's tapes, or 0 while none is open.
  static constinit inline thread_local std::uint64_t present_run = 0;
};

struct TensorAccess {
  static const Ref<View>& view(const Tensor& t) { return t.view_; }
  static Identity identity(const Tensor& t) { return t.identity_; }
  static void set_identity(Tensor& t, Identity identity) { t.identity_ = identity; }
  static Tensor make(Ref<View> view) {
    Tensor t;
    t.view_ = std::move(view);
    return t;
  }
};

inline bool is_deferred(const Tensor& t) {
  return TensorAccess::view(t)->storage->is_deferred.load(std::memory_order_acquire);
}
/// Writes the values of `t`, if that was left for later.
inline void settle(const Tensor& t) {
  if (is_deferred(t)) [[unlikely]]
    follow_recipe(t);
}

/// The first element. Only a kernel's output may be written through it.
template <class T = std::byte>
T* address(const Tensor& t) {
  settle(t);
  return reinterpret_cast<T*>(TensorAccess::view(t)->data);
}

/// An uninitialised tensor with no gaps, whose dims lie in `order`, outermost first.
Tensor allocate(const Shape& shape, DType dtype, Device device, const Dims& order);
/// The same, with the shape, device and order of dims of `model`.
Tensor allocate_like(const Tensor& model, DType dtype);

/// A tensor over a user's memory.
Tensor wrap(const void* data, const Shape& shape, const Shape& strides, DType dtype, Device device,
            std::shared_ptr<const void> owner, bool borrowed);

/// Another window on the elements of `base`, starting `offset` elements further on.
Tensor view_of(const Tensor& base, const Shape& shape, const Shape& strides,
               std::int64_t offset = 0);
/// `count` positions along `dim`, from `start` and `step` apart.
Tensor narrowed(const Tensor& base, std::int64_t dim, std::int64_t start, std::int64_t count,
                std::int64_t step = 1);
/// `t` with its last two dims swapped.
Tensor flipped(const Tensor& t);

/// Whether `t` has no gaps or repeats, in any order.
inline bool is_dense(const Tensor& t) { return TensorAccess::view(t)->is_dense; }

/// Whether the user may change the memory of `t` at any time.
inline bool is_borrowed(const Tensor& t) { return TensorAccess::view(t)->storage->borrowed; }

/// See derived.hpp.
inline void drop_derived(const Tensor& t) {
  Storage& storage = *TensorAccess::view(t)->storage;
  const std::scoped_lock lock(storage.lock);
  storage.derived.reset();
}

/// Whether `t` may be overwritten: it has no gaps or repeats, and `holders` tensors are all that
/// can see its memory. If so, what was derived from it is dropped.
inline bool is_exclusive(const Tensor& t, std::int64_t holders = 1) {
  const Ref<View>& view = TensorAccess::view(t);
  if (view.holders() != holders || view->storage.holders() != 1 || is_borrowed(t) || !is_dense(t))
    return false;
  if (view->storage->derived) [[unlikely]]
    drop_derived(t);
  return true;
}

/// `t`, or a copy if it is a small view of a large buffer. One buffer gives copies of no more than
/// its own size in all, which bounds their cost when the same part is asked for again and again.
Tensor set_apart(const Tensor& t);
/// Notes that `t`, which nothing else can see, has had a part overwritten. Its small slices are
/// then set apart, so that holding one does not make the next such write copy the whole.
void mark_patched(const Tensor& t);

/// A fresh copy of `t` with no gaps.
Tensor copy_of(const Tensor& t);
/// `t` as `dtype` with no gaps and its dims in `order`: itself if it already is, or else a copy.
Tensor packed(const Tensor& t, const Dims& order, DType dtype);
/// `t` in its arithmetic type, with any strides. An undefined tensor stays so.
Tensor widened(const Tensor& t);
/// The same with no gaps, and its dims in `order`.
Tensor widened(const Tensor& t, const Dims& order);
/// Where to compute an output: `out` itself, or for 16 bits a float32 stand-in to `round_into` it.
Tensor wide_for(const Tensor& out);
void round_into(const Tensor& wide, const Tensor& out);
/// A copy of `t` on another device.
Tensor transferred(const Tensor& t, Device device);
/// The values of `t` with the dtype, device and layout of `model`, in memory that is not borrowed.
Tensor conformed(const Tensor& t, const Tensor& model);

}  // namespace spool::detail
