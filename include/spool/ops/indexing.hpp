#pragma once

#include <cstdint>

#include "spool/tensor.hpp"

namespace spool {

/// The elements of `input` at the positions along `dim` that `index` gives, in the shape of
/// `index`: for dim 1, `out[i, j] = input[i, index[i, j]]`. A position that is negative or past the
/// end throws `ValueError`.
Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index,
              Location where = Location::current());

}  // namespace spool
