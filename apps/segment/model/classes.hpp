#pragma once

// Classes, and the values that stand for them in masks.

#include <cstdint>
#include <map>
#include <optional>
#include <spool/vision.hpp>
#include <string>
#include <vector>

namespace spool::segment {

/// The label of a pixel that counts for nothing.
constexpr std::uint8_t unlabelled = 255;
/// A grey level times this is its colour.
constexpr std::int64_t gray_step = 0x010101;

/// How the values in masks become classes. A model keeps them, so that it is evaluated as it was
/// trained.
struct MaskRules {
  std::vector<std::string> ignore;
  std::vector<std::string> merge;  ///< Each is FROM=TO.
  std::optional<std::int64_t> threshold;
  std::string alpha;                           ///< "use", "drop", or nothing.
  std::map<std::string, std::int32_t> labels;  ///< The value of each label of annotations.
};

/// Class `i` is `values[i]` in the user's masks.
struct Classes {
  std::vector<std::int64_t> values;
  vision::MaskFormat format;
  std::vector<std::string> names = {};  ///< None, or one for each class, which may be empty.

  [[nodiscard]] std::int64_t count() const { return std::ssize(values); }
  /// "255", or "#8429F6" for a colour.
  [[nodiscard]] std::string text_of(std::int64_t value) const;
  /// Its name, or else its value.
  [[nodiscard]] std::string name(std::size_t index) const;
  /// The user's own colour for it, if the masks have any.
  [[nodiscard]] std::int32_t color(std::size_t index) const;
  /// uint8 classes as a mask in the user's own values.
  [[nodiscard]] vision::Mask to_mask(const Tensor& labels) const;
};

/// The colour that a viewer would show, for a format of at most 16 bits.
std::int64_t color_of(std::int64_t value, const vision::MaskFormat& format);

}  // namespace spool::segment
