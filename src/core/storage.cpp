#include "core/storage.hpp"

#include <algorithm>

#include "core/backend.hpp"
#include "core/deferred.hpp"
#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/timeline.hpp"
#include "core/tracing.hpp"

namespace spool::detail {
namespace {

/// Leaves room to multiply by an element's size without overflow.
constexpr std::int64_t most_elements = std::int64_t{1} << 59;

Tensor make_tensor(Ref<Storage> storage, std::byte* data, const Shape& shape, const Shape& strides,
                   DType dtype) {
  return TensorAccess::make(Ref<View>::make(std::move(storage), data, shape, strides, dtype));
}

Ref<Storage> make_storage(std::int64_t numel, DType dtype, Device device) {
  Backend& backend = backend_for(device);
  auto storage = Ref<Storage>::make(device);
  storage->bytes = static_cast<std::size_t>(numel) * element_size(dtype);
  storage->data = backend.allocate(device, storage->bytes);
  storage->allocator = &backend;
  if (Timeline::current != nullptr) Timeline::current->count(storage->bytes);
  return storage;
}

}  // namespace

void Counted::release() noexcept {
  // The only holder need not count down, which is slow.
  if (holders_.load(std::memory_order_acquire) == 1 ||
      holders_.fetch_sub(1, std::memory_order_acq_rel) == 1)
    delete this;
}

View::View(Ref<Storage> storage, std::byte* data, const Shape& shape, const Shape& strides,
           DType dtype)
    : storage(std::move(storage)),
      data(data),
      numel(checked_numel(shape)),
      device(this->storage->device),
      dtype(dtype),
      is_row_major(numel == 0 || lies_row_major(shape, strides)),
      is_dense(is_row_major || lies_in_order(shape, strides, memory_order(shape, strides))),
      shape(shape),
      strides(strides) {}

View::View(Ref<Storage> storage, const View& model, DType dtype)
    : storage(std::move(storage)),
      data(static_cast<std::byte*>(this->storage->data)),
      numel(model.numel),
      device(model.device),
      dtype(dtype),
      is_row_major(model.is_row_major),
      is_dense(true),
      shape(model.shape),
      strides(model.strides) {}

void* View::operator new(std::size_t bytes) { return FreeLists::take(bytes); }
void View::operator delete(void* view) noexcept { FreeLists::put(view, sizeof(View)); }

Storage::~Storage() {
  if (deferred_by != nullptr) drop_recipe(*this);
  if (allocator != nullptr) allocator->release(device, data, bytes);
}

std::int64_t checked_numel(const Shape& shape) {
  std::int64_t extent = 1;  // Counts a size of 0 as 1, as strides do.
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>(fmt::format("shape {} has a negative size", shape));
    empty = empty || size == 0;
    if (__builtin_mul_overflow(extent, std::max<std::int64_t>(size, 1), &extent) ||
        extent > most_elements) {
      fail<ShapeError>(fmt::format("shape {} has too many elements", shape));
    }
  }
  return empty ? 0 : extent;
}

Tensor allocate(const Shape& shape, DType dtype, Device device, const Dims& order) {
  Ref<Storage> storage = make_storage(checked_numel(shape), dtype, device);
  auto* data = static_cast<std::byte*>(storage->data);
  return make_tensor(std::move(storage), data, shape, strides_for(shape, order), dtype);
}

Tensor allocate(const Shape& shape, DType dtype, Device device) {
  return allocate(shape, dtype, device, row_major(shape.size()));
}

Tensor allocate_like(const Tensor& model, DType dtype) {
  const View& view = *TensorAccess::view(model);
  if (!view.is_dense || view.numel == 0)
    return allocate(view.shape, dtype, view.device, memory_order(model));
  return TensorAccess::make(
      Ref<View>::make(make_storage(view.numel, dtype, view.device), view, dtype));
}

Tensor wrap(const void* data, const Shape& shape, const Shape& strides, DType dtype, Device device,
            std::shared_ptr<const void> owner, bool borrowed) {
  auto storage = Ref<Storage>::make(device);
  storage->owner = std::move(owner);
  storage->borrowed = borrowed;
  return make_tensor(std::move(storage), static_cast<std::byte*>(const_cast<void*>(data)), shape,
                     strides, dtype);
}

Tensor view_of(const Tensor& base, const Shape& shape, const Shape& strides, std::int64_t offset) {
  note_raw_use(base);
  const View& view = *TensorAccess::view(base);
  // An empty view has no element to point at, and nor has one on `meta`.
  const bool empty = view.data == nullptr || std::ranges::find(shape, 0) != shape.end();
  const std::int64_t bytes =
      empty ? 0 : offset * static_cast<std::int64_t>(element_size(view.dtype));
  Tensor window = make_tensor(view.storage, view.data + bytes, shape, strides, view.dtype);
  TensorAccess::view(window)->checked.store(view.checked.load(std::memory_order_relaxed),
                                            std::memory_order_relaxed);
  return window;
}

Tensor flipped(const Tensor& t) {
  Shape shape = t.shape();
  Shape strides = t.strides();
  std::swap(shape[-1], shape[-2]);
  std::swap(strides[-1], strides[-2]);
  return view_of(t, shape, strides);
}

Tensor narrowed(const Tensor& base, std::int64_t dim, std::int64_t start, std::int64_t count,
                std::int64_t step) {
  Shape shape = base.shape();
  Shape strides = base.strides();
  shape[dim] = count;
  if (count > 1) strides[dim] *= step;
  return view_of(base, shape, strides, start * base.strides()[dim]);
}

Tensor set_apart(const Tensor& t) {
  constexpr std::size_t least_ratio = 8;
  constexpr std::size_t least_buffer = 4096;
  const View& view = *TensorAccess::view(t);
  Storage& storage = *view.storage;
  if (storage.bytes < least_buffer) return t;
  std::size_t bytes = element_size(view.dtype);
  for (std::size_t d = 0; d < view.shape.size(); ++d)
    bytes *= view.strides[d] != 0 ? view.shape[d] : std::min<std::int64_t>(view.shape[d], 1);
  if (bytes * least_ratio > storage.bytes) return t;
  if (storage.bytes_set_apart.fetch_add(bytes) + bytes > storage.bytes) return t;

  Tensor once = t;  // Without the repeats of an expansion.
  for (std::int64_t d = 0; d < t.dim(); ++d) {
    if (view.strides[d] == 0 && view.shape[d] > 1) once = narrowed(once, d, 0, 1);
  }
  const Tensor copy = copy_of(once);
  return view_of(copy, view.shape, broadcast_strides(copy, view.shape));
}

void mark_patched(const Tensor& t) {
  Storage& storage = *TensorAccess::view(t)->storage;
  storage.is_patched = true;
  storage.bytes_set_apart = 0;
}

Tensor copy_of(const Tensor& t) {
  note_raw_use(t);
  Tensor out = allocate_like(t, t.dtype());
  launch(kernel::Copy{t, out});
  return out;
}

Tensor packed(const Tensor& t, const Dims& order, DType dtype) {
  note_raw_use(t);
  if (t.dtype() == dtype && has_order(t, order)) return TensorAccess::make(TensorAccess::view(t));
  Tensor out = allocate(t.shape(), dtype, t.device(), order);
  launch(kernel::Copy{t, out});
  return out;
}

Tensor as_filters(const Tensor& weight) {
  if (weight.dim() != 4 && weight.dim() != 5) return weight;
  return packed(weight, backend_for(weight.device()).filter_order(weight.shape().size()),
                weight.dtype());
}

Tensor widened(const Tensor& t) {
  return t.defined() && element_size(t.dtype()) == 2 ? widened(t, memory_order(t)) : t;
}

Tensor widened(const Tensor& t, const Dims& order) {
  return t.defined() ? packed(t, order, arithmetic_type(t.dtype())) : t;
}

Tensor wide_for(const Tensor& out) {
  return element_size(out.dtype()) == 2 ? allocate_like(out, DType::float32) : out;
}

void round_into(const Tensor& wide, const Tensor& out) {
  if (wide.dtype() != out.dtype()) launch(kernel::Copy{wide, out});
}

Tensor transferred(const Tensor& t, Device device) {
  note_raw_use(t);
  if (t.device() == Device::meta()) {
    fail<DeviceError>(
        "the tensor is on meta, so it has a shape but no values",
        {.tensors = {{"input", t}}, .fix = "whatever needs values must run on a real device"});
  }
  const Dims order = memory_order(t);
  Tensor out = allocate(t.shape(), t.dtype(), device, order);
  if (device == Device::meta()) return out;
  launch(device.type() == Device::Type::cuda ? device : t.device(),
         kernel::Transfer{packed(t, order, t.dtype()), out});
  return out;
}

Tensor conformed(const Tensor& t, const Tensor& model) {
  require_values(t);
  if (t.device() == model.device() && t.dtype() == model.dtype() && is_dense(t) &&
      t.shape() == model.shape() && t.strides() == model.strides() && !is_borrowed(t))
    return TensorAccess::make(TensorAccess::view(t));
  const Tensor there = t.device() == model.device() ? t : transferred(t, model.device());
  const Tensor result = packed(there, memory_order(model), model.dtype());
  return is_borrowed(result) ? copy_of(result) : result;
}

}  // namespace spool::detail
