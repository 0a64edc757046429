#pragma once

// The values of all the masks, as the checks for false classes see them.

#include "data/census.hpp"

namespace spool::segment {

/// More distinct values than this are usually soft edges or object numbers. Levels below it are
/// taken for class numbers.
constexpr std::int64_t usual_most_classes = 64;

struct Masks {
  const std::vector<Tally>& tallies;
  const std::vector<Sample>& samples;
  const Classes& classes;
  std::int64_t pixels;
  std::vector<const Tally*> objects;  ///< All but the value that most files have.

  [[nodiscard]] std::string text(const Tally& tally) const { return classes.text_of(tally.value); }
  /// As a flag takes it, with nothing that a shell would act on.
  [[nodiscard]] std::string word(const Tally& tally) const {
    return text(tally).substr(classes.format.kind == vision::MaskFormat::Kind::color ? 1 : 0);
  }
  [[nodiscard]] bool is_gray() const {
    return classes.format.kind == vision::MaskFormat::Kind::gray;
  }
};

/// Whether any mask has both.
bool ever_meet(const Tally& a, const Tally& b);

/// Refuses masks that do not all store their classes in one way.
void refuse_mixed_encodings(const Masks& masks);

}  // namespace spool::segment
