#pragma once

// Average pooling and interpolation, written once for all backends. Along one dim each is a banded
// matrix: an output is a weighted sum of neighbouring inputs. Several dims are taken in turn, and
// the gradient is the transpose.

#include <cstdint>

#include "core/sizes.hpp"

namespace spool::detail {

/// The positions from `begin` up to `end`.
struct Span {
  std::int64_t begin;
  std::int64_t end;
};

struct Resampling {
  enum class Kind : std::uint8_t { average, adaptive_average, nearest, linear };

  Kind kind = Kind::average;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool transposed = false;

  // average
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  bool counts_padding = true;

  // nearest and linear: `step_outputs` outputs span `step_inputs` inputs. As a fraction the ratio
  // is not rounded, so an output that falls exactly on an input does so on every device.
  double step_inputs = 1;
  double step_outputs = 1;
  double centre = 0.5;  ///< Where in a pixel its value lies: 0 when corners are aligned.

  /// The length of the result.
  [[nodiscard]] SPOOL_SHARED std::int64_t rows() const { return transposed ? inputs : outputs; }
  [[nodiscard]] std::int64_t columns() const { return transposed ? outputs : inputs; }

  /// The columns in which a row is not zero.
  [[nodiscard]] SPOOL_SHARED Span band(std::int64_t row) const {
    if (!transposed) return sources(row);
    return {count_while(outputs, [&](std::int64_t o) { return sources(o).end <= row; }),
            count_while(outputs, [&](std::int64_t o) { return sources(o).begin <= row; })};
  }

  /// An element within the band.
  [[nodiscard]] SPOOL_SHARED double at(std::int64_t row, std::int64_t column) const {
    const std::int64_t output = transposed ? column : row;
    const Span span = sources(output);
    auto count = span.end - span.begin;
    if (kind == Kind::linear && count == 2) {
      const double past = position(output) - static_cast<double>(span.begin);
      return (transposed ? row : column) == span.begin ? 1 - past : past;
    }
    if (kind == Kind::average && counts_padding)
      count = least(kernel, inputs + (2 * padding) - (output * stride));
    return 1 / static_cast<double>(count);
  }

 private:
  SPOOL_SHARED static std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

  /// Where an output lies among the inputs.
  [[nodiscard]] SPOOL_SHARED double position(std::int64_t output) const {
    const double at = (static_cast<double>(output) + centre) * step_inputs / step_outputs;
    return kind == Kind::nearest ? at : (at > centre ? at - centre : 0);
  }

  /// The inputs of an output. Neither end ever goes back as the output goes on.
  [[nodiscard]] SPOOL_SHARED Span sources(std::int64_t output) const {
    if (kind == Kind::average) {
      const std::int64_t start = (output * stride) - padding;
      return {start < 0 ? 0 : start, least(start + kernel, inputs)};
    }
    if (kind == Kind::adaptive_average)
      return {output * inputs / outputs, (((output + 1) * inputs) + outputs - 1) / outputs};
    const double at = position(output);
    const std::int64_t first = least(static_cast<std::int64_t>(at), inputs - 1);
    const bool between = kind == Kind::linear && at > static_cast<double>(first);
    return {first, least(first + (between ? 2 : 1), inputs)};
  }
};

}  // namespace spool::detail
