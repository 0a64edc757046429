#pragma once

#include <cstdint>
#include <vector>

#include "spool/operand.hpp"

namespace spool {

/// What `pad` puts in the border.
enum class PadMode : std::uint8_t {
  constant,  ///< One value.
  reflect,   ///< The mirror image, without repeating the edge.
  replicate  ///< The edge, repeated.
};

/// The options of `pad`.
struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The border's value in constant mode.
  Scalar value = 0;
};

/// Joins tensors along an existing dim. All their other sizes must agree.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0,
           Location where = Location::current());
/// Joins tensors of one shape along a new dim.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0,
             Location where = Location::current());

/// Adds a border. `padding` holds (before, after) pairs from the last dim backwards, so for an
/// image it is {left, right, top, bottom}. A negative amount crops.
Tensor pad(const Tensor& input, const Dims& padding, const PadOptions& options = {},
           Location where = Location::current());

/// Reverses the order along each of `dims`.
Tensor flip(const Tensor& input, const Dims& dims, Location where = Location::current());

/// `input` with `src` in place of `input.slice(dim, start, end, step)`. An rvalue `input` whose
/// buffer nothing else holds is updated in place.
Tensor slice_scatter(const TensorArg& input, const Tensor& src, std::int64_t dim = 0,
                     std::int64_t start = 0, std::optional<std::int64_t> end = std::nullopt,
                     std::int64_t step = 1);

/// Class labels as int64 rows of 0 and 1, along a new last dim of size `num_classes`.
Tensor one_hot(const Tensor& labels, std::int64_t num_classes,
               Location where = Location::current());

}  // namespace spool
