#pragma once

// What a device must be able to do. A kernel is a plain struct: its attributes, and references to
// the tensors that it reads and writes. It lasts for one `launch`.
//
// Every call has passed the gate, so a backend checks nothing, and it knows nothing of autodiff.
// Inputs may have any strides and may be empty. Outputs are allocated by the caller, with no gaps
// and in the order that the kernel names, and are written in full. 16-bit floats compute in
// float32. Every sum but those of matmul and convolution is at least as accurate as a pairwise one.
// A sum, a product or a norm whose result fits does not overflow on the way to it.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "core/draw.hpp"
#include "core/dtype.hpp"
#include "core/formulas.hpp"
#include "core/layout.hpp"
#include "core/resampling.hpp"
#include "core/update_rules.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

/// An input of an elementwise formula: a tensor, or the number if that is null.
struct Input {
  const Tensor* tensor = nullptr;
  Scalar number;
};

inline bool is_predicate(const formula::Any& formula) {
  return formula::kind_of(formula) == formula::Kind::predicate;
}

/// What the numbers among a formula's inputs are rounded to. A float16 that was made from 0.1
/// should equal 0.1, so a comparison rounds them as its tensors were.
inline DType dtype_of_numbers(const formula::Any& formula, DType dtype) {
  return is_predicate(formula) && is_floating_point(dtype) ? dtype : arithmetic_type(dtype);
}

enum class Reducer : std::uint8_t { sum, max, min, argmax, argmin };

/// What a position gets when several values are scattered to it.
enum class Collision : std::uint8_t { sum, last };

/// What a matrix product does about elements that are not finite.
enum class Mending : std::uint8_t {
  none,
  overflow,  ///< A sum that fits is found even if its terms or partial sums do not.
  absorbing  ///< That, and a term with a factor of 0 is 0 even if the other is NaN or infinite.
};

/// The values that a check accepts. NaN is never among them. For integers, int64 must hold both
/// ends.
struct Range {
  double least = 0;
  double most = 0;
  std::optional<std::int64_t> exempt = std::nullopt;
};

/// The values that a check did not accept.
struct Outliers {
  std::int64_t count = 0;
  std::int64_t first = 0;  ///< A row-major position.
};

/// {height, width}.
using Pair = std::array<std::int64_t, 2>;

/// How a window slides along one axis.
struct Axis {
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
};

/// A window that slides over an image.
struct Window {
  [[nodiscard]] Axis axis(std::size_t i) const {
    return {kernel[i], stride[i], padding[i], dilation[i]};
  }

  Pair kernel;
  Pair stride;
  Pair padding;
  Pair dilation;
};

struct Convolution : Window {
  /// 0 is the width, and 2 the depth.
  [[nodiscard]] Axis from_last(std::size_t i) const { return i == 2 ? depth : axis(1 - i); }

  std::int64_t groups;
  Axis depth = {};  ///< For volumes.
};

/// What follows a convolution of images on the host: an addition, and then a clamp.
struct Epilogue {
  Tensor addend = {};  ///< It is laid out as the result is, or is undefined.
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

/// Batch norm's vectors, each with one value for each channel. Any may be undefined.
struct BatchNorm {
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  double momentum = 0;
  double eps = 0;
  bool rectifies = false;  ///< Whether ReLU is applied to the result.
};

/// What batch norm learns from a batch.
struct BatchStatistics {
  /// This and the next three are in the input's arithmetic type. They describe each channel times
  /// its `unit`, a power of two that keeps its squares in range.
  Tensor mean;
  Tensor remainder;  ///< What rounding took from the mean.
  Tensor inverse_deviation;
  Tensor unit;
  Tensor running_mean;  ///< The next running statistics, if there are any.
  Tensor running_var;
};

/// Group norm. Layer norm, RMS norm and instance norm are cases of it.
struct GroupNorm {
  std::int64_t groups;
  bool centred;  ///< Whether a group's mean is taken away first.
  double eps;
  Tensor weight = {};  ///< This and the next are contiguous [C], or undefined.
  Tensor bias = {};
};

/// `softmax(scale * query key' + mask) value`. The tensors are not empty, and have the same leading
/// dims and, but for the mask, one dtype. A key that is not seen has a weight of exactly 0, and
/// every product with weights or gradients is absorbing, so nothing of that key gets through.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  /// [..., queries, keys] in their arithmetic type, or undefined. Where it is minus infinity, a key
  /// is not seen.
  Tensor mask;
  double scale;
  std::int64_t diagonal;  ///< Query `i` sees the keys up to `i + diagonal`. The last sees all.
};

struct AttentionGradients {
  Tensor query;
  Tensor key;
  Tensor value;
};

/// All that an LSTM goes through, in row-major float32 or float64. The states are [L + 1, N, size]
/// in order of time, so the first state is at the front, or in reverse at the back.
struct LstmHistory {
  [[nodiscard]] std::int64_t length() const { return gates.shape()[0]; }
  [[nodiscard]] std::int64_t time(std::int64_t turn) const {
    return reverse ? length() - 1 - turn : turn;
  }
  [[nodiscard]] std::int64_t before(std::int64_t time) const { return reverse ? time + 1 : time; }
  [[nodiscard]] std::int64_t after(std::int64_t time) const { return reverse ? time : time + 1; }

  Tensor gates;  ///< [L, N, 4 * size]
  Tensor hiddens;
  Tensor cells;
  bool reverse;
};

/// `hidden` and `cell` [N, size] go in place from the gradients of the last state to those of the
/// first.
struct LstmGradients {
  Tensor outputs;  ///< [L, N, size], which is only read.
  Tensor hidden;
  Tensor cell;
  Tensor gates;
};

/// One parameter's part in an optimiser's step. All four tensors have one layout, and all but the
/// gradient are overwritten. A buffer that the rule does not use is undefined.
struct ParameterUpdate {
  UpdateRule rule;
  Tensor value;
  Tensor gradient;
  Tensor first;
  Tensor second;
};

namespace kernel {

using In = const Tensor&;
using Out = const Tensor&;
using Dim = std::int64_t;

// clang-format off

// Moves

/// Copies between devices, one of them this backend's. Both tensors have one layout, with no gaps.
struct Transfer { In from; Out out; };
/// Copies within a device, broadcasting and converting. `out` may have gaps, and `from` may have
/// negative strides. Floats become integers by truncation, and NaN becomes 0.
struct Copy { In from; Out out; };

// New values. Outputs are row-major, except for `Fill`.

struct Fill { Scalar value; Out out; };
struct Arange { Scalar start, step; Out out; };
struct Random { const Draw& draw; Out out; };

// Elementwise ops and reductions

/// Broadcasts the inputs, promoted to `dtype`. `out` is in any order, and may be an input or have gaps.
struct Map { formula::Any formula; DType dtype; std::span<const Input> inputs; Out out; };
/// Reduces over `dims`, which ascend. `out` keeps them with size 1, and is in any order.
struct Reduce { Reducer reducer; In input; const Dims& dims; Out out; };
/// Likewise, the sum of floats over `divisor`, even where the sum itself would not fit. There is at
/// least one value.
struct Average { In input; const Dims& dims; double divisor; Out out; };
/// Over all of some floating tensors, as one float64.
struct SumOfSquares { std::span<const Tensor> tensors; Out out; };

// Indexing. Tensors differ in size only along `dim`, and outputs are row-major.

/// `out` is like `index`, which gives each element's position along `dim` in `input`. That may be
/// larger in any dim.
struct Gather { In input; Dim dim; In index; Out out; };
/// `base`, or zeros if that is undefined, with `values` put at those positions in their own order.
/// `out` may be `base`, and the cost is then that of the values.
struct Scatter { In base; In values; Dim dim; In index; Collision collision; Out out; };
/// The int64 positions that put each line in order: as many of the first as `out` has room for. NaN
/// is the largest value, and equal values keep their places.
struct Sort { In input; Dim dim; bool descending; Out out; };

// Sums along one dim. Both tensors are float32, float64 or int64, with no gaps, and their dims lie in
// one order, in which `lines` describes the input.

/// Each element plus all before it.
struct Cumsum { In input; Lines lines; Out out; };
/// Multiplies each floating line by the matrix `map`.
struct Resample { const Resampling& map; In input; Lines lines; Out out; };

// Checks on values. The first two and `Transfer` are all that make the host wait for a device.

struct FindOutliers { In input; const Range& range; Outliers& found; };
/// The position in `tensors` of the first that holds a NaN, or a magnitude above `most`. That is cut
/// to the largest finite number of each tensor's arithmetic type.
struct FindBeyond { std::span<const Tensor> tensors; double most; std::optional<std::size_t>& found; };
/// Adds the checksum of `input`, which has no gaps, to the int64 `out`. The elements are numbered from
/// `first`, as they lie in memory.
struct AddChecksum { In input; std::uint64_t first; Out out; };

// Products

/// `a` [..., M, K] times `b` [..., K, N], plus `bias` [N] if defined, which an absorbing product lacks.
/// `out` is row-major.
struct Matmul { In a; In b; In bias; Out out; Mending mending = Mending::overflow; };
/// The two absorbing products that are the gradients of `x weight'`. No matrix is empty.
struct LinearGradients { In x; In weight; In dy; Out dx; Out dweight; };

// Linear algebra, on each of a batch of finite matrices. No tensor is empty, and unless a kernel says
// otherwise each is row-major. `failed` has an int32 for each matrix, which is 0 if all went well.

/// Solves `a x = out` in place, for a small triangle of `a`. That has any strides, and `out` may have
/// gaps between its rows and matrices. With `unit`, the diagonal counts as ones.
struct Substitute { In a; bool upper; bool unit; Out out; };
/// Replaces the lower triangle of a symmetric matrix by its Cholesky factor, and may spoil the rest.
struct Cholesky { Out out; Out failed; };
/// Replaces a matrix by L, less its diagonal of ones, and U. Row `i` of L U is row `order[i]` (int64) of
/// the matrix, and `sign` is that permutation's. A singular matrix leaves a 0 on the diagonal.
struct Lu { Out out; Out order; Out sign; };

// These three take float64 matrices whose largest elements are near 1.

/// Householder's, with as many columns of Q as `q` has room for. Below its diagonal `r` may be anything.
struct Qr { In a; Out q; Out r; };
/// The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.
struct Eigh { In a; Out values; Out vectors; Out failed; };
/// `a = u diag(values) v'`, where `a` is not wide, `u` is like it, and the values descend.
struct Svd { In a; Out u; Out values; Out v; Out failed; };

/// `out[k] = scale * sum of input[j] exp(-2 pi i j k / length)`, without the minus if it is `inverse`.
/// Both are [outer, at most length, inner, 2 parts or only the real one], of float32 or float64.
struct Fourier { In input; std::int64_t length; bool inverse; double scale; Out out; };

// The three passes of one convolution from x to y, which are images or volumes. They come out
// channels-last, and the weight's gradient in the backend's `filter_order`. A bias is added if it is defined. A pixel that is huge or
// not finite reaches only the sums that read it, and the weight's gradient is absorbing.

struct Conv { const Convolution& conv; In x; In weight; In bias; Out out; const Epilogue* epilogue = nullptr; };
struct ConvTranspose { const Convolution& conv; In y; In weight; In bias; Out out; };
struct ConvWeightGradient { const Convolution& conv; In x; In y; Out out; };
/// The last two at once, since they may share work.
struct ConvGradients { const Convolution& conv; In x; In weight; In dy; Out dx; Out dweight; };
/// Likewise for the gradients of a transposed convolution.
struct ConvTransposeGradients { const Convolution& conv; In y; In weight; In dx; Out dy; Out dweight; };

// Pooling. Outputs are channels-last. `taps` (int32, like y) numbers a position in each window, of
// which there are at most 2^24.

/// Writes each window's largest value and, if `taps` is defined, where it was.
struct MaxPool { const Window& window; In x; Out out; Out taps; };
/// Reads the chosen position of each window.
struct GatherTaps { const Window& window; In x; In taps; Out out; };
/// Adds each value of `y` at the chosen position of its window, into zeros.
struct ScatterTaps { const Window& window; In y; In taps; Out out; };

// Norms and losses. Outputs are channels-last unless a kernel says otherwise. In their gradients 0 times
// NaN is 0, but on the host a norm's is never given statistics that are not finite.

/// Fills `statistics`. Only the host is given a `source`, with no epilogue, which it runs to write `x`.
struct MeasureBatch { In x; const detail::BatchNorm& norm; const BatchStatistics& statistics; const Conv* source = nullptr; };
/// Normalises by `statistics` or, if that is null, by the running ones. Before any ReLU it adds
/// `addend`, which is like `out` and is only given to the host, or is undefined.
struct BatchNorm { In x; const detail::BatchNorm& norm; const BatchStatistics* statistics; In addend; Out out; };
/// The gradients of a batch norm in training, for which `norm` needs no running statistics. `dx` may
/// be undefined, or may be `g` itself.
struct BatchNormGradient { In g; In x; const detail::BatchNorm& norm; const BatchStatistics& statistics; Out dx; Out dweight; Out dbias; };

/// Here and in the gradient, images are [N, C, S] in one order: row-major or, if
/// the norm is centred, channels-last. `statistics` [N, groups, 3] gets each group's mean, less its
/// first value, its inverse deviation, and the unit that it was multiplied by for both. They and the
/// vectors are in the arithmetic type.
struct GroupNorm { const detail::GroupNorm& norm; In x; Out statistics; Out out; };
/// `daffine` [2, C] gets the gradients of the weight and the bias, if it is defined.
struct GroupNormGradient { const detail::GroupNorm& norm; In g; In x; In statistics; Out out; Out daffine; };

/// Here and in the gradient, tensors have no gaps, and lie in one order that `lines` describes.
struct Softmax { In x; Lines lines; bool logarithm; Out out; };
/// `out` may be `g` itself.
struct SoftmaxGradient { In g; In y; Lines lines; bool logarithm; Out out; };

/// The row-major loss of each position, times a power of two `unit`: 0 where the label is `ignored`.
struct CrossEntropy { In logits; In labels; std::optional<std::int64_t> ignored; double unit; Out out; };
/// `(softmax(logits) - one_hot(labels)) * g`, and 0 where the label is `ignored` or `g` is 0.
struct CrossEntropyGradient { In g; In logits; In labels; std::optional<std::int64_t> ignored; Out out; };

// Sequences

/// Here and in the gradient, outputs are in any order.
struct Attention { const detail::Attention& attention; Out out; };
struct AttentionGradient { const detail::Attention& attention; In g; const AttentionGradients& gradients; };
/// Only the softmax, as row-major [..., queries, keys] of float32 or float64. There may be no features, and no `value`.
struct AttentionWeights { const detail::Attention& attention; Out out; };

/// Fills `history` from its first state and the input's part of the gates. `weight` is [size, 4 * size].
struct Lstm { const LstmHistory& history; In of_input; In weight; };
/// Here `weight` is [4 * size, size].
struct LstmGradient { const LstmHistory& history; In weight; const LstmGradients& gradients; };

// Optimisers

/// Applies them all in place. It must not allocate device memory, so that it cannot fail midway.
struct Update { std::span<const ParameterUpdate> updates; };

// clang-format on

template <class... Kernels>
using OneOf = std::variant<const Kernels*...>;

/// Every kernel above. The build reads their names from this file.
using Any = OneOf<
#include "kernel_names.inc"
    >;

}  // namespace kernel
}  // namespace spool::detail
