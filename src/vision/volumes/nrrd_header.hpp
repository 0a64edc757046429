#pragma once

// The text at the start of a NRRD file: lines of `field: value`, up to an empty one.

#include <map>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace spool::detail {

class NrrdHeader {
 public:
  explicit NrrdHeader(InputFile& file);

  /// A `field` is in lower case and has no spaces, as "spacedirections". Empty if there is none.
  [[nodiscard]] std::string text(const std::string& field) const;
  /// In lower case, and without quotes. A vector in brackets is one word.
  [[nodiscard]] std::vector<std::string> words(const std::string& field) const;
  /// Those words joined by single spaces.
  [[nodiscard]] std::string phrase(const std::string& field) const;
  /// The numbers in some of a field's text, between spaces, commas and brackets.
  [[nodiscard]] std::vector<double> numbers(std::string_view text) const;
  /// The field's whole numbers.
  [[nodiscard]] std::vector<std::int64_t> counts(const std::string& field) const;

  InputFile& file;
  std::uint64_t end = 0;  ///< Where data that is attached starts.

 private:
  std::map<std::string, std::string> fields_;
};

}  // namespace spool::detail
