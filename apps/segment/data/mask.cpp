#include "data/mask.hpp"

#include <spool/ops/creation.hpp>
#include <spool/ops/elementwise.hpp>
#include <unordered_map>

#include "data/values.hpp"
#include "model/reader.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;
using Kind = vision::MaskFormat::Kind;

constexpr std::size_t most_regions = 256;

template <class Use>
void with_values(const vision::Mask& mask, const Use& use) {
  if (mask.values.dtype() == DType::int64) return use(mask.values.data<std::int64_t>());
  use(mask.values.data<std::int32_t>());
}

Shape transposed_if(bool is_transposed, const Shape& size) {
  return is_transposed ? Shape(size[1], size[0]) : size;
}

void turn(vision::Mask& mask, int orientation) {
  for (Tensor* plane : {&mask.values, &mask.alpha, &mask.valid}) {
    if (plane->defined()) *plane = vision::turn_upright(*plane, orientation).contiguous();
  }
}

/// Some tools turn a photograph as its EXIF data says before it is labelled, and some do not. Only
/// a size that fits one way alone, or a mask that has the same turn, tells which was done.
void orient(vision::Mask& mask, const Pair& pair, const Picture& picture, const std::string& said) {
  const int own = picture.file.orientation;
  if (own == mask.orientation || said == "upright") return;
  if (said == "stored") {
    // Only the two quarter turns do not undo themselves.
    turn(mask, mask.orientation == 6 ? 8 : (mask.orientation == 8 ? 6 : mask.orientation));
    turn(mask, own);
    return;
  }
  const Shape& size = mask.values.shape();
  if (transposed_if((own > 4) != (mask.orientation > 4), size) != picture.size()) return;
  refuse(fmt::format("{} has the EXIF orientation {}, and its mask {} has {}, so the mask may have "
                     "been drawn before the turn",
                     shown(pair.image), own, shown(pair.mask), mask.orientation),
         "pass --mask-orientation upright if masks fit the images as a viewer shows them, or "
         "--mask-orientation stored if they fit them before the turn");
}

vision::Mask volume_mask(const Pair& pair, const Picture::Placing& image, bool is_as_stored) {
  vision::VolumeGrid grid = as_meant(image.grid, vision::read_volume_grid(pair.mask));
  if (is_as_stored) grid.has_orientation = grid.has_spacing = false;
  if (const auto both = disagreement(image.grid, grid)) {
    refuse(fmt::format("{} has {}, but its mask {} has {}", shown(pair.image), both->first,
                       shown(pair.mask), both->second),
           grid.size != image.grid.size
               ? "resample the mask to the image's grid"
               : "resample the mask to the image's grid; or, if only its header is wrong, pass "
                 "--mask-orientation stored to pair the voxels as they are stored");
  }
  vision::Mask mask = vision::read_volume_mask(pair.mask);
  for (Tensor* part : {&mask.values, &mask.alpha, &mask.valid}) {
    if (part->defined()) *part = in_order_of(image, *part, grid);
  }
  return mask;
}

vision::Mask drawn(const Annotation& annotation, const Shape& size, const MaskRules& rules) {
  std::int32_t greatest = 0;
  for (const auto& [label, value] : rules.labels) greatest = std::max(greatest, value);
  const Tensor values = annotation.draw(rules.labels, size);
  return {.values = values,
          .format = {.bits = greatest < 256 ? 8 : (greatest < 65536 ? 16 : 32)},
          .valid = values != Annotation::ignored};
}

/// Whether the colours alone tell all that the alpha does: there are few, each with one opacity.
bool is_alpha_redundant(const vision::Mask& mask) {
  const std::span<const std::uint8_t> alpha = mask.alpha.data<std::uint8_t>();
  std::unordered_map<std::int64_t, std::uint8_t> opacities;
  bool is_redundant = true;
  with_values(mask, [&](const auto& values) {
    for (std::size_t i = 0; i < values.size() && is_redundant; ++i) {
      if (i > 0 && values[i] == values[i - 1] && alpha[i] == alpha[i - 1]) continue;
      is_redundant = opacities.try_emplace(values[i], alpha[i]).first->second == alpha[i] &&
                     opacities.size() <= 64;
    }
  });
  return is_redundant;
}

/// An opaque file that is a mask in its colours, and not a cut-out that is all object.
bool is_black_and_white(const vision::Mask& mask) {
  if (mask.format.bits > 8) return false;
  const auto values = mask.values.data<std::int32_t>();
  return std::ranges::all_of(
      values, [&](std::int32_t v) { return color_of(v, mask.format) % 0xFFFFFF == 0; });
}

void settle_alpha(vision::Mask& mask, const fs::path& path, const std::string& rule) {
  if (rule == "use") {
    if (!mask.alpha.defined() && is_black_and_white(mask)) return;
    const Tensor opacity =
        mask.alpha.defined() ? mask.alpha : full(mask.values.shape(), 255, {DType::uint8});
    mask = {.values = opacity.to(DType::int32), .valid = mask.valid};
  } else if (rule.empty() && mask.alpha.defined() && !is_alpha_redundant(mask)) {
    refuse(fmt::format("{} has transparent pixels, so its object may be in its alpha channel",
                       shown(path)),
           "pass --mask-alpha use to take what is opaque as the object, or --mask-alpha drop to "
           "read the colours alone");
  }
}

/// What a threshold is compared with: a grey level, or a colour's brightest channel.
std::int64_t level_of(std::int64_t value, const vision::MaskFormat& format) {
  if (format.kind == Kind::gray && format.bits >= 8) return value;
  const std::int64_t color = color_of(value, format);
  return std::max({color >> 16, (color >> 8) & 255, color & 255});
}

/// Gives each stored value its place among the regions.
class Placer {
 public:
  Placer(const vision::Mask& mask, const fs::path& path, const MaskRules& rules)
      : mask_(mask),
        path_(path),
        threshold_(rules.alpha == "use" ? rules.threshold.value_or(127) : rules.threshold) {
    for (const std::string& word : rules.ignore) ignored_.emplace_back(word, "--ignore");
  }

  [[nodiscard]] vision::MaskFormat format() const {
    return threshold_ ? vision::MaskFormat() : mask_.format;
  }

  std::uint8_t place_of(std::int64_t stored) {
    if (const auto found = known_.find(stored); found != known_.end()) return found->second;
    // Programs declare 0 to be no data just so that the background is not drawn.
    Region region = {.value = stored, .is_no_data = stored != 0 && stored == mask_.no_data};
    for (const ValueList& list : ignored_)
      region.is_ignored = region.is_ignored || list.has(stored, mask_.format);
    if (threshold_)
      region.value = !region.is_no_data && level_of(stored, mask_.format) > *threshold_ ? 255 : 0;
    return known_[stored] = place_for(region);
  }

  std::uint8_t place_of_gaps() {
    if (!gaps_) gaps_ = place_for({.is_ignored = true, .is_no_data = true});
    return *gaps_;
  }

  /// Whether the mask is of 0 and 1, and a threshold that is meant for 0 and 255 leaves it empty.
  [[nodiscard]] bool is_wiped() const {
    return threshold_ >= 64 && known_.size() == 2 && known_.contains(0) && known_.contains(1) &&
           regions.size() == 1;
  }

  std::vector<Region> regions;

 private:
  std::uint8_t place_for(const Region& region) {
    const auto same = std::ranges::find_if(regions, [&](const Region& r) {
      return r.value == region.value && r.is_ignored == region.is_ignored &&
             r.is_no_data == region.is_no_data;
    });
    const std::size_t place = same - regions.begin();
    if (place == most_regions)
      refuse_values(path_, fmt::format("has more than {} distinct values", most_regions));
    if (place == regions.size()) regions.push_back(region);
    return static_cast<std::uint8_t>(place);
  }

  const vision::Mask& mask_;
  const fs::path& path_;
  std::optional<std::int64_t> threshold_;
  std::vector<ValueList> ignored_;
  std::unordered_map<std::int64_t, std::uint8_t> known_;
  std::optional<std::uint8_t> gaps_;
};

}  // namespace

void refuse_values(const fs::path& file, const std::string& problem) {
  refuse(fmt::format("{} {}, but each value would be a class", shown(file), problem),
         "for two classes, pass --threshold 127, or --threshold 0 if they are object numbers\n"
         "       if they really are classes, up to 255, pass --all-values; or are --images and "
         "--masks swapped?");
}

vision::Mask read_mask_of(const Pair& pair, const Picture& picture, const DataOptions& options) {
  if (picture.volume.has_value() != (!pair.annotation && vision::is_volume(pair.mask)) &&
      (pair.annotation || vision::is_image(pair.mask) || !picture.volume)) {
    refuse(fmt::format("{} is {}, but its mask {} is {}", shown(pair.image),
                       picture.volume ? "a volume" : "an image", shown(pair.mask),
                       picture.volume ? "not" : "a volume"),
           "if both are stacks, save them with their pages as slices, and not as channels");
  }
  if (picture.volume)
    return volume_mask(pair, *picture.volume, options.mask_orientation == "stored");
  const bool is_stored = options.mask_orientation == "stored" && picture.file.orientation > 4;
  vision::Mask mask =
      pair.annotation
          ? drawn(*pair.annotation, transposed_if(is_stored, picture.size()), options.rules)
          : vision::read_mask(pair.mask);
  if (!pair.annotation || !pair.annotation->is_upright() || !options.mask_orientation.empty())
    orient(mask, pair, picture, options.mask_orientation);
  if (mask.values.shape() == picture.size()) return mask;
  const bool is_turned = transposed_if(true, mask.values.shape()) == picture.size();
  refuse(fmt::format("{} is {}, but its mask {} is {}", shown(pair.image),
                     size_text(picture.size()), shown(pair.mask), size_text(mask.values.shape())),
         is_turned ? "turn the mask to match; a photograph is turned as its EXIF data says, and "
                     "--mask-orientation stored turns its mask too"
                   : "");
}

MaskRegions regions_of(vision::Mask mask, const fs::path& path, const DataOptions& options) {
  settle_alpha(mask, path, options.rules.alpha);
  Placer placer(mask, path, options.rules);
  const bool* const valid = mask.valid.defined() ? mask.valid.data<bool>().data() : nullptr;
  const Tensor places = build<std::uint8_t>(mask.values.shape(), [&](std::span<std::uint8_t> out) {
    with_values(mask, [&](const auto& stored) {
      std::optional<std::int64_t> last;
      std::uint8_t place = 0;
      for (std::size_t i = 0; i < out.size(); ++i) {
        if (valid != nullptr && !valid[i]) {
          out[i] = placer.place_of_gaps();
          continue;
        }
        if (last != stored[i]) place = placer.place_of(last.emplace(stored[i]));
        out[i] = place;
      }
    });
  });
  const std::size_t count = placer.regions.size();
  if (mask.is_lossy && count > 2 && !options.rules.threshold && !options.all_values)
    refuse_values(path, fmt::format("has {} distinct values, as JPEG compression makes", count));
  if (placer.is_wiped() && !mask.is_lossy && !options.all_values) {
    refuse(fmt::format("{} has the values 0 and 1, so the threshold would leave it empty",
                       shown(path)),
           "pass --threshold 0; or, if it is meant to be empty, --all-values");
  }
  return {placer.format(), std::move(placer.regions), places};
}

}  // namespace spool::segment
