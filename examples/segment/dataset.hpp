#pragma once

// Images and masks: finding them, pairing them, and turning mask values into classes.

#include <cstdint>
#include <filesystem>
#include <map>
#include <spool/spool.hpp>
#include <spool/vision.hpp>
#include <string>
#include <vector>

namespace segment {

using namespace spool;

/// The user's mask values. Class `i` is `values[i]`.
struct Classes {
  std::vector<std::int32_t> values;
  vision::MaskFormat format;

  [[nodiscard]] std::int64_t count() const { return std::ssize(values); }
  /// "255", or "#8429F6" for a colour.
  [[nodiscard]] std::string name(std::size_t index) const;
  /// Class numbers [H, W] as a mask in the user's own values.
  [[nodiscard]] vision::Mask to_mask(const Tensor& labels) const;
};

struct Sample {
  Sample(std::string name, Tensor pixels, Tensor labels);

  std::string name;
  Tensor pixels;  ///< [3, H, W] as read, which takes a quarter of the memory of floats.
  Tensor labels;  ///< uint8 [H, W]
  double mean;
  double deviation;
};

struct Dataset {
  std::vector<Sample> train;
  std::vector<Sample> held_out;
  Classes classes;

  /// Every fifth sample is held out. With fewer than five, the last is.
  Dataset(std::vector<Sample> samples, Classes classes);
};

/// Part or all of a sample's pixels, scaled by the whole image's mean and deviation.
Tensor standardized(const Tensor& pixels, const Sample& sample);

/// The PNG files in and below `folder`, by their relative paths without the extension.
std::map<std::string, std::filesystem::path> find_images(const std::filesystem::path& folder);

/// Pairs each image with the mask of the same relative name, and warns of those left over.
Dataset read_dataset(const std::filesystem::path& images, const std::filesystem::path& masks);

/// Bright blobs among streaks and noise, with 0/255 masks.
Dataset synthetic_dataset();

}  // namespace segment
