#include "masks.hpp"

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include "files.hpp"

namespace segment {
namespace {

using Kind = vision::MaskFormat::Kind;

/// More distinct values than this are usually soft edges or object numbers.
constexpr std::size_t usual_most_classes = 64;
constexpr std::size_t most_classes = unlabelled;

constexpr std::int32_t gray_step = 0x010101;

[[noreturn]] void refuse_values(const std::filesystem::path& file, const std::string& problem) {
  throw std::runtime_error(fmt::format(
      "{} {}, but each value would be a class\n"
      "  fix  for two classes, pass --threshold 127, or --threshold 0 if they are object numbers\n"
      "       if they really are classes, up to {}, pass --all-values; or are --images and --masks "
      "swapped?",
      shown(file), problem, most_classes));
}

/// The colour that a viewer would show.
std::int32_t color_of(std::int32_t value, const vision::MaskFormat& format) {
  if (format.kind == Kind::palette) return format.palette.at(value);
  return format.kind == Kind::color ? value : value * 255 / ((1 << format.bits) - 1) * gray_step;
}

/// What a threshold is compared with: a grey level, or a colour's brightest channel.
std::int32_t level_of(std::int32_t value, const vision::MaskFormat& format) {
  if (format.kind == Kind::gray && format.bits >= 8) return value;
  const std::int32_t color = color_of(value, format);
  return std::max({color >> 16, (color >> 8) & 255, color & 255});
}

/// Whether a word of --ignore names this value. It is numbers and colours with commas between them,
/// or the three levels of one colour.
bool names(const std::string& word, std::int32_t value, const vision::MaskFormat& format) {
  std::vector<std::int64_t> numbers;
  std::vector<std::int64_t> colors;
  std::istringstream parts(word);
  for (std::string part; std::getline(parts >> std::ws, part, ',');) {
    const std::string hex =
        part.substr(part.starts_with('#') ? 1 : (part.starts_with("0x") ? 2 : 0));
    if (hex.size() == 6 && hex.find_first_not_of("0123456789ABCDEFabcdef") == std::string::npos) {
      colors.push_back(std::stoi(hex, nullptr, 16));
    } else if (!part.empty() && part.size() < 6 &&
               part.find_first_not_of("0123456789") == std::string::npos) {
      numbers.push_back(std::stoi(part));
    } else {
      throw std::runtime_error(
          fmt::format(R"(--ignore takes values such as 255 and colours such as 9B9B9B, not "{}")",
                      shown(part)));
    }
  }
  if (format.kind != Kind::gray && numbers.size() == 3 && colors.empty())
    return (((numbers[0] * 256) + numbers[1]) * 256) + numbers[2] == color_of(value, format);
  const std::int64_t step = format.kind == Kind::color ? gray_step : 1;
  return std::ranges::any_of(numbers,
                             [&](std::int64_t number) { return number * step == value; }) ||
         (format.bits != 16 && std::ranges::count(colors, color_of(value, format)) > 0);
}

/// Whether every number means the same in both. A palette may be cut short.
bool agree(const vision::MaskFormat& a, const vision::MaskFormat& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a.palette, b.palette);
  return a.kind == b.kind && (a.bits == b.bits || std::min(a.bits, b.bits) >= 8) &&
         (in_a == a.palette.end() || in_b == b.palette.end());
}

/// Where files disagree about what a number means, as optimised PNGs and differing palettes do, the
/// colour is the class. Colours that are all grey become levels.
vision::MaskFormat reconcile(std::vector<MaskFile>& masks) {
  const auto reach = [](const MaskFile& m) {
    return std::pair(m.format.palette.size(), m.format.bits);
  };
  vision::MaskFormat widest = std::ranges::max_element(masks, {}, reach)->format;
  if (widest.kind != Kind::color &&
      std::ranges::all_of(masks, [&](const MaskFile& m) { return agree(m.format, widest); }))
    return widest;
  bool is_gray = true;
  for (MaskFile& mask : masks) {
    if (mask.format.bits == 16) {
      throw std::runtime_error(
          fmt::format("{} is 16-bit, but other masks have a palette or colours\n  fix  save all "
                      "masks in one way",
                      shown(mask.path)));
    }
    for (MaskFile::Value& v : mask.values) {
      v.value = color_of(v.value, mask.format);
      is_gray = is_gray && (v.is_ignored || v.value % gray_step == 0);
    }
  }
  for (MaskFile& mask : masks) {
    for (MaskFile::Value& v : mask.values) v.value /= is_gray ? gray_step : 1;
  }
  return {is_gray ? Kind::gray : Kind::color};
}

}  // namespace

std::string Classes::name(std::int32_t value) const {
  return format.kind == Kind::color ? fmt::format("#{:06X}", value) : std::to_string(value);
}

vision::Mask Classes::to_mask(const Tensor& labels, std::int32_t other) const {
  const Tensor from = labels.contiguous();
  const auto fill = [&](std::span<std::int32_t> out) {
    std::ranges::transform(from.data<std::uint8_t>(), out.begin(), [&](std::uint8_t label) {
      return label < values.size() ? values[label] : other;
    });
  };
  return {build<std::int32_t>(labels.shape(), fill), format};
}

MaskFile::MaskFile(const std::filesystem::path& path, const MaskOptions& options) : path(path) {
  const vision::Mask mask = vision::read_mask(path);
  format = options.threshold ? vision::MaskFormat() : mask.format;
  is_lossy = mask.is_lossy;
  std::unordered_map<std::int32_t, std::uint8_t> known;
  const auto place_of = [&](std::int32_t stored) {
    if (const auto found = known.find(stored); found != known.end()) return found->second;
    Value v = {stored};
    for (const std::string& word : options.ignore)
      v.is_ignored = names(word, stored, mask.format) || v.is_ignored;
    if (options.threshold) v.value = level_of(stored, mask.format) > *options.threshold ? 255 : 0;
    const auto same = std::ranges::find_if(
        values, [&](const Value& o) { return o.value == v.value && o.is_ignored == v.is_ignored; });
    const std::size_t place = same - values.begin();
    if (place > most_classes)
      refuse_values(path, fmt::format("has more than {} distinct values", most_classes + 1));
    if (place == values.size()) values.push_back(v);
    return known[stored] = static_cast<std::uint8_t>(place);
  };

  const std::span<const std::int32_t> stored = mask.values.data<std::int32_t>();
  const std::size_t width = mask.values.size(1);
  places = build<std::uint8_t>(mask.values.shape(), [&](std::span<std::uint8_t> out) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::uint8_t place = out[i] =
          i > 0 && stored[i] == stored[i - 1] ? out[i - 1] : place_of(stored[i]);
      ++values[place].pixels;
      if (i > width && out[i - 1] == place && out[i - width] == place &&
          out[i - width - 1] == place)
        ++values[place].solid;
    }
  });
  if (is_lossy && values.size() > 2 && !options.threshold && !options.all_values)
    refuse_values(path,
                  fmt::format("has {} distinct values, as JPEG compression makes", values.size()));
}

Tensor MaskFile::labels(const Classes& classes) const {
  std::vector<std::uint8_t> label_at;
  label_at.reserve(values.size());
  for (const Value& v : values)
    label_at.push_back(v.is_ignored ? unlabelled
                                    : std::ranges::lower_bound(classes.values, v.value) -
                                          classes.values.begin());
  return build<std::uint8_t>(places.shape(), [&](std::span<std::uint8_t> out) {
    std::ranges::transform(places.data<std::uint8_t>(), out.begin(),
                           [&](std::uint8_t place) { return label_at[place]; });
  });
}

Census::Census(std::vector<MaskFile>& masks, const MaskOptions& options)
    : naming_{{}, reconcile(masks)}, trusts_values_(options.all_values) {
  std::map<std::pair<bool, std::int32_t>, Row> rows;
  for (const MaskFile& mask : masks) {
    for (const MaskFile::Value& v : mask.values) {
      Row& row =
          rows.try_emplace({v.is_ignored, v.value}, Row{{v.value, v.is_ignored}, 0, mask.path})
              .first->second;
      row.pixels += v.pixels;
      row.solid += v.solid;
      ++row.files;
      pixels_ += v.pixels;
    }
  }
  for (const auto& [key, row] : rows) {
    if (row.is_ignored && !options.threshold && rows.contains({false, row.value})) {
      throw std::runtime_error(
          fmt::format("--ignore names {} in {}, but not in masks that store it another way\n  fix  "
                      "give it as a colour, such as 9B9B9B",
                      naming_.name(row.value), shown(row.first_file)));
    }
    rows_.push_back(row);
  }
  if (!options.ignore.empty() && !rows_.back().is_ignored)
    fmt::print(stderr, "warning: no mask has a value that --ignore names\n");
}

void Census::print() const {
  fmt::print("  {:10}{:>9}{:>8}  {}\n", "value", "share", "files", "class");
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const Row& row = rows_[i];
    const std::string color = naming_.format.kind == Kind::palette
                                  ? fmt::format("  (#{:06X})", color_of(row.value, naming_.format))
                                  : "";
    fmt::print("  {:10}{:8.3f}%{:8}  {}{}\n", naming_.name(row.value),
               100 * static_cast<double>(row.pixels) / static_cast<double>(pixels_), row.files,
               row.is_ignored ? "ignored" : std::to_string(i), color);
  }
}

/// Soft edges show as bright levels that are almost the same, or as several rare values that form
/// only lines. Small numbers and palette positions are taken for class numbers.
const Census::Row* Census::find_soft_edge(const std::vector<Row>& counted) const {
  const bool is_gray = naming_.format.kind == Kind::gray;
  if (naming_.format.kind == Kind::palette) return nullptr;
  int thin = 0;
  for (std::size_t i = 1; i < counted.size(); ++i) {
    const Row& row = counted[i];
    const Row& before = counted[i - 1];
    if (is_gray && std::cmp_less(row.value, usual_most_classes)) continue;
    if (is_gray && row.value <= 255 && row.value - before.value <= 2) return &before;
    if (row.solid * 10 < row.pixels && row.pixels * 50 < pixels_ && ++thin == 2) return &row;
  }
  return nullptr;
}

Classes Census::classes() const {
  std::vector<Row> counted = rows_;
  std::erase_if(counted, [](const Row& row) { return row.is_ignored; });
  if (counted.empty()) throw std::runtime_error("every mask pixel is ignored");
  if (counted.size() == 1)
    throw std::runtime_error(
        fmt::format("every mask pixel is {}, so there is only one class to learn",
                    naming_.name(counted[0].value)));
  if (const std::size_t most = trusts_values_ ? most_classes : usual_most_classes;
      counted.size() > most)
    refuse_values(counted[most].first_file,
                  fmt::format("takes the masks past {} distinct values", most));
  if (const Row* edge = trusts_values_ ? nullptr : find_soft_edge(counted))
    refuse_values(edge->first_file,
                  fmt::format("has the value {}, which looks like part of a soft edge",
                              naming_.name(edge->value)));
  Classes classes = naming_;
  for (const Row& row : counted) classes.values.push_back(row.value);
  return classes;
}

}  // namespace segment
