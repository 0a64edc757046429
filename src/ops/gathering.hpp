#pragma once

// The two ops that all indexing is made of. Each is the other's gradient. They trust their index,
// and their tensors differ in size only along `dim`.

#include <cstdint>

#include "core/backend.hpp"

namespace spool::detail {

/// The elements of `input` at the positions along `dim` that `index` gives.
Tensor gathered(const Tensor& input, std::int64_t dim, const Tensor& index);
/// `values` at those positions, in a `dim` of `size` zeros. Only a sum may be of floating values.
Tensor scattered(const Tensor& values, std::int64_t dim, const Tensor& index, std::int64_t size,
                 Collision collision = Collision::sum);

/// The same in `base`, whose dtype the result has. Here any values may collide in either way.
Tensor scattered_onto(const Tensor& base, const Tensor& values, std::int64_t dim,
                      const Tensor& index, Collision collision = Collision::sum);

/// A vector of positions along `dim`, as an index for every line of a tensor of this shape.
Tensor for_every_line(const Tensor& positions, std::int64_t dim, const Shape& shape);

}  // namespace spool::detail
