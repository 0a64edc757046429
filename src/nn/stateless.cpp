#include "spool/nn/stateless.hpp"

#include "core/fail.hpp"
#include "nn/building.hpp"

namespace spool::nn {

Tensor Identity::forward(Tensor input) const { return input; }

Tensor Unflatten::forward(Tensor input) const {
  const detail::Call call("unflatten", Location::unknown());
  const std::int64_t dim = detail::resolve_dim(dim_, input.dim(), input);
  Shape shape;
  for (std::int64_t d = 0; d < input.dim(); ++d) {
    for (const std::int64_t size : d == dim ? sizes_ : Shape(input.size(d))) shape.push_back(size);
  }
  return input.reshape(shape);
}

Dropout::Dropout(double p, Location where) : p_(p) {
  const detail::Call call("Dropout", where);
  detail::require_chance("p", p);
}

Dropout2d::Dropout2d(double p, Location where) : p_(p) {
  const detail::Call call("Dropout2d", where);
  detail::require_chance("p", p);
}

Tensor Dropout::forward(Tensor input) const { return dropout(input, {p_, p_ > 0 && training()}); }
Tensor Dropout2d::forward(Tensor input) const {
  return dropout2d(input, {p_, p_ > 0 && training()});
}

}  // namespace spool::nn
