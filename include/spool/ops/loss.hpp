#pragma once

#include <cstdint>
#include <optional>

#include "spool/tensor.hpp"

namespace spool {

/// How a loss combines its positions.
enum class Reduction : std::uint8_t { none, mean, sum };

/// The options of `cross_entropy`.
struct CrossEntropyOptions {
  /// Positions with this label count for nothing. With every label ignored, the loss is 0.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;
};

/// The options of `binary_cross_entropy`.
struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::mean;
};

/// The options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyWithLogitsOptions {
  Reduction reduction = Reduction::mean;
};

/// The options of `dice_loss`.
struct DiceOptions {
  /// Added above and below the fraction, so that an absent class scores 1.
  double smooth = 1;
  /// Sums squares in the denominator.
  bool squared = false;
  /// Positions with this label count for nothing.
  std::optional<std::int64_t> ignore_index = std::nullopt;
};

/// `-log_softmax(input, 1)` at the target class, for logits `input` [N, C, ...] and integer or
/// boolean labels `target` [N, ...]. A label outside 0 to C - 1 throws `ValueError`.
Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const CrossEntropyOptions& options = {}, Location where = Location::current());

/// `-t log(p) - (1 - t) log(1 - p)` for probabilities `input`, and a `target` of the same shape and
/// any dtype. Each logarithm stops at -100. NaN, or a value outside 0 to 1, throws `ValueError`.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {},
                            Location where = Location::current());

/// `binary_cross_entropy` of `sigmoid(input)`, and accurate for logits of any size.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {},
                                        Location where = Location::current());

/// One minus the mean over classes of `(2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth)`, summed
/// over the whole batch, for probabilities `input` [N, C, ...]. `target` holds labels [N, ...], or
/// has the input's shape and is one-hot or soft.
Tensor dice_loss(const Tensor& input, const Tensor& target, const DiceOptions& options = {},
                 Location where = Location::current());

}  // namespace spool
