// The files are from fixtures/make_images.py.

#include <limits>
#include <spool/vision.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("vision");

using Kind = vision::MaskFormat::Kind;

namespace {

vision::Mask mask_of(const std::string& name) {
  return vision::read_mask(fixture("images/" + name));
}

Integers first_three(const Tensor& plane) { return integers(plane.select(0, 0).slice(0, 0, 3)); }

}  // namespace

TEST_CASE("a mask gives its stored numbers, in the fewest bits that hold them") {
  const auto check = [](const std::string& name, int bits, const Integers& values) {
    INFO(name);
    const vision::Mask mask = mask_of(name);
    CHECK(mask.format == vision::MaskFormat{.bits = bits});
    CHECK(mask.values.dtype() == (bits == 64 ? DType::int64 : DType::int32));
    CHECK(integers(mask.values) == values);
  };
  check("no_data_white.tif", 8, {5, 1, 2});
  check("mask_int8.tif", 32, {-1, 0, 1});
  check("mask_uint32.tif", 64, {0, 1, 0xFFFFFFFF});
  check("mask_small64.tif", 16, {0, 1, 65535});
  check("mask_uint64.tif", 64, {0, 1, std::numeric_limits<std::int64_t>::max()});
  check("mask_half.tif", 16, {0, 1, 2});
  check("mask_double.tif", 64, {-(std::int64_t{1} << 40), 0, 1});
  check("mask_equal.tif", 16, {0, 300, 65535});
  REFUSES(FileError, "2^63 or more", mask_of("mask_huge.tif"));
  CHECK(first_three(mask_of("mask_three.tif").values) == Integers{0x001830, 0x011931, 0x021A32});
}

TEST_CASE("a mask's transparency is kept apart from its values") {
  const auto check = [](const std::string& name, const Integers& values, const Integers& alpha) {
    INFO(name);
    const vision::Mask mask = mask_of(name);
    CHECK(first_three(mask.values) == values);
    CHECK(mask.alpha.dtype() == DType::uint8);
    CHECK(first_three(mask.alpha) == alpha);
  };
  check("clear_palette.png", {0, 1, 2}, {0, 128, 255});
  check("clear_gray.png", {0, 1, 2}, {255, 0, 255});
  check("clear_bit.png", {0, 1, 0}, {0, 255, 0});
  check("mask_alpha.tif", {0, 300, 65535}, {0, 1, 255});
  check("alpha.bmp", {0x00FF00, 0x09F6C8, 0x12EDC8}, {0, 9, 18});
  CHECK(!mask_of("palette.gif").alpha.defined());
}

TEST_CASE("a mask says which pixels have no value") {
  CHECK(mask_of("sparse_tiles.tif").no_data == -9999);
  CHECK(mask_of("no_data_white.tif").no_data == 5);
  CHECK(mask_of("no_data_palette.tif").no_data == 1);
  CHECK(!mask_of("sparse_tiles.tif").valid.defined());
  for (const char* name : {"no_data_nan.tif", "no_data_rounded.tif"}) {
    const vision::Mask mask = mask_of(name);
    CHECK(integers(mask.values) == Integers{0, 1, 2});
    CHECK(integers(mask.valid) == Integers{0, 1, 1});
    CHECK(!mask.no_data);
  }
}

TEST_CASE("a mask is turned as its image would be, and says so") {
  for (const char* name : {"exif.png", "geo.tif", "turned6.jpg"}) {
    const vision::Image image = vision::load_image(fixture("images/") + name);
    CHECK(image.orientation == 6);
    CHECK(mask_of(name).orientation == 6);
    CHECK(error_of(mask_of(name).values, image.pixels.select(0, 0)) == 0);
  }
}

TEST_CASE("a PNG's comment may follow its pixels") {
  CHECK(mask_of("late_comment.png").comment == "at the end");
  CHECK(vision::load_image(fixture("images/late_comment.png")).comment == "at the end");
}

TEST_CASE("a TIFF holds a mask of any format, and a PNG those of up to 16 bits") {
  const TempDir dir;
  const auto check = [&](const vision::MaskFormat& format, std::int64_t least, std::int64_t most) {
    INFO(format.bits, " bits, up to ", most);
    const Tensor values = tensor<std::int64_t>({least, most, 1, most, least}).expand({3, 5});
    const vision::Mask mask = {values, format, "a nöte"};
    vision::write_tiff_mask(dir / "mask", mask);
    vision::Mask found = vision::read_mask(dir / "mask");
    CHECK(integers(found.values) == integers(values));
    CHECK(found.comment == mask.comment);
    found.format.palette.resize(format.palette.size());
    CHECK(found.format == format);
    if (format.bits > 16)
      REFUSES(ValueError, "write_tiff_mask", vision::write_mask(dir / "mask", mask));
  };
  for (const int bits : {1, 2, 4, 8, 16}) check({.bits = bits}, 0, (1 << bits) - 1);
  check({.bits = 32}, std::numeric_limits<int>::min(), std::numeric_limits<int>::max());
  check({.bits = 64}, std::numeric_limits<std::int64_t>::min(),
        std::numeric_limits<std::int64_t>::max());
  check({.kind = Kind::color}, 0x010203, 0xFFFEFD);
  check({.kind = Kind::palette, .palette = {0, 0x000001, 0x010100}}, 0, 2);
  REFUSES(ValueError, "outside what the file can hold (0 to 3)",
          vision::write_tiff_mask(dir / "mask", {full({1, 1}, -1), {.bits = 2}}));
}

TEST_CASE("reading a mask takes no more memory than its samples and its values") {
  const TempDir dir;
  for (const vision::MaskFormat& format : {vision::MaskFormat{Kind::color}, {.bits = 16}}) {
    vision::write_tiff_mask(dir / "mask", {zeros({512, 512}, {DType::uint8}), format});
    cpu::empty_cache();
    const std::size_t before = cpu::memory_stats().peak_bytes;
    const vision::Mask mask = vision::read_mask(dir / "mask");
    CHECK(cpu::memory_stats().peak_bytes - before < 8 * mask.values.numel());
  }
}

TEST_SUITE_END();
