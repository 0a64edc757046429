// Like libpng, libjpeg leaves by longjmp, so each group of its calls runs inside `run` and owns
// nothing.

// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>

#include "core/fail.hpp"
#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

/// A block of 64 pixels takes a bit at the very least.
constexpr double pixels_per_byte = 1024;
/// Real files have about ten. Each costs a pass over the image, and may take only a few bytes.
constexpr int most_scans = 500;

class Decoder : Pinned {
 public:
  explicit Decoder(const Source& source) : source_(source) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~Decoder() { jpeg_destroy_decompress(&info); }

  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(escape_) == 0) {
      calls();
      info.progress = &progress_;
      return;
    }
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), text.data());
    if (errors_.msg_code == JERR_OUT_OF_MEMORY)
      fail<MemoryError>("the host has no room to decode the image");
    source_.refuse(info.input_scan_number > most_scans
                       ? fmt::format("has over {} scans", most_scans)
                       : fmt::format("is a damaged or unusual JPEG image: {}", text.data()));
  }

  jpeg_decompress_struct info{};

 private:
  static void give_up(j_common_ptr common) {
    std::longjmp(static_cast<Decoder*>(common->client_data)->escape_, 1);
  }

  /// After these warnings libjpeg would make pixels up.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
      give_up(common);
  }

  static void on_progress(j_common_ptr common) {
    if (static_cast<Decoder*>(common->client_data)->info.input_scan_number > most_scans)
      give_up(common);
  }

  const Source& source_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

Raster decode_jpeg(const Source& source, std::string_view bytes) {
  Decoder decoder(source);
  jpeg_decompress_struct& info = decoder.info;
  decoder.run([&] {
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
  });
  source.require_plausible(info.image_width, info.image_height, pixels_per_byte);
  std::optional<int> orientation;
  for (const auto* marker = info.marker_list; marker != nullptr && !orientation;
       marker = marker->next)
    orientation =
        exif_orientation({reinterpret_cast<const char*>(marker->data), marker->data_length});
  if (info.out_color_space == JCS_UNKNOWN)
    source.refuse("is a JPEG image whose channels are not grey or colours");

  decoder.run([&] { jpeg_start_decompress(&info); });
  const bool has_inks = info.out_color_space == JCS_CMYK;
  const Tensor samples = blank(
      {has_inks ? 3 : info.output_components, info.output_height, info.output_width}, DType::uint8);
  std::vector<std::uint8_t> row(std::size_t{info.output_width} * info.output_components);
  // Adobe stores the light that an ink lets through, and others the ink.
  const auto light = [&](std::int64_t i) {
    return info.saw_Adobe_marker != 0 ? row[i] : 255 - row[i];
  };
  for (std::int64_t y = 0; y < samples.size(1); ++y) {
    std::uint8_t* to = row.data();
    decoder.run([&] { jpeg_read_scanlines(&info, &to, 1); });
    store_row(address<std::uint8_t>(samples), samples.shape(), y, [&](std::int64_t i) -> int {
      return has_inks ? ((light(i + (i / 3)) * light((i / 3 * 4) + 3)) + 127) / 255 : row[i];
    });
  }
  return {.samples = samples,
          .is_color = samples.size(0) == 3,
          .orientation = orientation.value_or(1),
          .is_lossy = true};
}

}  // namespace spool::detail
