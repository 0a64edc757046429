#include "autograd/value_log.hpp"

#include <algorithm>

#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// No page is read with more than this, so a long tape stops copying.
constexpr std::size_t most_bytes = std::size_t{1} << 20;

std::int64_t offset_of(const View& view, std::int64_t element) {
  std::int64_t offset = 0;
  for (std::int64_t d = std::ssize(view.shape) - 1; d >= 0; --d) {
    offset += element % view.shape[d] * view.strides[d];
    element /= view.shape[d];
  }
  return offset;
}

}  // namespace

ValueLog::Place ValueLog::note(const Tensor& output, bool always) {
  if (always) {
    held_.push_back(is_borrowed(output) ? copy_of(output) : output);
    return {.held = static_cast<std::int32_t>(held_.size() - 1)};
  }
  const View& view = *TensorAccess::view(output);
  const Device::Type type = view.device.type();
  const bool is_on_host = type == Device::Type::cpu || type == Device::Type::sim;
  if (view.numel > few || !is_on_host || bytes_.size() > most_bytes) return {};

  const Place place = {.copy = static_cast<std::int32_t>(bytes_.size())};
  const auto size = static_cast<std::int64_t>(element_size(view.dtype));
  settle(output);
  if (view.is_row_major) {
    bytes_.insert(bytes_.end(), view.data, view.data + (view.numel * size));
    return place;
  }
  for (std::int64_t i = 0; i < view.numel; ++i) {
    const std::byte* element = view.data + (offset_of(view, i) * size);
    bytes_.insert(bytes_.end(), element, element + size);
  }
  return place;
}

Tensor ValueLog::find(Place place, const Shape& shape, DType dtype) const {
  if (place.held >= 0) return held_[place.held];
  if (place.copy < 0) return {};
  const Tensor value = allocate(shape, dtype, Device::cpu());
  std::copy_n(bytes_.begin() + place.copy, value.numel() * element_size(dtype), address(value));
  return value;
}

}  // namespace spool::detail
