#pragma once

// Decoded images and masks, in a temporary file, so that memory does not grow with the set.

#include <array>
#include <filesystem>
#include <vector>

#include "model/input.hpp"

namespace spool::segment {

/// Each image is cut into bricks, so that a patch of a huge one is a few short reads. A brick holds
/// its pixels' samples side by side, in the narrowest type that keeps them, and then their places.
class Store {
 public:
  /// Where one image is, and how it is coded.
  struct Entry {
    Shape size;
    std::int64_t channels = 0;
    int sample_bytes = 1;       ///< 1 and 2 are integers, and 4 is a float.
    std::vector<double> bases;  ///< What is taken from each channel's samples.
    std::vector<std::int64_t> bricks;
  };

  /// The pixels of a box.
  struct Window {
    std::vector<float> samples;  ///< [spatial..., C], scaled.
    std::vector<std::uint8_t> places;
  };

  /// The file has no name, so it goes when the program does, however that ends.
  explicit Store(const std::filesystem::path& folder);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  Entry add(const Picture& picture, const Levels& levels, const Tensor& places);
  /// Any thread may call it.
  [[nodiscard]] Window read(const Entry& entry, const Box& box, const Scaler& scaler) const;

 private:
  [[noreturn]] void fail() const;
  void append(std::span<const std::uint8_t> bytes);

  std::filesystem::path folder_;
  int file_ = -1;
  std::int64_t end_ = 0;
};

}  // namespace spool::segment
