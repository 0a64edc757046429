#include "core/cell.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {

Cell::~Cell() {
  if (value.defined()) drop_derived(value);
}

void Cell::swap_value(Tensor& next) {
  if (value.defined()) drop_derived(value);
  std::swap(value, next);
}

CellsLock::CellsLock(std::vector<const Cell*> cells) : cells_(std::move(cells)) {
  // Every thread takes them in one order, so no two wait for each other.
  std::ranges::sort(cells_, {}, &Cell::serial);
  cells_.erase(std::ranges::unique(cells_).begin(), cells_.end());
  for (const Cell* cell : cells_) cell->lock.lock();
}

CellsLock::~CellsLock() {
  for (const Cell* cell : cells_) cell->lock.unlock();
}

void require_like(const Parameter& parameter, const char* name, const Tensor& value,
                  const Tensor* present) {
  if (!parameter.defined()) fail<ValueError>("the parameter is undefined");
  if (!value.defined()) fail<ValueError>(fmt::format("{} is undefined", name));
  const Cell& cell = cell_of(parameter);
  const Tensor own = present != nullptr ? *present : cell.read();
  const auto differs = [&](const char* what) {
    return fmt::format("{} must have the {} of {}", name, what, cell.name);
  };
  const auto both = [&] { return Details{.tensors = {{cell.name, own}, {name, value}}}; };
  if (value.device() != own.device()) fail<DeviceError>(differs("device"), both());
  if (value.dtype() != own.dtype()) fail<DTypeError>(differs("dtype"), both());
  if (value.shape() != own.shape()) fail<ShapeError>(differs("shape"), both());
}

}  // namespace spool::detail
