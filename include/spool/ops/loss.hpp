#pragma once

// A loss never broadcasts its target. A loss over classes takes an `input` [N, C, ...], and a
// `target` that is either labels [N, ...] or, whatever its dtype, one-hot or soft in the input's
// own shape. A label outside 0 to C - 1, or a share outside 0 to 1, throws `ValueError`.
//
// Positions whose label is `ignore_index` count for nothing. In a target of the input's shape those
// are the positions of that class or, if it names none, the ones that hold that value. A mean over
// nothing but ignored positions or zero weights is 0. What the input holds there, even NaN, reaches
// no result and no derivative.

#include <cstdint>
#include <optional>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// How a loss combines its positions. `batchmean` is the sum over the size of dim 0.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

/// The options of a loss that has no others.
struct LossOptions {
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
};

/// The options of `cross_entropy`.
struct CrossEntropyOptions {
  /// A factor for each class. With labels, the mean divides by the sum of their factors.
  Tensor weight = {};
  /// Targets of this value count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
  /// The share of the target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// The options of `nll_loss`.
struct NllOptions {
  Tensor weight = {};  ///< A factor for each class.
  /// Targets of this value count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
};

/// The options of `focal_loss`.
struct FocalOptions {
  Tensor weight = {};  ///< A factor for each class.
  double gamma = 2;    ///< How much less an easy term counts.
  /// Targets of this value count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
};

/// The options of `dice_loss`.
struct DiceOptions {
  /// Added above and below the fraction, so that an absent class scores 1.
  double smooth = 1;
  /// Sums squares in the denominator.
  bool squared = false;
  /// Targets of this value count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
};

/// The options of `binary_cross_entropy`.
struct BinaryCrossEntropyOptions {
  /// A factor for each element, which broadcasts to the input.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
};

/// The options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyWithLogitsOptions {
  /// A factor for each element, which broadcasts to the input.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
  /// The same for only the term of the positive class.
  Tensor pos_weight = {};
};

/// The options of `binary_focal_loss`.
struct BinaryFocalOptions {
  /// If given, positives count `alpha` times and negatives `1 - alpha` times.
  std::optional<double> alpha = std::nullopt;
  double gamma = 2;  ///< How much less an easy term counts.
  /// Targets of this value count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
};

/// The options of `smooth_l1_loss`.
struct SmoothL1Options {
  Reduction reduction = Reduction::mean;  ///< How the terms are joined.
  /// The size of difference at which it turns from a parabola to a line.
  double beta = 1;
};

/// The options of `kl_div`.
struct KlDivOptions {
  /// `batchmean` gives the divergence itself.
  Reduction reduction = Reduction::mean;
  /// Whether the target holds logarithms too.
  bool log_target = false;
};

/// `-log_softmax(input, 1)` at the target class, for logits `input`. It also takes one row [C].
Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const CrossEntropyOptions& options = {}, Location where = Location::current());

/// `-input` at the target class, for log-probabilities. A positive one throws `ValueError`.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NllOptions& options = {},
                Location where = Location::current());

/// `cross_entropy` with the term of each class scaled by `(1 - p)^gamma`, where `p` is the
/// probability that the logits give it.
Tensor focal_loss(const Tensor& input, const Tensor& target, const FocalOptions& options = {},
                  Location where = Location::current());

/// One minus the mean over classes of `(2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth)`, summed
/// over the whole batch, for probabilities `input`. A class that is ignored is left out of the
/// mean.
Tensor dice_loss(const Tensor& input, const Tensor& target, const DiceOptions& options = {},
                 Location where = Location::current());

/// `-t log(p) - (1 - t) log(1 - p)` for probabilities `input`, and a `target` of the same shape and
/// any dtype. Each logarithm stops at -100. NaN, or a value outside 0 to 1, throws `ValueError`.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {},
                            Location where = Location::current());

/// `binary_cross_entropy` of `sigmoid(input)`, and accurate for logits of any size.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {},
                                        Location where = Location::current());

/// That loss on logits, scaled by `(1 - q)^gamma`, where `q = t p + (1 - t)(1 - p)` is the
/// probability of the right answer.
Tensor binary_focal_loss(const Tensor& input, const Tensor& target,
                         const BinaryFocalOptions& options = {},
                         Location where = Location::current());

/// `(input - target)^2`.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {},
                Location where = Location::current());

/// `abs(input - target)`.
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {},
               Location where = Location::current());

/// `d^2 / (2 beta)` for a difference `d` below `beta`, and `abs(d) - beta / 2` above.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1Options& options = {}, Location where = Location::current());

/// `target * (log(target) - input)`, for log-probabilities `input` and probabilities `target`.
Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {},
              Location where = Location::current());

}  // namespace spool
#pragma GCC visibility pop
