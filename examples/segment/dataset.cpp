#include "dataset.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace segment {
namespace {

std::vector<Pair> find_pairs(const std::string& images, const std::string& masks,
                             const std::string& suffix, std::size_t needed,
                             std::size_t most_names) {
  const Pairing pairing = pair_files(images, masks, suffix);
  pairing.warn(most_names);
  if (pairing.pairs.size() >= needed) return pairing.pairs;
  if (!pairing.pairs.empty())
    throw std::runtime_error(
        "found 1 pair of an image and a mask, but need 2: one to train on and one to hold out");
  throw std::runtime_error(fmt::format(
      "found no pairs of an image in {} and a mask in {}\n  fix  {}", shown(images), shown(masks),
      pairing.likely_suffix.empty()
          ? "give each mask the name of its image, or that and a --mask-suffix"
          : "pass --mask-suffix=" + shown(pairing.likely_suffix)));
}

void require_labelled(const std::vector<Sample>& samples, const char* kind) {
  if (std::ranges::none_of(
          samples, [](const Sample& s) { return any(s.labels != unlabelled).item<bool>(); }))
    throw std::runtime_error(fmt::format("every pixel of the {} masks is ignored", kind));
}

}  // namespace

Picture::Picture(Tensor pixels) : pixels(std::move(pixels)) {
  // In bands, since a large image would take gigabytes as floats.
  const Tensors bands = split(this->pixels, std::max<std::int64_t>((1 << 20) / width(), 1), 1);
  const auto count = static_cast<double>(this->pixels.numel());
  for (const Tensor& band : bands) mean += sum(band.to(DType::float64)).item<double>();
  mean /= count;
  for (const Tensor& band : bands)
    deviation += sum(square(band.to(DType::float64) - mean)).item<double>();
  deviation = std::sqrt(deviation / count);
}

Tensor Picture::standardized(std::int64_t top, std::int64_t left, std::int64_t rows,
                             std::int64_t columns) const {
  const Tensor part = pixels.slice(1, top, top + rows).slice(2, left, left + columns);
  return ((part.to(DType::float64) - mean) / (deviation > 0 ? deviation : 1))
      .to(DType::float32)
      .expand({3, -1, -1});
}

bool is_fifth(std::size_t index, std::size_t count) {
  return (index + 1) % std::min<std::size_t>(5, count) == 0;
}

Split::Split(const DataOptions& options, std::size_t most_names) {
  const bool has_own = !options.val_images.empty();
  const std::vector<Pair> held_out = has_own ? find_pairs(options.val_images, options.val_masks,
                                                          options.mask_suffix, 1, most_names)
                                             : std::vector<Pair>();
  pairs =
      find_pairs(options.images, options.masks, options.mask_suffix, has_own ? 1 : 2, most_names);
  if (has_own) {
    std::erase_if(pairs, [&](const Pair& pair) {
      return is_within(pair.image.parent_path(), options.val_images) &&
             is_within(options.val_images, options.images);
    });
    if (pairs.empty())
      throw std::runtime_error("every image of --images is among the --val-images");
  }
  for (std::size_t i = 0; i < pairs.size(); ++i)
    is_held_out.push_back(!has_own && is_fifth(i, pairs.size()));
  pairs.insert(pairs.end(), held_out.begin(), held_out.end());
  is_held_out.resize(pairs.size(), true);
}

Picture read_picture(const std::filesystem::path& path) {
  const Tensor stored = vision::read_image(path);
  if (stored.size(0) > 4)
    throw std::runtime_error(fmt::format("{} has {} channels, but must be grey, RGB or RGBA",
                                         shown(path), stored.size(0)));
  Picture picture(stored.slice(0, 0, stored.size(0) < 3 ? 1 : 3));
  if (!std::isfinite(picture.deviation))
    throw std::runtime_error(fmt::format(
        "{} has NaN or infinite pixels\n  fix  replace them with numbers", shown(path)));
  return picture;
}

void require_same_size(const Pair& pair, const Picture& picture, const Tensor& mask) {
  if (mask.shape() == Shape(picture.height(), picture.width())) return;
  const bool is_turned = mask.shape() == Shape(picture.width(), picture.height());
  throw std::runtime_error(fmt::format(
      "{} is {}x{}, but its mask {} is {}x{}{}", shown(pair.image), picture.width(),
      picture.height(), shown(pair.mask), mask.size(1), mask.size(0),
      is_turned ? "\n  fix  a photograph is turned as its EXIF data says; turn its mask to match"
                : ""));
}

Dataset read_dataset(const DataOptions& options) {
  const Split split(options, 3);
  std::vector<MaskFile> masks;
  masks.reserve(split.pairs.size());
  for (const Pair& pair : split.pairs) masks.emplace_back(pair.mask, options);
  const Census census(masks, options);
  Dataset data = {{}, {}, census.classes()};
  for (std::size_t i = 0; i < masks.size(); ++i) {
    const MaskFile mask = std::move(masks[i]);
    const Picture picture = read_picture(split.pairs[i].image);
    require_same_size(split.pairs[i], picture, mask.places);
    (split.is_held_out[i] ? data.held_out : data.train)
        .push_back({picture, mask.labels(data.classes)});
  }
  require_labelled(data.train, "training");
  require_labelled(data.held_out, "held-out");
  census.print();
  return data;
}

}  // namespace segment
