// The files are from fixtures/make_images.py, in which most planes count from 0 in 4 rows of 6.

#include <cmath>
#include <spool/vision.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("vision");

using vision::ImageMode;

namespace {

std::string image(const std::string& name) { return fixture("images/" + name); }

vision::Image load(const std::string& name) { return vision::load_image(image(name)); }

/// The type, count and values of a tag in the first directory of a little-endian TIFF.
std::string tag_of(const std::string& path, std::size_t tag) {
  const std::string bytes = read_file(path);
  const auto field = [&](std::size_t at, std::size_t size) {
    std::size_t value = 0;
    while (size-- > 0) value = (value * 256) + static_cast<std::uint8_t>(bytes.at(at + size));
    return value;
  };
  constexpr std::array<std::size_t, 13> sizes = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};
  for (std::size_t i = 0; i < field(field(4, 4), 2); ++i) {
    const std::size_t entry = field(4, 4) + 2 + (12 * i);
    if (field(entry, 2) != tag) continue;
    const std::size_t size = sizes.at(field(entry + 2, 2)) * field(entry + 4, 4);
    return bytes.substr(entry + 2, 6) +
           bytes.substr(size > 4 ? field(entry + 8, 4) : entry + 8, size);
  }
  return "";
}

}  // namespace

TEST_CASE("every band is kept, and channels on pages are one image") {
  for (const auto& entry : io::load(image("bands.safetensors"))) {
    INFO(entry.first);
    const vision::Image found = load(entry.first);
    CHECK(found.pixels.dtype() == entry.second.dtype());
    CHECK(error_of(found.pixels, entry.second) == 0);
    for (const ImageMode mode : {ImageMode::gray, ImageMode::rgb})
      REFUSES(FileError, "bands of data", vision::read_image(image(entry.first), {mode}));
    REFUSES(FileError, "bands that differ", vision::read_mask(image(entry.first)));
  }
  CHECK(error_of(vision::read_image(image("imagej.tif"), {.page = 1}),
                 arange(24, 48).reshape({1, 4, 6}) * 300) == 0);
  REFUSES(FileError, "other channels are in other files", load("ome_part.tif"));
}

TEST_CASE("alpha and colour are what the file calls them") {
  CHECK(!load("infrared.tif").alpha);
  CHECK(load("infrared.tif").is_color);
  CHECK(!load("two_bands.tif").alpha);
  CHECK(!load("mask_three.tif").is_color);
  CHECK(load("alpha_between.tif").alpha == 3);
  CHECK(load("mask_alpha.tif").alpha == 1);
  CHECK(load("mask_alpha.tif").bits == 16);
  for (const char* name : {"cmyk.tif", "ycbcr.tif", "palette.tif", "rgb.bmp", "cmyk.jpg"}) {
    CHECK(load(name).is_color);
    CHECK(!load(name).alpha);
    CHECK(load(name).is_tiff == has(name, ".tif"));
  }
  CHECK(load("alpha.bmp").alpha == 3);
  CHECK(load("clear_gray.png").alpha == 1);
}

TEST_CASE("a stack is never taken for its first plane") {
  for (const std::string name :
       {"imagej", "imagej_run", "ome", "shaped_run", "depth", "stk", "late"})
    REFUSES(FileError, "is a stack of 2", load("stack_" + name + ".tif"));
  REFUSES(FileError, "is a stack of 4", load("stack_hyper.tif"));
  REFUSES(FileError, "in one directory",
          vision::read_image(image("stack_imagej_run.tif"), {.page = 0}));

  const TempDir dir;
  const std::string whole = read_file(image("stack.tiff"));
  write_file(dir / "cut", whole.substr(0, whole.size() - 100));
  REFUSES(FileError, "damaged", vision::read_image(dir / "cut"));
}

TEST_CASE("thumbnails and validity masks are not pages") {
  CHECK(error_of(vision::read_image(image("stack_late.tif"), {.page = 1}),
                 arange(24, 48).reshape({1, 4, 6})) == 0);
  REFUSES(FileError, "has no page 1: it has 1",
          vision::read_image(image("validity.tif"), {.page = 1}));
  const Tensor valid = arange(24).reshape({4, 6}) > 1;
  CHECK(load("validity.tif").valid.dtype() == DType::boolean);
  CHECK(error_of(load("validity.tif").valid, valid) == 0);
  CHECK(error_of(vision::read_mask(image("validity.tif")).valid, valid) == 0);
  CHECK(!load("thumbnail_first.tif").valid.defined());
}

TEST_CASE("the no-data value equals the pixels that have it") {
  for (const std::string name : {"lowest", "rounded", "literal", "tenth", "white"}) {
    INFO(name);
    const vision::Image found = load("no_data_" + name + ".tif");
    CHECK(found.no_data == reals(found.pixels).front());
  }
  CHECK(std::isnan(load("no_data_nan.tif").no_data.value_or(0)));
  CHECK(load("sparse_tiles.tif").no_data == -9999);
  CHECK(!load("no_data_impossible.tif").no_data);
  // No one level stands for a position in a palette.
  CHECK(!load("no_data_palette.tif").no_data);
  CHECK(error_of(load("no_data_palette.tif").valid, arange(24).reshape({4, 6}) != 1) == 0);
}

TEST_CASE("bands of every dtype survive a round trip, and none becomes alpha") {
  const TempDir dir;
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int32, DType::int64,
                            DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const int bands : {1, 2, 4, 300}) {
      INFO(fmt::format("{} bands of {}", bands, dtype));
      const Tensor pixels = (pattern({bands, 5, 7}) * 100).to(DType::int32).to(dtype);
      vision::write_tiff(dir / "image", pixels.to(Device::sim()),
                         {.comment = "ImageJ=1\nimages=9"});
      const vision::Image found = vision::load_image(dir / "image");
      CHECK(error_of(found.pixels, pixels) == 0);
      CHECK(!found.alpha);
      CHECK(found.comment == "ImageJ=1\nimages=9");
    }
  }
  const Tensor strips = randn({2, 300, 500});
  vision::write_tiff(dir / "image", strips);
  CHECK(error_of(vision::read_image(dir / "image"), strips) == 0);
}

TEST_CASE("a TIFF written with a placement overlays its source") {
  const TempDir dir;
  const vision::Image source = load("geo.tif");
  CHECK(source.orientation == 6);
  vision::write_tiff(dir / "image", source.pixels, {source.placement});
  vision::write_tiff_mask(dir / "mask", {source.pixels.select(0, 0)}, {source.placement});
  for (const std::string& path : {dir / "image", dir / "mask"}) {
    CHECK(error_of(vision::read_image(path), source.pixels) == 0);
    for (const int tag : {274, 282, 283, 296, 33550, 33922, 34264, 34735, 34736, 34737, 50844}) {
      INFO(tag);
      CHECK(!tag_of(path, tag).empty());
      CHECK(tag_of(path, tag) == tag_of(image("geo.tif"), tag));
    }
    CHECK(!vision::load_image(path).no_data);
  }
}

TEST_CASE("a TIFF that cannot be written leaves the old file") {
  const TempDir dir;
  const std::string path = dir / "image";
  write_file(path, "old");
  REFUSES(ShapeError, "the placement's are [6, 4]",
          vision::write_tiff(path, ones({4, 6}), {load("geo.tif").placement}));
  REFUSES(ShapeError, "the limit is 4096", vision::write_tiff(path, ones({4097, 1, 1})));
  REFUSES(ShapeError, "not empty", vision::write_tiff(path, ones({0, 3})));
  REFUSES(ValueError, "null character",
          vision::write_tiff(path, ones({1, 1}), {.comment = std::string(1, '\0')}));
  CHECK(read_file(path) == "old");
  CHECK(dir.file_count() == 1);
}

TEST_SUITE_END();
