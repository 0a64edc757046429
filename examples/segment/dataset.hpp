#pragma once

// Images with their labels, in memory.

#include "files.hpp"
#include "masks.hpp"

namespace segment {

struct Picture {
  explicit Picture(Tensor pixels);

  /// A part of it as float32 RGB, scaled by the whole image's mean and deviation.
  [[nodiscard]] Tensor standardized(std::int64_t top, std::int64_t left, std::int64_t rows,
                                    std::int64_t columns) const;
  [[nodiscard]] std::int64_t height() const { return pixels.size(1); }
  [[nodiscard]] std::int64_t width() const { return pixels.size(2); }

  Tensor pixels;  ///< [1 or 3, H, W] as read, which often takes a quarter of the memory of floats.
  double mean = 0;
  double deviation = 0;
};

struct Sample : Picture {
  Tensor labels;  ///< uint8 [H, W]
};

/// The pairs of both folders, and which are held out.
struct Split {
  /// Warns of what is left over, with at most `most_names` for each reason.
  Split(const DataOptions& options, std::size_t most_names);

  std::vector<Pair> pairs;
  std::vector<bool> is_held_out;
};

/// Every fifth of `count` is held out. With fewer than five, the last is.
bool is_fifth(std::size_t index, std::size_t count);

struct Dataset {
  std::vector<Sample> train;
  std::vector<Sample> held_out;
  Classes classes;
};

Picture read_picture(const std::filesystem::path& path);
void require_same_size(const Pair& pair, const Picture& picture, const Tensor& mask);
Dataset read_dataset(const DataOptions& options);

/// Bright blobs among streaks and noise, with 0/255 masks.
Dataset synthetic_dataset();

}  // namespace segment
