#pragma once

// The parts of a file's name: the key that an image and its mask share, and what is around it.

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::segment {

/// With ASCII's capitals in lower case.
std::string lower(std::string text);
/// In Unicode's composed form (NFC). What is not UTF-8 stays as it is.
std::string composed(const std::string& text);

/// Runs of letters and runs of digits. A capital after a small letter starts a new one.
std::vector<std::string_view> tokens_of(std::string_view text);

/// A file's path below its folder, composed.
struct Name {
  explicit Name(const std::string& relative);

  std::string stem;  ///< With its folders.
  std::string extension;
};

/// What the names on one side have around their keys, in either case of letters.
struct Pattern {
  /// Starts the file's own name. Any part up to a "/" is a folder, anywhere on the path.
  std::string prefix;
  std::string suffix;  ///< May include the extension.
  /// Whether it only fits between tokens, as one that the user did not give must.
  bool is_inferred = false;

  [[nodiscard]] std::size_t size() const { return prefix.size() + suffix.size(); }
  /// What is left of a name without them, or nothing if it lacks them.
  [[nodiscard]] std::optional<std::string> key_of(const Name& name) const;

  auto operator<=>(const Pattern&) const = default;
};

/// Every way to take a folder, and a few tokens at each end, from a name; each with its key.
std::vector<std::pair<Pattern, std::string>> patterns_of(const Name& name);

}  // namespace spool::segment
