#pragma once

// Image files, in the optional library `spool::vision`. PNG, JPEG, TIFF, BMP and GIF are
// recognised by their content. One that is damaged or cut short throws `FileError`.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool::vision {

/// The channels that `read_image` gives. `gray` and `rgb` refuse an image that has other than one
/// or three bands of data.
enum class ImageMode : std::uint8_t {
  unchanged,  ///< Every band. A palette, CMYK or YCbCr becomes RGB.
  gray,       ///< One channel: the luma of a colour image. Alpha is dropped.
  rgb         ///< Three channels. Alpha is dropped.
};

/// The options of `read_image`.
struct ReadImageOptions {
  ImageMode mode = ImageMode::unchanged;  ///< The channels to convert to.
  /// A page of a TIFF, from 0, not counting those flagged as thumbnails or validity masks. A stack
  /// is refused without it.
  std::optional<std::int64_t> page = std::nullopt;
};

/// Whether a file can be opened, and starts as an image does.
[[nodiscard]] bool is_image(const std::string& path);

/// An image as a host tensor [C, H, W], turned as its EXIF or TIFF orientation says. Levels keep
/// their depth: uint8, int32 for a 16-bit file, or a TIFF's wider integers or floats. Pages that a
/// TIFF describes as channels are read as one image. A GIF gives its first frame.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {},
                  Location where = Location::current());

/// Where a TIFF's pixels lie on the ground or under the microscope: its GeoTIFF, resolution
/// and orientation tags.
struct Placement;

/// An image, and what its file says of it.
struct Image {
  Tensor pixels;  ///< What `read_image` gives, with every band.
  /// Whether the first three channels are red, green and blue.
  bool is_color = false;
  /// The channel that the file calls alpha. Any other is data.
  std::optional<std::int64_t> alpha = std::nullopt;
  int bits = 8;  ///< Of a sample in `pixels`, before it was widened to a dtype.
  /// The value that the file declares to mean "no data", as `pixels` would hold it. It may be NaN.
  std::optional<double> no_data = std::nullopt;
  /// bool [H, W], or undefined. It is false where a TIFF's validity mask says so, or where a
  /// palette or CMYK image had its no-data value, for which no one level of RGB stands.
  Tensor valid = {};
  /// The EXIF or TIFF orientation, from 1 to 8, by which the pixels have been turned.
  int orientation = 1;
  bool is_tiff = false;      ///< By its content.
  std::string comment = {};  ///< A PNG's "Comment", or a TIFF's description.
  std::shared_ptr<const Placement> placement = nullptr;  ///< Null unless it is a TIFF.
};

/// `read_image`, with the file's description of the pixels.
[[nodiscard]] Image load_image(const std::string& path, Location where = Location::current());

/// `pixels` [..., H, W], turned as an orientation from 1 to 8 says.
Tensor turn_upright(const Tensor& pixels, int orientation, Location where = Location::current());

/// The options of `write_tiff` and `write_tiff_mask`.
struct WriteTiffOptions {
  /// From an `Image` of the same height and width. The file then overlays that one in a viewer.
  std::shared_ptr<const Placement> placement = nullptr;
  std::string comment = {};  ///< Only for `write_tiff`, since a `Mask` has its own.
};

/// Writes [H, W] or [C, H, W] as a compressed TIFF of bands, none of them alpha, in the tensor's
/// own dtype; bool becomes uint8, and bfloat16 float32. If it fails, any file that was at `path` is
/// still whole.
void write_tiff(const std::string& path, const Tensor& image, const WriteTiffOptions& options = {},
                Location where = Location::current());

/// The bytes that `write_png` would write.
[[nodiscard]] std::string encode_png(const Tensor& image, Location where = Location::current());
/// What `read_image` would give for a PNG file of these bytes.
Tensor decode_png(std::string_view bytes, Location where = Location::current());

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
  /// The bits of a grey level: 1, 2, 4, 8 or 16; or 32 or 64 for signed numbers, which only a TIFF
  /// holds. A file of a wide type is read as the first of 16, 32 and 64 that holds its values. It
  /// is 8 for the other kinds.
  int bits = 8;
  /// Colours, as 0xRRGGBB.
  std::vector<std::int32_t> palette = {};

  /// Whether all fields agree.
  bool operator==(const MaskFormat&) const = default;
};

/// One number for each pixel, such as its class.
struct Mask {
  /// [H, W]; int32 when read, or int64 if the format has 64 bits.
  Tensor values;
  MaskFormat format = {};  ///< How the file held them.
  /// The file's "Comment" text.
  std::string comment = {};
  /// Whether it was read from JPEG compression, which changes values near edges.
  bool is_lossy = false;
  /// uint8 [H, W], with 255 for opaque. It is undefined if every pixel is opaque.
  Tensor alpha = {};
  /// The value that the file declares to mean "no data".
  std::optional<std::int64_t> no_data = std::nullopt;
  /// bool [H, W], false where there is no value: by a validity mask, or at a NaN or a no-data value
  /// that is no int64, for which `values` has 0. It is undefined if every pixel has one.
  Tensor valid = {};
  /// The EXIF or TIFF orientation, from 1 to 8, by which the values have been turned.
  int orientation = 1;
};

/// An image's own numbers, never rescaled or looked up, except that a BMP or GIF gives colours.
/// Alpha is kept apart. Three 8-bit bands are colours; any other several bands must be equal.
[[nodiscard]] Mask read_mask(const std::string& path, Location where = Location::current());

/// Writes a PNG from which `read_mask` reads the same values, format and comment. Values that the
/// format cannot hold are refused, and so are formats of 32 or 64 bits.
void write_mask(const std::string& path, const Mask& mask, Location where = Location::current());

/// The same as a TIFF, which holds any format. Its palette is padded with black to 256 colours.
void write_tiff_mask(const std::string& path, const Mask& mask,
                     const WriteTiffOptions& options = {}, Location where = Location::current());

}  // namespace spool::vision
#pragma GCC visibility pop
