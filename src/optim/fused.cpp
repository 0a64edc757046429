#include "optim/fused.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::detail {

void make_private(Tensor& tensor) {
  if (!is_exclusive(tensor, 2) && !is_exclusive(tensor, 1)) tensor = copy_of(tensor);
}

void mend_squares(Tensor& squares, const Tensor& estimate) {
  const DType dtype = arithmetic_type(squares.dtype());
  const Tensor guess = minimum(estimate, largest_finite(dtype)).to(squares.device());
  Tensor mended = where(isinf(squares), maximum(guess, largest_finite(squares.dtype())),
                        squares.to(DType::float64));
  if (squares.dtype() == DType::float16) mended = where(squares == 0, guess, mended);
  squares = mended.to(dtype);
}

void prepare_in_place(optim::Update& update, const std::vector<const char*>& buffers) {
  update.gradient = conformed(update.gradient, update.value);
  for (const char* name : buffers) {
    Tensor& buffer = update.state[name];
    if (buffer.defined()) {
      buffer = conformed(buffer, update.value);
      make_private(buffer);
    } else {
      buffer = allocate_like(update.value, update.value.dtype());
      launch(kernel::Fill{0, buffer});
    }
  }
}

void apply_in_place(std::span<const ParameterUpdate> updates) {
  while (!updates.empty()) {
    const Device device = updates.front().value.device();
    const auto end = std::ranges::find_if(
        updates, [&](const ParameterUpdate& u) { return u.value.device() != device; });
    launch(device, kernel::Update{{updates.begin(), end}});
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
