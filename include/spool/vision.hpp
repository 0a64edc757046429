#pragma once

// Image files, in the optional library `spool::vision`. PNG, JPEG, TIFF, BMP and GIF are
// recognised by their content. One that is damaged or cut short throws `FileError`.

#include <cstdint>
#include <string>
#include <vector>

#include <optional>
#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool::vision {

/// The channels that `read_image` gives.
enum class ImageMode : std::uint8_t {
  unchanged,  ///< Grey, grey and alpha, RGB or RGBA, as stored. A palette becomes its colours.
  gray,       ///< One channel: the luma of a colour image. Alpha is dropped.
  rgb         ///< Three channels. Alpha is dropped.
};

/// The options of `read_image`.
struct ReadImageOptions {
  ImageMode mode = ImageMode::unchanged;  ///< The channels to convert to.
  /// A page of a TIFF, from 0. A stack of pages of one size is refused without it.
  std::optional<std::int64_t> page = std::nullopt;
};

/// Whether a file can be opened, and starts as an image does.
[[nodiscard]] bool is_image(const std::string& path);

/// An image as a host tensor [C, H, W], turned as its JPEG or TIFF orientation says. Levels keep
/// their depth: uint8, int32 for a 16-bit file, or a TIFF's wider integers or floats. A GIF gives
/// its first frame.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {},
                  Location where = Location::current());

/// Writes [H, W], or [C, H, W] with 1 to 4 channels, as a PNG: 8-bit from uint8, and 16-bit from
/// int32. If it fails, any file that was at `path` is still whole.
void write_png(const std::string& path, const Tensor& image, Location where = Location::current());

/// What the numbers in a mask are.
struct MaskFormat {
  /// The kinds of mask file.
  enum class Kind : std::uint8_t {
    gray,     ///< Grey levels as stored, so 0 and 1 in a 1-bit file.
    palette,  ///< Positions in `palette`.
    color     ///< Colours, as 0xRRGGBB.
  };

  Kind kind = Kind::gray;  ///< What a value means.
  /// The bits of a grey level: 1, 2, 4, 8 or 16. It is 8 for the other kinds.
  int bits = 8;
  /// Colours, as 0xRRGGBB.
  std::vector<std::int32_t> palette = {};

  /// Whether all fields agree.
  bool operator==(const MaskFormat&) const = default;
};

/// One number for each pixel, such as its class.
struct Mask {
  /// [H, W]; int32 when read.
  Tensor values;
  MaskFormat format = {};  ///< How the file held them.
  /// The file's "Comment" text.
  std::string comment = {};
  /// Whether it was read from JPEG compression, which changes values near edges.
  bool is_lossy = false;
};

/// An image's own numbers, never rescaled or looked up, except that a BMP or GIF gives colours.
/// Alpha is dropped.
[[nodiscard]] Mask read_mask(const std::string& path, Location where = Location::current());

/// Writes a PNG that `read_mask` reads back as `mask`. Values that the format cannot hold are
/// refused.
void write_mask(const std::string& path, const Mask& mask, Location where = Location::current());

}  // namespace spool::vision
#pragma GCC visibility pop
