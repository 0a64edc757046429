#pragma once

// What a batch norm and a convolution fuse with, by way of core/deferred.hpp:
//
//   relu(norm(x))       one kernel applies both, and one gives both gradients
//   relu(y + norm(x))   on the host, one kernel applies all three
//   norm(conv(x))       on the host, the convolution measures its output or, in evaluation, has the
//                       norm folded into its weight
//   relu(y + conv(x))   on the host, one kernel applies all three; or `clamp` in place of `relu`

#include "ops/op.hpp"

namespace spool::detail {

/// Fills `statistics`, along with `x` if that is a convolution that is still to be launched.
void measure_batch(const Tensor& x, const BatchNorm& norm, const BatchStatistics& statistics);

/// Has `out` hold `x` normalised by `statistics`, or if that is null by the running ones: now or
/// later.
void normalize_into(const Tensor& out, const Tensor& x, const BatchNorm& norm,
                    const BatchStatistics* statistics);

/// The result of an elementwise op, if an argument that it may overwrite is a norm or a convolution
/// that is still to be applied, and can take the op along. Otherwise it is undefined.
Tensor join_deferred(const Op& op, const formula::Any& formula);

/// Whether `g` is now the gradient through the ReLU that gave `y`, left for the norm before it.
bool defer_relu_gradient(const Tensor& g, const Tensor& y);
/// Whether `g` was left so for the norm of this mean. It is then the gradient of the ReLU's output.
bool take_relu_gradient(const Tensor& g, const Tensor& mean);

/// Launches the convolution: now, or later if other ops might join it.
void convolve_into(const Op& op, const Convolution& conv, const Tensor& out);
/// Whether `x` is such a convolution, and `out` has now been given it with the norm folded in.
bool fold_norm(const Tensor& x, const BatchNorm& norm, const Tensor& out);

}  // namespace spool::detail
