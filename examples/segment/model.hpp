#pragma once

#include <filesystem>

#include "dataset.hpp"
#include "unet.hpp"

namespace segment {

/// A U-Net with all that is needed to use it. docs/files.md describes its file.
struct Model {
  explicit Model(Classes classes, std::int64_t width = 16, int depth = 4);

  static Model load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  /// The class of each pixel, as uint8 [H, W] on the host. The size of `tile` changes only the
  /// memory and time that it takes.
  [[nodiscard]] Tensor predict(const Picture& picture, std::int64_t tile) const;

  Classes classes;
  std::int64_t width;
  int depth;
  UNet net;
};

}  // namespace segment
