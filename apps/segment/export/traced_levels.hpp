#pragma once

// What model/levels.cpp and `Input::scaler_for` do, in ops, so that it can be traced. A test holds
// the two to the same results.

#include "model/input.hpp"

namespace spool::segment {

/// `size` as an int64 scalar that a trace takes to depend on `image`, so that nothing which is made
/// from it is computed while it is traced.
Tensor traced_size(std::int64_t size, const Tensor& image);

struct ScaledImage {
  Tensor values;     ///< float32, in the image's shape.
  Tensor is_misfit;  ///< Whether `predict` would refuse some image of the batch for its units.
};

/// `image` is float32 [N, C, spatial...], in the standard order of axes.
ScaledImage scaled_in_ops(const Input& input, const Tensor& image);

}  // namespace spool::segment
