#include "spool/shape.hpp"

#include "core/fail.hpp"

namespace spool {

void Shape::refuse_index(detail::Subscript i) const {
  const detail::Call call("Shape", i.where);
  detail::fail<ShapeError>(fmt::format("{} has no entry {}", *this, i.index));
}

void Shape::refuse_growth(Location where) {
  const detail::Call call("Shape", where);
  detail::fail<ShapeError>(fmt::format("a tensor can have at most {} dims", max_rank));
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape)
    text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

}  // namespace spool
