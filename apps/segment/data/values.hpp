#pragma once

// Mask values, as people write them in flags.

#include <optional>
#include <spool/vision.hpp>
#include <string>
#include <vector>

namespace spool::segment {

/// The parts of `text` between commas, without the spaces before them.
std::vector<std::string> comma_parts(const std::string& text);

/// Numbers and colours with commas between them, or the three levels of one colour.
class ValueList {
 public:
  /// Refuses any other text, as an argument of `flag`.
  ValueList(const std::string& text, const char* flag);

  [[nodiscard]] bool has(std::int64_t value, const vision::MaskFormat& format) const;
  /// The value in that format, if it names exactly one that the format has.
  [[nodiscard]] std::optional<std::int64_t> only(const vision::MaskFormat& format) const;

 private:
  /// Six digits are both a number and a colour.
  struct Part {
    std::optional<std::int64_t> number;
    std::optional<std::int64_t> color;
  };

  [[nodiscard]] std::vector<std::int64_t> values_in(const vision::MaskFormat& format) const;

  std::vector<Part> parts_;
};

/// The two sides of LEFT=RIGHT. It refuses a word with no `=`, and shows `example`.
std::pair<std::string, std::string> sides_of(const std::string& word, const char* example);

}  // namespace spool::segment
