#include <spool/vision.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("vision");

using vision::ImageMode;
using Kind = vision::MaskFormat::Kind;

TEST_CASE("images that Pillow wrote keep their depth and colours") {
  CHECK(integers(vision::read_image(fixture("gray16.png"))) == Integers{0, 300, 40000});
  CHECK(integers(vision::read_image(fixture("gray1.png"))) == Integers{255, 0, 255});
  CHECK(integers(vision::read_image(fixture("palette.png"))) ==
        Integers{0, 255, 16, 0, 0, 32, 255, 0, 48});
  CHECK(vision::read_image(fixture("rgba.png")).shape() == Shape(4, 1, 3));
  CHECK(integers(vision::read_image(fixture("rgba.png"), {.mode = ImageMode::rgb})) ==
        Integers{255, 0, 10, 0, 128, 20, 0, 0, 30});
  CHECK(integers(vision::read_image(fixture("rgba.png"), {.mode = ImageMode::gray})) ==
        Integers{76, 75, 18});
  CHECK(error_of(vision::read_image(fixture("gray16.png"), {.mode = ImageMode::rgb}),
                 tensor<int>({0, 300, 40000}).expand({3, 1, 3})) == 0);
}

TEST_CASE("masks are the file's own numbers, and are written back as they came") {
  const TempDir dir;
  const std::vector<std::pair<std::string, vision::Mask>> masks = {
      {"gray16.png", {tensor<int>({0, 300, 40000}), {.bits = 16}}},
      {"gray1.png", {tensor<int>({1, 0, 1}), {.bits = 1}}},
      {"palette.png",
       {tensor<int>({0, 1, 2}),
        {.kind = Kind::palette, .palette = {0x0000FF, 0xFF0000, 0x102030}}}},
      {"rgba.png", {tensor<int>({0xFF0000, 0x008000, 0x0A141E}), {.kind = Kind::color}}}};
  for (const auto& [name, expected] : masks) {
    vision::write_mask(dir / name, vision::read_mask(fixture(name)));
    for (const std::string& path : {fixture(name), dir / name}) {
      INFO(path);
      const vision::Mask mask = vision::read_mask(path);
      CHECK(error_of(mask.values, expected.values.unsqueeze(0)) == 0);
      CHECK(mask.format == expected.format);
    }
  }
}

TEST_CASE("images of every depth and channel count survive a round trip") {
  const TempDir dir;
  for (int channels = 1; channels <= 4; ++channels) {
    for (const auto& [dtype, limit] : {std::pair(DType::uint8, 256), {DType::int32, 65536}}) {
      const Tensor image = randint(0, limit, {channels, 5, 7}, {dtype, Device::sim()});
      vision::write_png(dir / "image", image);
      CHECK(error_of(vision::read_image(dir / "image"), image) == 0);
    }
  }
}

TEST_CASE("a PNG in memory is the same as one in a file") {
  const TempDir dir;
  const Tensor image = randint(0, 256, {3, 5, 7}, {DType::uint8});
  vision::write_png(dir / "image", image);
  const std::string bytes = vision::encode_png(image);
  CHECK(bytes == read_file(dir / "image"));
  CHECK(error_of(vision::decode_png(bytes), image) == 0);
  REFUSES(FileError, "cut short", vision::decode_png(bytes.substr(0, 50)));
}

TEST_CASE("turn_upright turns the last two dims") {
  const std::vector<Integers> turns = {{0, 1, 2, 3, 4, 5}, {2, 1, 0, 5, 4, 3}, {5, 4, 3, 2, 1, 0},
                                       {3, 4, 5, 0, 1, 2}, {0, 3, 1, 4, 2, 5}, {3, 0, 4, 1, 5, 2},
                                       {5, 2, 4, 1, 3, 0}, {2, 5, 1, 4, 0, 3}};
  for (int i = 1; i <= 8; ++i) {
    CHECK(integers(vision::turn_upright(arange(6).reshape({2, 3}), i)) == turns[i - 1]);
    CHECK(integers(vision::turn_upright(arange(6).reshape({1, 1, 2, 3}), i)) == turns[i - 1]);
  }
  REFUSES(ValueError, "from 1 to 8", vision::turn_upright(ones({2, 2}), 0));
  REFUSES(ShapeError, "[..., H, W]", vision::turn_upright(ones({2}), 1));
}

TEST_CASE("bad files and bad images are refused") {
  const TempDir dir;
  const std::string path = dir / "image.png";
  const std::string good = read_file(fixture("rgba.png"));
  for (std::size_t size = 0; size < good.size(); ++size) {
    write_file(path, good.substr(0, size));
    REFUSES(FileError, path, vision::read_image(path));
  }
  write_file(path, "\xff\xd8\xff\xe0 and so on");
  REFUSES(FileError, "damaged or unusual JPEG image", vision::read_image(path));
  REFUSES(DTypeError, "must be uint8", vision::write_png(path, ones({2, 2})));
  REFUSES(ShapeError, "1 to 4 channels",
          vision::write_png(path, ones({8, 8, 3}, {.dtype = DType::uint8})));
  REFUSES(ValueError, "values[0, 0] is outside what the file can hold (0 to 255)",
          vision::write_mask(path, {full({1, 1}, 256)}));
  REFUSES(ValueError, "1 to 256 colours",
          vision::write_mask(path, {full({1, 1}, 0), {.kind = Kind::palette}}));
}

TEST_SUITE_END();
