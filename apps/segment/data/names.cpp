#include "data/names.hpp"

#include <utf8proc.h>
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "model/reader.hpp"

namespace spool::segment {
namespace {

/// In a prefix or a suffix. "_gtFine_labelTrainIds" has five.
constexpr std::size_t most_tokens = 6;

enum class Character : std::uint8_t { separator, digit, small, capital };

Character kind_of(char c) {
  if (c >= '0' && c <= '9') return Character::digit;
  if (c >= 'A' && c <= 'Z') return Character::capital;
  return (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80 ? Character::small
                                                                         : Character::separator;
}

bool is_boundary(std::string_view text, std::size_t at) {
  if (at == 0 || at >= text.size()) return true;
  const Character before = kind_of(text[at - 1]);
  const Character after = kind_of(text[at]);
  return before == Character::separator ||
         (before != after && (before != Character::capital || after != Character::small));
}

/// Where a path's last part starts.
std::size_t own_name_at(std::string_view path) { return path.rfind('/') + 1; }

/// In `case/mask.png`, the folder alone is the key.
std::string without_last_slash(std::string key) {
  if (key.ends_with('/')) key.pop_back();
  return key;
}

}  // namespace

std::string lower(std::string text) {
  for (char& c : text) c = kind_of(c) == Character::capital ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

std::string composed(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text;
  // Part by part, so that a folder in some other encoding does not affect the names in it.
  if (const std::size_t at = own_name_at(text); at > 0)
    return composed(text.substr(0, at - 1)) + "/" + composed(text.substr(at));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> normal(
      utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return normal ? reinterpret_cast<const char*>(normal.get()) : text;
}

std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (std::size_t start = 0, at = 1; at <= text.size(); ++at) {
    if (!is_boundary(text, at)) continue;
    if (kind_of(text[start]) != Character::separator)
      tokens.push_back(text.substr(start, at - start));
    start = at;
  }
  return tokens;
}

Name::Name(const std::string& relative)
    : stem(composed(relative)), extension(stem.substr(stem_of(stem).size())) {
  stem.resize(stem.size() - extension.size());
}

std::optional<std::string> Pattern::key_of(const Name& name) const {
  std::string key = name.stem;
  if (!lower(key).ends_with(lower(suffix))) {
    key += name.extension;
    if (is_inferred || !lower(key).ends_with(lower(suffix))) return std::nullopt;
  }
  if (is_inferred && !is_boundary(key, key.size() - suffix.size())) return std::nullopt;
  key.resize(key.size() - suffix.size());
  if (prefix.empty()) return without_last_slash(key);

  const std::string folder = lower(prefix.substr(0, own_name_at(prefix)));
  const std::string start = lower(prefix.substr(folder.size()));
  const std::size_t at = own_name_at(key);
  if (!lower(key.substr(at)).starts_with(start)) return std::nullopt;
  if (is_inferred && !is_boundary(key, at + start.size())) return std::nullopt;
  key.erase(at, start.size());
  if (!folder.empty()) {
    const std::size_t found = lower("/" + key).rfind("/" + folder);
    if (found == std::string::npos) return std::nullopt;
    key.erase(found, folder.size());
  }
  return without_last_slash(key);
}

std::vector<std::pair<Pattern, std::string>> patterns_of(const Name& name) {
  const std::string path = name.stem.substr(0, own_name_at(name.stem));
  const std::string own = name.stem.substr(path.size());
  // Separators go with the affix, so a key starts and ends with a token, or as the name does.
  std::vector<std::size_t> starts = {0};
  std::vector<std::size_t> ends = {own.size()};
  const std::vector<std::string_view> tokens = tokens_of(own);
  for (std::size_t i = 0; i < std::min(tokens.size(), most_tokens + 1); ++i) {
    const std::string_view last = tokens[tokens.size() - 1 - i];
    const auto start = static_cast<std::size_t>(tokens[i].data() - own.data());
    const auto end = static_cast<std::size_t>(last.data() - own.data()) + last.size();
    if (start > 0) starts.push_back(start);
    if (end < own.size()) ends.push_back(end);
  }

  std::vector<std::pair<Pattern, std::string>> patterns;
  const auto add = [&](const std::string& folder, const std::string& rest) {
    for (const std::size_t start : starts) {
      for (const std::size_t end : ends) {
        if (start >= end) break;
        patterns.emplace_back(Pattern{folder + own.substr(0, start), own.substr(end), true},
                              rest + own.substr(start, end - start));
      }
    }
    if (!rest.empty()) patterns.emplace_back(Pattern{folder, own, true}, without_last_slash(rest));
  };
  add("", path);
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t next = path.find('/', at) + 1;
    add(path.substr(at, next - at), path.substr(0, at) + path.substr(next));
    at = next;
  }
  return patterns;
}

}  // namespace spool::segment
