#pragma once

// What a device must be able to do: one entry for each family of ops.
//
// Every call has passed the gate, so a backend checks nothing, and it knows nothing of autodiff.
// Inputs may have any strides and may be empty. Outputs are allocated by the caller, with no gaps
// and in the order that the entry names, and are written in full. 16-bit floats compute in float32.
// Every sum but those of matmul and convolution is at least as accurate as a pairwise one.
// A sum, a product or a norm whose result fits does not overflow on the way to it.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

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

/// A window that slides over an image.
struct Window {
  Pair kernel;
  Pair stride;
  Pair padding;
  Pair dilation;
};

/// The largest pooling window. A float32 can number its positions exactly.
constexpr std::int64_t most_taps = std::int64_t{1} << 24;

/// The longest lines of a softmax that may lie side by side. Longer ones are contiguous.
constexpr std::int64_t longest_side_by_side = 512;

struct Convolution : Window {
  std::int64_t groups;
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

/// `softmax(scale * query key' + mask) value`. All tensors are float32 or float64, are not empty,
/// and have the same leading dims. A key that is not seen has a weight of exactly 0, and every
/// product with weights or gradients is absorbing, so nothing of that key gets through.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor
      mask;  ///< [..., queries, keys], or undefined. Where it is minus infinity, a key is not seen.
  double scale;
  std::int64_t diagonal;  ///< Query `i` sees the keys up to `i + diagonal`. The last sees all.
};

struct AttentionGradients {
  Tensor query;
  Tensor key;
  Tensor value;
};

/// One time of an LSTM. Here and in its entries, tensors are row-major float32 or float64.
struct LstmStep {
  Tensor gates;  ///< [N, 4 * size]
  Tensor cell;   ///< [N, size], like the next.
  Tensor next_cell;
};

/// All that an LSTM goes through. The states are [L + 1, N, size] in order of time, so the first
/// state is at the front, or in reverse at the back.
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

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  // Memory

  /// Throws `MemoryError` if there is none.
  virtual void* allocate(Device device, std::size_t bytes) = 0;
  virtual void release(Device device, void* data, std::size_t bytes) noexcept = 0;
  /// Whether the kernels of `device` can read a user's memory.
  virtual bool can_read(Device device, const void* data) = 0;
  /// Copies between devices, one of them this backend's. Both tensors have one layout, with no
  /// gaps.
  virtual void transfer(const Tensor& from, const Tensor& to) = 0;
  /// Copies within a device, broadcasting and converting. `to` may have gaps, and `from` may have
  /// negative strides. Floats become integers by truncation, and NaN becomes 0.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;
  /// Copies `parts` end to end along `dim`. Unless it is overridden, it calls `copy` for each.
  virtual void join(std::span<const Tensor> parts, std::int64_t dim, const Tensor& out);

  // New values. Outputs are row-major, except for `fill`.

  virtual void fill(Scalar value, const Tensor& out) = 0;
  virtual void arange(Scalar start, Scalar step, const Tensor& out) = 0;
  virtual void random(const Draw& draw, const Tensor& out) = 0;

  // Elementwise ops and reductions

  /// Broadcasts the inputs, promoted to `dtype`. `out` is in any order, and may be an input or have
  /// gaps.
  virtual void elementwise(const formula::Any& formula, DType dtype, std::span<const Input> inputs,
                           const Tensor& out) = 0;
  /// Reduces over `dims`, which ascend. `out` keeps them with size 1, and is in any order.
  virtual void reduce(Reducer reducer, const Tensor& input, const Dims& dims,
                      const Tensor& out) = 0;
  /// Likewise, the sum of floats over `divisor`, even where the sum itself would not fit. There is
  /// at least one value.
  virtual void average(const Tensor& input, const Dims& dims, double divisor,
                       const Tensor& out) = 0;

  // Indexing. Tensors differ in size only along `dim`, and outputs are row-major.

  /// `out` is like `index`, which gives each element's position along `dim` in `input`. That may be
  /// larger in any dim.
  virtual void gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                      const Tensor& out) = 0;
  /// `base`, or zeros if that is undefined, with `values` put at those positions in their own
  /// order. `out` may be `base`, and the cost is then that of the values.
  virtual void scatter(const Tensor& base, const Tensor& values, std::int64_t dim,
                       const Tensor& index, Collision collision, const Tensor& out) = 0;

  /// The int64 positions that put each line in order: as many of the first as `order` has room for.
  /// NaN is the largest value, and equal values keep their places.
  virtual void sort(const Tensor& input, std::int64_t dim, bool descending,
                    const Tensor& order) = 0;

  // Sums along one dim. Both tensors are float32, float64 or int64, with no gaps, and their dims
  // lie in one order, in which `lines` describes the input.

  /// Each element plus all before it.
  virtual void cumsum(const Tensor& input, const Lines& lines, const Tensor& out) = 0;
  /// Multiplies each floating line by the matrix `map`.
  virtual void resample(const Resampling& map, const Tensor& input, const Lines& lines,
                        const Tensor& out) = 0;
  /// The same, and then multiplies the next dim in by `inner_map`. Unless it is overridden, it
  /// calls `resample` twice.
  virtual void resample_twice(const Resampling& map, const Resampling& inner_map,
                              const Tensor& input, const Lines& lines, const Tensor& out);

  // Checks on values: with `transfer`, the only entries that make the host wait for a device

  virtual Outliers find_outliers(const Tensor& input, const Range& range) = 0;
  /// The position in `tensors` of the first that holds a NaN, or a magnitude above `most`. That is
  /// cut to the largest finite number of each tensor's arithmetic type.
  virtual std::optional<std::size_t> find_beyond(std::span<const Tensor> tensors, double most) = 0;
  /// Adds the checksum of `input`, which has no gaps, to the int64 `total`, and does not wait. The
  /// elements are numbered from `first`, as they lie in memory.
  virtual void add_checksum(const Tensor& input, std::uint64_t first, const Tensor& total) = 0;

  // Products

  /// `a` [..., M, K] times `b` [..., K, N], plus `bias` [N] if defined. `out` is row-major.
  virtual void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) = 0;
  /// The same, but a term with a factor of 0 is 0 even if the other factor is NaN or infinite.
  virtual void absorbing_matmul(const Tensor& a, const Tensor& b, const Tensor& out) = 0;

  /// The order in which this backend wants a convolution's weight [out, in, kH, kW].
  [[nodiscard]] virtual Dims filter_order() const = 0;
  /// The three passes of one convolution from x to y. Images come out channels-last, and the
  /// weight's gradient in `filter_order`. A bias is added if it is defined. A pixel that is huge or
  /// not finite reaches only the sums that read it, and the weight's gradient is absorbing.
  virtual void conv(const Convolution& conv, const Tensor& x, const Tensor& weight,
                    const Tensor& bias, const Tensor& y) = 0;
  virtual void conv_transpose(const Convolution& conv, const Tensor& y, const Tensor& weight,
                              const Tensor& bias, const Tensor& x) = 0;
  virtual void conv_weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                                    const Tensor& weight) = 0;
  /// The last two passes at once. Unless it is overridden, it calls one and then the other.
  virtual void conv_gradients(const Convolution& conv, const Tensor& x, const Tensor& weight,
                              const Tensor& dy, const Tensor& dx, const Tensor& dweight);

  // Pooling. Outputs are channels-last. `taps` (int32, like y) numbers a position in each window.

  /// Writes each window's largest value and, if `taps` is defined, where it was.
  virtual void max_pool(const Window& window, const Tensor& x, const Tensor& y,
                        const Tensor& taps) = 0;
  /// Reads the chosen position of each window.
  virtual void gather_taps(const Window& window, const Tensor& x, const Tensor& taps,
                           const Tensor& y) = 0;
  /// Adds each value of `y` at the chosen position of its window, into zeros.
  virtual void scatter_taps(const Window& window, const Tensor& y, const Tensor& taps,
                            const Tensor& x) = 0;

  // Norms and losses. Outputs are channels-last unless an entry says otherwise. In their gradients
  // 0 times NaN is 0, but on the host a norm's is never given statistics that are not finite.

  /// Normalises by the batch, and fills `statistics`; or, if that is null, by the running ones.
  virtual void batch_norm(const Tensor& x, const BatchNorm& norm, const BatchStatistics* statistics,
                          const Tensor& y) = 0;
  /// The gradients of a batch norm in training, for which `norm` needs no running statistics. `dx`
  /// may be undefined, or may be `g` itself.
  virtual void batch_norm_gradient(const Tensor& g, const Tensor& x, const BatchNorm& norm,
                                   const BatchStatistics& statistics, const Tensor& dx,
                                   const Tensor& dweight, const Tensor& dbias) = 0;

  /// Here and in the gradient, images are float32 or float64 [N, C, S] in one order: row-major or,
  /// if the norm is centred, channels-last. `statistics` [N, groups, 3] gets each group's mean,
  /// less its first value, its inverse deviation, and the unit that it was multiplied by for both.
  virtual void group_norm(const GroupNorm& norm, const Tensor& x, const Tensor& statistics,
                          const Tensor& y) = 0;

  /// `daffine` [2, C] gets the gradients of the weight and the bias, if it is defined.
  virtual void group_norm_gradient(const GroupNorm& norm, const Tensor& g, const Tensor& x,
                                   const Tensor& statistics, const Tensor& dx,
                                   const Tensor& daffine) = 0;

  /// Here and in the gradient, tensors have no gaps, and lie in one order that `lines` describes.
  virtual void softmax(const Tensor& x, const Lines& lines, bool logarithm, const Tensor& y) = 0;
  /// `dx` may be `g` itself.
  virtual void softmax_gradient(const Tensor& g, const Tensor& y, const Lines& lines,
                                bool logarithm, const Tensor& dx) = 0;

  /// The row-major loss of each position: 0 where the label is `ignored`. It is times `unit`, a
  /// power of two.
  virtual void cross_entropy(const Tensor& logits, const Tensor& labels,
                             std::optional<std::int64_t> ignored, double unit,
                             const Tensor& losses) = 0;
  /// `(softmax(logits) - one_hot(labels)) * g`, and 0 where the label is `ignored` or `g` is 0.
  virtual void cross_entropy_gradient(const Tensor& g, const Tensor& logits, const Tensor& labels,
                                      std::optional<std::int64_t> ignored,
                                      const Tensor& dlogits) = 0;

  // Sequences

  /// Here and in the gradient, outputs are in any order.
  virtual void attention(const Attention& attention, const Tensor& out) = 0;
  virtual void attention_gradient(const Attention& attention, const Tensor& g,
                                  const AttentionGradients& out) = 0;
  /// Only the softmax, as row-major [..., queries, keys]. There may be no features, and no `value`.
  virtual void attention_weights(const Attention& attention, const Tensor& out) = 0;

  /// Adds `of_input` to the gates and activates them in place, and writes the next states.
  virtual void lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) = 0;

  /// The next hidden state has the gradient `doutput + dhidden`. `dcell` goes in place from that of
  /// the next cell to that of this one.
  virtual void lstm_step_gradient(const LstmStep& step, const Tensor& doutput,
                                  const Tensor& dhidden, const Tensor& dcell,
                                  const Tensor& dgates) = 0;

  /// Fills `history` from its first state and the input's part of the gates, where `weight` is
  /// [size, 4 * size]. Unless they are overridden, this and the next call `matmul` and a step in
  /// turn.
  virtual void lstm(const LstmHistory& history, const Tensor& of_input, const Tensor& weight);
  /// Here `weight` is [4 * size, size].
  virtual void lstm_gradient(const LstmHistory& history, const Tensor& weight,
                             const LstmGradients& gradients);

  // Optimisers

  /// Applies them all in place. It must not allocate device memory, so that it cannot fail midway.
  virtual void update(std::span<const ParameterUpdate> updates) = 0;

 protected:
  /// A backend is never destroyed, since static tensors may outlive `main`.
  ~Backend() = default;
};

/// Throws `DeviceError` for a device that is not usable.
Backend& backend_for(Device device);
/// Serves `cpu` and `sim`.
Backend& cpu_backend();
/// Counts memory, and computes nothing.
Backend& meta_backend();
/// Opens the GPU if this is its first use.
Backend& cuda_backend(Device device);

}  // namespace spool::detail
