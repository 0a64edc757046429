#include "data/values.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <utility>

#include "model/classes.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;

std::optional<std::int64_t> number_in(std::string_view text, int base) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// Every value that is shown as `color`.
std::vector<std::int64_t> shown_as(std::int64_t color, const vision::MaskFormat& format) {
  if (format.kind == Kind::color) return {color};
  if (format.bits > 8) return {};
  std::vector<std::int64_t> values;
  const std::int64_t count =
      format.kind == Kind::palette ? std::ssize(format.palette) : 1 << format.bits;
  for (std::int64_t value = 0; value < count; ++value) {
    if (color_of(value, format) == color) values.push_back(value);
  }
  return values;
}

}  // namespace

std::vector<std::string> comma_parts(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream >> std::ws, part, ',');) parts.push_back(part);
  return parts;
}

ValueList::ValueList(const std::string& text, const char* flag) {
  for (const std::string& word : comma_parts(text)) {
    const std::string hex =
        word.substr(word.starts_with('#') ? 1 : (word.starts_with("0x") ? 2 : 0));
    const bool has_six = hex.size() == 6 && hex[0] != '-';
    const Part part = {number_in(word, 10), has_six ? number_in(hex, 16) : std::nullopt};
    if (!part.number && !part.color) {
      refuse(fmt::format(R"({} takes values such as 255 and colours such as 9B9B9B, not "{}")",
                         flag, shown(word)));
    }
    parts_.push_back(part);
  }
}

std::vector<std::int64_t> ValueList::values_in(const vision::MaskFormat& format) const {
  const auto is_level = [](const Part& p) { return !p.color && p.number >= 0 && p.number <= 255; };
  if (format.kind != Kind::gray && parts_.size() == 3 && std::ranges::all_of(parts_, is_level)) {
    std::int64_t color = 0;
    for (const Part& part : parts_) color = (color * 256) + part.number.value_or(0);
    // Among a palette's positions, three numbers that are no colour of it are positions.
    if (auto values = shown_as(color, format); !values.empty()) return values;
  }
  std::vector<std::int64_t> values;
  for (const Part& part : parts_) {
    if (part.color && format.bits <= 8) {
      std::ranges::copy(shown_as(*part.color, format), std::back_inserter(values));
    } else if (part.number && (format.kind != Kind::color || is_level(part))) {
      values.push_back(*part.number * (format.kind == Kind::color ? gray_step : 1));
    }
  }
  return values;
}

bool ValueList::has(std::int64_t value, const vision::MaskFormat& format) const {
  return std::ranges::count(values_in(format), value) > 0;
}

std::optional<std::int64_t> ValueList::only(const vision::MaskFormat& format) const {
  const std::vector<std::int64_t> values = values_in(format);
  if (values.size() != 1) return std::nullopt;
  const std::int64_t end = format.kind == Kind::palette ? std::ssize(format.palette)
                           : format.kind == Kind::color ? 1 << 24
                                                        : 1 << std::min(format.bits, 16);
  const bool fits = format.bits == 64 || (format.bits == 32 ? std::in_range<std::int32_t>(values[0])
                                                            : values[0] >= 0 && values[0] < end);
  return fits ? std::optional(values[0]) : std::nullopt;
}

std::pair<std::string, std::string> sides_of(const std::string& word, const char* example) {
  const std::size_t at = word.find('=');
  if (at == std::string::npos || at == 0 || at + 1 == word.size())
    refuse(fmt::format(R"("{}" needs an = between two parts, as in {})", shown(word), example));
  return {word.substr(0, at), word.substr(at + 1)};
}

}  // namespace spool::segment
