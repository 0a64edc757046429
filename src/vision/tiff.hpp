#pragma once

// The parts of reading and writing a TIFF. A file is a chain of directories, each of which is the
// tags of one picture: a page, a reduced copy of one, or a validity mask.

#include <tiffio.h>

#include <array>
#include <memory>

#include "core/pinned.hpp"
#include "vision/raster.hpp"

namespace spool::detail {

constexpr std::int64_t most_tiff_channels = 4096;
/// The Software tag of the images that Spool writes.
constexpr const char* tiff_software = "Spool";

/// The values of a tag that libtiff does not interpret.
struct TiffTag {
  std::uint32_t number;
  TIFFDataType type;
  std::uint32_t count;
  std::string bytes;  ///< As libtiff holds them in memory.
};

/// An open file, whose errors are kept and not printed. What it tells is of its current directory.
class Tiff : Pinned {
 public:
  /// For reading.
  explicit Tiff(const InputFile& file);
  /// For writing to `bytes`.
  Tiff(std::string& bytes, bool is_big);

  operator TIFF*() const { return handle_.get(); }

  /// Throws a `FileError` with libtiff's reason, also if libtiff has made anything up.
  void require(bool is_sound) const;

  template <class T>
  [[nodiscard]] T field(std::uint32_t tag, T otherwise = 0) const {
    TIFFGetFieldDefaulted(*this, tag, &otherwise);
    return otherwise;
  }
  [[nodiscard]] std::string text(std::uint32_t tag) const { return field<const char*>(tag, ""); }
  [[nodiscard]] std::optional<TiffTag> foreign_tag(std::uint32_t number) const;
  void set_foreign_tag(const TiffTag& tag) const;

  [[nodiscard]] std::int64_t height() const { return field<std::uint32_t>(TIFFTAG_IMAGELENGTH); }
  [[nodiscard]] std::int64_t width() const { return field<std::uint32_t>(TIFFTAG_IMAGEWIDTH); }
  [[nodiscard]] int bands() const { return field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL); }
  [[nodiscard]] int bits() const { return field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE); }
  [[nodiscard]] int sample_format() const { return field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT); }
  [[nodiscard]] int compression() const { return field<std::uint16_t>(TIFFTAG_COMPRESSION); }
  [[nodiscard]] int photometric() const {
    return field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  }

  /// Makes the directory at this offset in the file the current one.
  void turn_to(std::uint64_t directory) const;

  const Source source;

 private:
  using Options = std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)>;
  struct Sink {
    std::string* bytes = nullptr;
    std::uint64_t position = 0;
  };

  Options quiet_options();
  static int on_error(TIFF* tiff, void* self, const char* module, const char* format,
                      va_list arguments);
  static int on_warning(TIFF* tiff, void* self, const char* module, const char* format,
                        va_list arguments);

  std::array<char, 200> problem_{};
  bool made_up_pixels_ = false;
  Sink sink_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> handle_{nullptr, TIFFClose};
};

/// An axis along which a file has planes: C for channels, Z for depth, T for time, or another.
struct TiffAxis {
  char name;
  std::int64_t length;
};

/// What ImageJ, OME or tifffile says, in a description, of the planes of an image. A plane is as
/// much as one directory describes.
struct TiffPlanes {
  std::int64_t count = 1;
  bool are_channels = false;
  /// Whether they may follow each other in the file, with a directory for the first alone.
  bool may_share_directory = false;
  /// Each plane's directory, counted from 0. If it is empty they are in order.
  std::vector<std::int64_t> order = {};

  // Only a stack needs the rest.
  vision::VolumeFormat format = vision::VolumeFormat::tiff;
  std::vector<TiffAxis> axes = {};     ///< The one that changes from plane to plane is first.
  std::array<double, 3> spacing = {};  ///< Along x, y and z, or 0.
  std::array<double, 3> origin = {};   ///< In voxels.
  std::optional<double> unit = std::nullopt;
};
/// Refuses a file that has only some of its image's channels.
TiffPlanes described_planes(const Tiff& tiff, std::string_view description);
TiffPlanes ome_planes(const Tiff& tiff, std::string_view text);

/// More planes than any file has, and few enough that a product of two counts cannot overflow.
constexpr std::int64_t most_planes = std::int64_t{1} << 31;
inline std::int64_t planes_times(std::int64_t a, std::int64_t b) {
  return std::min(a * b, most_planes);
}
/// The number that `text` starts with, if it does. A count is kept from 0 to `most_planes`.
std::int64_t count_in(std::string_view text, std::int64_t otherwise);
double number_in(std::string_view text, double otherwise);

/// Where one image is in a file.
struct TiffLayout {
  std::vector<std::uint64_t> pages;  ///< The directories whose bands are its channels.
  std::int64_t planes_per_page = 1;  ///< Over 1 only for a single page.
  std::optional<std::uint64_t> validity_mask = std::nullopt;
  bool is_stack = false;
};
/// Refuses a stack, unless `page` picks from it.
TiffLayout find_image(const Tiff& tiff, std::optional<std::int64_t> page);

/// Whether a file has planes that are not just the channels of one image.
bool has_stack(const Tiff& tiff);
/// Where they are. The first one's directory becomes the current one.
std::pair<TiffLayout, TiffPlanes> find_stack(const Tiff& tiff);

/// What the current directory says of its samples, without them or their colours.
Raster describe_samples(const Tiff& tiff);
/// The dtype that holds the current directory's samples.
DType sample_dtype(const Tiff& tiff);
/// [C, H, W] as stored, except that YCbCr becomes RGB. What a sparse file leaves out is `fill`.
Tensor read_samples(const Tiff& tiff, InputFile& file, const TiffLayout& layout, long double fill);

/// Says what the bands of `raster` are, and turns inks into RGB. `as_colors` is `decode`'s.
void interpret_colors(const Tiff& tiff, Raster& raster, bool as_colors);
/// The band that the current directory calls alpha.
std::optional<std::int64_t> alpha_band(const Tiff& tiff);

std::shared_ptr<const vision::Placement> read_placement(const Tiff& tiff);
void write_placement(const Tiff& tiff, const vision::Placement& placement);

}  // namespace spool::detail

namespace spool::vision {

struct Placement {
  std::int64_t height = 0;  ///< As stored, before any turn.
  std::int64_t width = 0;
  int orientation = 1;
  float x_resolution = 0;  ///< 0 if the file gives none.
  float y_resolution = 0;
  int resolution_unit = RESUNIT_INCH;
  std::vector<detail::TiffTag> geo_tags = {};
};

}  // namespace spool::vision
