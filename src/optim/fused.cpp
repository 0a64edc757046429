#include "optim/fused.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// The `Update` holds one handle, and the parameter or the optimiser's own state the other.
constexpr std::int64_t expected_holders = 2;

void make_private(Tensor& tensor) {
  if (!is_exclusive(tensor, expected_holders)) tensor = copy_of(tensor);
}

}  // namespace

void prepare_in_place(optim::Update& update, const std::vector<const char*>& buffers) {
  make_private(update.value);
  update.gradient = conformed(update.gradient, update.value);
  for (const char* name : buffers) {
    Tensor& buffer = update.state[name];
    if (buffer.defined()) {
      buffer = conformed(buffer, update.value);
      make_private(buffer);
    } else {
      buffer = allocate_like(update.value, update.value.dtype());
      backend_for(buffer.device()).fill(0, buffer);
    }
  }
}

void apply_in_place(std::span<const ParameterUpdate> updates) {
  while (!updates.empty()) {
    const Device device = updates.front().value.device();
    const auto end = std::ranges::find_if(
        updates, [&](const ParameterUpdate& u) { return u.value.device() != device; });
    backend_for(device).update({updates.begin(), end});
    updates = {end, updates.end()};
  }
}

void require_buffers(const std::string& owner, const Shape& shape, const StateDict& state,
                     const std::vector<const char*>& buffers) {
  for (const auto& [key, tensor] : state) {
    if (std::ranges::find(buffers, key) == buffers.end()) {
      fail<ValueError>(fmt::format("{}.{} belongs to another kind of optimiser", owner, key));
    }
    if (tensor.shape() != shape || !is_floating_point(tensor.dtype())) {
      fail<ShapeError>(
          fmt::format("{}.{} must be floating-point, and {} like its parameter", owner, key, shape),
          {.tensors = {{key, tensor}}});
    }
  }
  for (const char* name : buffers) {
    if (!state.contains(name)) fail<ValueError>(fmt::format("the state lacks {}.{}", owner, name));
  }
}

}  // namespace spool::detail
