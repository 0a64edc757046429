#pragma once

// Rules that pair images with masks by their names, and how they are inferred.

#include <optional>
#include <string>
#include <vector>

#include "data/names.hpp"

namespace spool::segment {

/// The files that might be images, and those that might be masks.
struct Sides {
  std::vector<Name> images;
  std::vector<Name> masks;
  bool is_shared = false;  ///< Whether they are the same files, in the same order.
};

/// An image and a mask are a pair if their keys are equal.
struct Rule {
  Pattern image;
  Pattern mask;

  /// In a shared folder, a name that fits both patterns goes to the longer one.
  [[nodiscard]] std::optional<std::string> image_key(const Name& name, bool is_shared) const;
  [[nodiscard]] std::optional<std::string> mask_key(const Name& name, bool is_shared) const;
  /// The flags that give it, quoted for a shell.
  [[nodiscard]] std::string flags() const;

  auto operator<=>(const Rule&) const = default;
};

/// A rule, and the pairs that it makes.
struct Choice {
  Choice(Rule rule, const Sides& sides);

  Rule rule;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;  ///< Positions in `Sides`.
  bool pairs_most = false;  ///< Whether it pairs over half of the side that has fewer files.
};

/// What the names suggest.
struct Proposal {
  /// The best rule, and then any others that are about as good but pair its files differently.
  std::vector<Choice> choices;
  /// Whether the best is more than a resemblance, as that of `cat_1` to `dog_1` is.
  bool is_sure = false;
  bool has_channel_files = false;  ///< Whether two choices differ only in a number on the images.
};

/// Keeps `given` unless it pairs few of the files. A side that it has a pattern for stays as it is.
Proposal infer_rule(const Sides& sides, const Rule& given);

}  // namespace spool::segment
