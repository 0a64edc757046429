#include "io/json.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

constexpr int most_nesting = 8;
/// A tensor in a header takes about ten.
constexpr std::size_t most_entries = 4'000'000;

/// Counts what a parser would spend memory on, before one does.
struct Outline {
  explicit Outline(std::string_view text) {
    int depth = 0;
    bool quoted = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (quoted && c == '\\') ++i;
      if (c == '"') quoted = !quoted;
      if (quoted) continue;
      if (c == '[' || c == '{') nesting = std::max(nesting, ++depth);
      if (c == ']' || c == '}') --depth;
      if (c == ',' || c == '[' || c == '{') ++entries;
      if (c == ':') ++names;
    }
  }

  int nesting = 0;
  std::size_t entries = 0;
  std::size_t names = 0;
};

/// The parser keeps only the last value of a name that is given twice.
std::size_t count_names(const Json& json) {
  if (!json.is_structured()) return 0;
  std::size_t count = json.is_object() ? json.size() : 0;
  for (const Json& value : json) count += count_names(value);
  return count;
}

}  // namespace

bool is_within_limits(std::string_view text) {
  return text.size() <= most_json_bytes && Outline(text).entries <= most_entries;
}

bool is_utf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

Json parse_table(const InputFile& file, std::string_view text, const char* part) {
  const Outline outline(text);
  if (outline.nesting > most_nesting) return {};
  if (outline.entries > most_entries)
    file.refuse(fmt::format("has too many entries in its {}: the limit is {}", part, most_entries));
  Json json = Json::parse(text, nullptr, false);
  // The parser would take a zero byte for the end.
  if (!json.is_object() || text.find('\0') != std::string::npos) return {};
  if (count_names(json) != outline.names)
    file.refuse(fmt::format("has a name twice in its {}", part));
  return json;
}

}  // namespace spool::detail
