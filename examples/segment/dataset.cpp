#include "dataset.hpp"

#include <algorithm>
#include <cctype>
#include <set>
#include <stdexcept>

namespace segment {
namespace {

namespace fs = std::filesystem;
using Kind = vision::MaskFormat::Kind;

/// More distinct values than this are soft edges or object numbers, not classes.
constexpr std::size_t most_classes = 64;
constexpr std::size_t held_out_every = 5;

void warn(const std::string& what, const std::vector<std::string>& names) {
  if (names.empty()) return;
  fmt::print(stderr, "warning: skipping {} {}: {}{}\n", names.size(), what, names.front(),
             names.size() > 1 ? ", ..." : "");
}

/// Replaces each value of an int32 mask.
template <class T, class Convert>
Tensor mapped(const Tensor& values, const Convert& convert) {
  return build<T>(values.shape(), [&](std::span<T> out) {
    std::ranges::transform(values.data<std::int32_t>(), out.begin(), convert);
  });
}

/// A mask with few distinct values, held as small numbers: a sorted list and positions in it.
struct CompactMask {
  explicit CompactMask(const fs::path& file) : path(file) {
    const vision::Mask mask = vision::read_mask(file);
    format = mask.format;
    for (const std::int32_t value : mask.values.data<std::int32_t>()) {
      const auto place = std::ranges::lower_bound(values, value);
      if (place == values.end() || *place != value) values.insert(place, value);
      if (values.size() > most_classes) refuse_values(file);
    }
    positions = mapped<std::uint8_t>(mask.values, [&](std::int32_t value) {
      return std::ranges::lower_bound(values, value) - values.begin();
    });
  }

  [[noreturn]] static void refuse_values(const fs::path& file) {
    throw std::runtime_error(
        fmt::format("{} takes the masks past {} distinct values, but each value is a class\n"
                    "  fix  give each class one value, with no soft edges or object numbers; or "
                    "are --images and --masks swapped?",
                    file.string(), most_classes));
  }

  /// Restates the values as the colours that a viewer would show.
  void to_colors() {
    if (format.bits == 16) {
      throw std::runtime_error(
          fmt::format("{} is 16-bit, but other masks have a palette or colours\n  fix  save all "
                      "masks in one way",
                      path.string()));
    }
    for (std::int32_t& value : values) {
      if (format.kind == Kind::palette) value = format.palette.at(value);
      if (format.kind == Kind::gray) value = value * 255 / ((1 << format.bits) - 1) * 0x010101;
    }
    format = {.kind = Kind::color};
  }

  fs::path path;
  vision::MaskFormat format;
  std::vector<std::int32_t> values;
  Tensor positions;
};

/// Brings all masks to one format. Where files disagree about what a number means, as optimised
/// PNGs and differing palettes do, the colour is the class.
void reconcile(std::vector<CompactMask>& masks) {
  if (std::ranges::all_of(masks,
                          [&](const CompactMask& m) { return m.format == masks.front().format; }))
    return;
  if (std::ranges::all_of(masks, [](const CompactMask& m) {
        return m.format.kind == Kind::gray && m.format.bits >= 8;
      })) {
    for (CompactMask& mask : masks) mask.format.bits = 16;
    return;
  }
  for (CompactMask& mask : masks) mask.to_colors();
  const auto is_gray = [](std::int32_t color) { return color % 0x010101 == 0; };
  if (!std::ranges::all_of(
          masks, [&](const CompactMask& m) { return std::ranges::all_of(m.values, is_gray); }))
    return;
  for (CompactMask& mask : masks) {
    for (std::int32_t& value : mask.values) value /= 0x010101;
    mask.format = {};
  }
}

Classes classes_of(const std::vector<CompactMask>& masks) {
  std::set<std::int32_t> values;
  for (const CompactMask& mask : masks) {
    values.insert(mask.values.begin(), mask.values.end());
    if (values.size() > most_classes) CompactMask::refuse_values(mask.path);
  }
  Classes classes = {{values.begin(), values.end()}, masks.front().format};
  if (values.size() < 2) {
    throw std::runtime_error(fmt::format(
        "every mask pixel is {}, so there is only one class to learn", classes.name(0)));
  }
  return classes;
}

/// Points out classes so rare that they are more likely soft edges than things to find.
void warn_of_rare_classes(const std::vector<Sample>& samples, const Classes& classes) {
  std::vector<std::int64_t> counts(classes.values.size());
  std::int64_t total = 0;
  for (const Sample& sample : samples) {
    for (const std::uint8_t label : sample.labels.data<std::uint8_t>()) ++counts[label];
    total += sample.labels.numel();
  }
  const auto is_rare = [&](std::int64_t count) { return count * 200 < total; };
  const std::int64_t rare = std::ranges::count_if(counts, is_rare);
  if (rare < 2) return;
  fmt::print(stderr,
             "warning: {} of the {} mask values, such as {}, each cover under 0.5% of the pixels. "
             "Each is a class;\n"
             "         if they are soft edges, threshold the masks first\n",
             rare, counts.size(),
             classes.name(std::ranges::find_if(counts, is_rare) - counts.begin()));
}

Tensor labels_of(const CompactMask& mask, const Classes& classes) {
  std::vector<std::uint8_t> class_at;
  class_at.reserve(mask.values.size());
  for (const std::int32_t value : mask.values)
    class_at.push_back(std::ranges::lower_bound(classes.values, value) - classes.values.begin());
  return mapped<std::uint8_t>(mask.positions.to(DType::int32),
                              [&](std::int32_t position) { return class_at[position]; });
}

}  // namespace

std::string Classes::name(std::size_t index) const {
  return format.kind == Kind::color ? fmt::format("#{:06X}", values[index])
                                    : std::to_string(values[index]);
}

vision::Mask Classes::to_mask(const Tensor& labels) const {
  return {mapped<std::int32_t>(labels.to(DType::int32).contiguous(),
                               [&](std::int32_t label) { return values[label]; }),
          format};
}

Sample::Sample(std::string name, Tensor pixels, Tensor labels)
    : name(std::move(name)), pixels(std::move(pixels)), labels(std::move(labels)) {
  const Tensor reals = this->pixels.to(DType::float32);
  mean = spool::mean(reals).item<double>();
  deviation = stddev(reals).item<double>();
}

Tensor standardized(const Tensor& pixels, const Sample& sample) {
  return (pixels.to(DType::float32) - sample.mean) / (sample.deviation + 1e-6);
}

Dataset::Dataset(std::vector<Sample> samples, Classes classes) : classes(std::move(classes)) {
  const std::size_t period = std::min(held_out_every, samples.size());
  for (std::size_t i = 0; i < samples.size(); ++i)
    (i % period == period - 1 ? held_out : train).push_back(std::move(samples[i]));
}

std::map<std::string, fs::path> find_images(const fs::path& folder) {
  if (!fs::is_directory(folder))
    throw std::runtime_error(fmt::format("{} is not a folder", folder.string()));
  std::map<std::string, fs::path> found;
  std::vector<std::string> others;
  std::vector<std::string> links;
  for (auto entry = fs::recursive_directory_iterator(folder);
       entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
      continue;
    }
    if (entry->is_directory() && entry->is_symlink()) links.push_back(path);
    if (entry->is_directory()) continue;
    std::string extension = path.extension();
    std::ranges::transform(extension, extension.begin(),
                           [](unsigned char c) { return std::tolower(c); });
    if (extension != ".png") {
      others.push_back(path);
    } else if (const auto [first, is_new] =
                   found.emplace(path.lexically_relative(folder).replace_extension(), path);
               !is_new) {
      throw std::runtime_error(
          fmt::format("{} and {} have the same name", first->second.string(), path.string()));
    }
  }
  std::ranges::sort(others);
  warn("that cannot be read, since only PNG files can", others);
  warn("that link to other folders", links);
  if (found.empty())
    throw std::runtime_error(fmt::format("there are no PNG files in {}", folder.string()));
  return found;
}

Dataset read_dataset(const fs::path& images, const fs::path& masks) {
  const auto image_files = find_images(images);
  auto mask_files = find_images(masks);
  if (fs::equivalent(images, masks))
    throw std::runtime_error(
        "--images and --masks are the same folder, so each image would be its own mask");

  // In the order of whole file names, which decides what is held out.
  std::map<fs::path, std::pair<std::string, fs::path>> pairs;
  std::vector<std::string> lone_images;
  std::vector<std::string> lone_masks;
  for (const auto& [name, path] : image_files) {
    if (const auto mask = mask_files.extract(name)) {
      pairs[path] = {name, mask.mapped()};
    } else {
      lone_images.push_back(path);
    }
  }
  lone_masks.reserve(mask_files.size());
  for (const auto& [name, path] : mask_files) lone_masks.push_back(path);
  warn("without a mask", lone_images);
  warn("without an image", lone_masks);
  if (pairs.size() < 2) {
    throw std::runtime_error(fmt::format(
        "found {} of an image and a mask, but need 2: one to train on and one to hold out\n"
        "  fix  give each mask the name of its image",
        pairs.empty() ? "no pairs" : "1 pair"));
  }

  std::vector<CompactMask> compact;
  compact.reserve(pairs.size());
  for (const auto& [image, pair] : pairs) compact.emplace_back(pair.second);
  reconcile(compact);
  Classes classes = classes_of(compact);

  std::vector<Sample> samples;
  for (const auto& [image, pair] : pairs) {
    const CompactMask mask = std::move(compact[samples.size()]);
    const Tensor pixels = vision::read_image(image, {.mode = vision::ImageMode::rgb});
    if (pixels.select(0, 0).shape() != mask.positions.shape()) {
      throw std::runtime_error(fmt::format("{} is {}x{}, but its mask {} is {}x{}", image.string(),
                                           pixels.size(2), pixels.size(1), mask.path.string(),
                                           mask.positions.size(1), mask.positions.size(0)));
    }
    samples.emplace_back(pair.first, pixels, labels_of(mask, classes));
  }
  warn_of_rare_classes(samples, classes);
  return {std::move(samples), std::move(classes)};
}

}  // namespace segment
