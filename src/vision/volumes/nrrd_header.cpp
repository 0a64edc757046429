#include "vision/volumes/nrrd_header.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

constexpr std::uint64_t most_header_bytes = std::uint64_t{1} << 22;

char small_letter(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

}  // namespace

NrrdHeader::NrrdHeader(InputFile& file) : file(file) {
  std::string text(std::min(file.size(), most_header_bytes), '\0');
  file.seek(0);
  file.read(text.data(), text.size());
  for (std::size_t at = text.find('\n'); at != std::string::npos;) {
    const std::size_t start = at + 1;
    at = text.find('\n', start);
    end = at == std::string::npos ? text.size() : at + 1;
    if (end == most_header_bytes) file.refuse("has a header of over 4 MiB, or with no end");
    const std::string_view line = trimmed(std::string_view(text).substr(start, at - start));
    if (line.empty()) break;
    const std::size_t colon = line.find(':');
    // `key:=value` is the user's own. A list of data files has names with no colon.
    if (line[0] == '#' || colon == std::string::npos || line.substr(colon).starts_with(":="))
      continue;
    std::string field(line.substr(0, colon));
    std::erase(field, ' ');
    std::ranges::transform(field, field.begin(), small_letter);
    if (!fields_.emplace(field, trimmed(line.substr(colon + 1))).second)
      file.refuse("is damaged: its header has a field twice");
  }
}

std::string NrrdHeader::text(const std::string& field) const {
  const auto found = fields_.find(field);
  return found == fields_.end() ? "" : found->second;
}

std::vector<std::string> NrrdHeader::words(const std::string& field) const {
  std::vector<std::string> found;
  bool is_enclosed = false;
  bool starts_word = true;
  for (const char c : text(field)) {
    if ((c == ' ' || c == '\t') && !is_enclosed) {
      starts_word = true;
      continue;
    }
    if (std::exchange(starts_word, c == ')')) found.emplace_back();
    if (c == '"' || c == '(' || c == ')') is_enclosed = !is_enclosed;
    if (c != '"') found.back() += small_letter(c);
  }
  return found;
}

std::string NrrdHeader::phrase(const std::string& field) const {
  return fmt::to_string(fmt::join(words(field), " "));
}

std::vector<double> NrrdHeader::numbers(std::string_view text) const {
  constexpr std::string_view between = " \t\r\n,()+";
  std::vector<double> found;
  for (std::size_t at = text.find_first_not_of(between); at != std::string::npos;) {
    const auto [stop, error] = std::from_chars(&text[at], text.end(), found.emplace_back());
    if (error != std::errc())
      file.refuse(fmt::format("is damaged: \"{}\" is no number", one_line(text.substr(at, 16))));
    at = text.find_first_not_of(between, stop - text.begin());
  }
  return found;
}

std::vector<std::int64_t> NrrdHeader::counts(const std::string& field) const {
  std::vector<std::int64_t> found;
  for (const double number : numbers(text(field))) {
    if (!(std::abs(number) < 0x1p53) || number != std::floor(number))
      file.refuse(fmt::format("is damaged: its field {} has no whole numbers", field));
    found.push_back(static_cast<std::int64_t>(number));
  }
  return found;
}

}  // namespace spool::detail
