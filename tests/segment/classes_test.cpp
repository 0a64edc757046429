// Which mask values become classes.

#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

/// A square of `side` with its corner at `top`, `left`, in an image of 32x32.
Tensor square_at(std::int64_t top, std::int64_t left, std::int64_t side = 6) {
  const auto from = [&](std::int64_t start) {
    return arange(32) >= start && arange(32) < start + side;
  };
  return from(top).unsqueeze(1) && from(left).unsqueeze(0);
}

void write_mask_for(const TempDir& dir, const std::string& name, const Tensor& values,
                    const vision::MaskFormat& format = {}) {
  write_pair(dir, name, values != 0, 0, 1);
  vision::write_mask(dir / ("masks/" + name + ".png"), {values, format});
}

}  // namespace

TEST_CASE("numbered objects are refused, and classes of one blob each are not") {
  const TempDir dir;
  const auto write = [&](bool sizes_differ) {
    for (int file = 0; file < 6; ++file) {
      Tensor ids = zeros({32, 32}, {DType::int64});
      for (int id = 1; id <= 2 + (file % 3); ++id)
        ids += square_at(file, std::int64_t{8} * (id - 1),
                         sizes_differ ? 3 + id : 4 + ((id + file) % 3)) *
               id;
      write_mask_for(dir, std::to_string(file), ids);
    }
  };
  write(false);
  CHECK(has(check_fails(dir, check, "seem to number their objects"), "--threshold 0"));
  check_succeeds(dir, check + "--threshold 0", "makes 2 classes");
  check_succeeds(dir, check + "--all-values", "makes 5 classes");
  for (int file = 0; file < 6; ++file)
    write_mask_for(dir, std::to_string(file),
                   square_at(file, 0) + (square_at(20, 20) * (2 * (file % 2))));
  check_fails(dir, check, "seem to number their objects");
  write(true);
  check_succeeds(dir, check, "makes 5 classes");
}

TEST_CASE("one class that is stored in two ways is refused until it is merged") {
  const TempDir dir;
  const auto write = [&](int value, const vision::MaskFormat& format) {
    for (const char* name : {"a", "b"}) write_mask_for(dir, name, square_at(4, 4) * 1);
    for (const char* name : {"c", "d"}) write_mask_for(dir, name, square_at(9, 9) * value, format);
  };
  write(255, {});
  check_fails(dir, check, "pass --merge 1=255");
  check_succeeds(dir, check + "--merge 1=255", "255          3.516%       4  1\nThat makes 2");
  check_fails(dir, check + "--merge 7=255", "no mask has a value that --merge 7=255 names");
  check_fails(dir, check + "--merge 1=256", "must end in one value");
  write(1, {.bits = 1});
  check_fails(dir, check, "stored in two ways");
  write(65535, {.bits = 16});
  check_fails(dir, check, "pass --merge 1=65535");
  write(1, {Kind::palette, 8, {0, 0x800000}});
  check_fails(dir, check, "pass --merge 010101=800000");
  check_succeeds(dir, check + "--merge 010101=800000", "makes 2 classes");
  write(0xFA0000, {Kind::color});
  for (const char* name : {"a", "b"})
    write_mask_for(dir, name, square_at(4, 4) * 0xED1C24, {Kind::color});
  check_fails(dir, check, "pass --merge ED1C24=FA0000");
  for (const char* name : {"a", "b"})
    write_mask_for(dir, name, square_at(4, 4) * 0xFA, {Kind::color});
  check_fails(dir, check, "pass --merge 0000FA=FA0000");
  write(255, {});
  check_fails(dir, check + "--threshold 127", "would leave it empty");
  // One kind of object in each image.
  write(2, {});
  check_succeeds(dir, check, "makes 3 classes");
}

TEST_CASE("the merge that is offered joins each value to the one that looks like it") {
  const TempDir dir;
  const Tensor classes = square_at(2, 2) + (2 * square_at(20, 20));
  const auto write = [&](const std::string& name, int first, int second) {
    vision::write_png(dir / ("images/" + name + ".png"),
                      ((classes * 90) + randint(0, 9, {32, 32})).to(DType::uint8));
    vision::write_mask(dir / ("masks/" + name + ".png"),
                       {(square_at(2, 2) * first) + (square_at(20, 20) * second)});
  };
  for (const char* name : {"a", "b", "c"}) write(name, 1, 2);
  write("d", 255, 128);
  const std::string offer = check_fails(dir, check, " 255=1");
  CHECK(has(offer, " 128=2"));
  check_fails(dir, check + "--merge 255=1", "pass --merge 128=2 if");
  check_succeeds(dir, check + "--merge 255=1 128=2", "makes 3 classes");
}

TEST_CASE("masks of which some are inverted are refused") {
  const TempDir dir;
  for (const char* name : {"a", "b"}) write_pair(dir, name, square_at(4, 4, 12), 0, 255);
  write_pair(dir, "c", square_at(9, 9, 12), 255, 0);
  check_fails(dir, check, "masks/c.png has that for its background");
  write_pair(dir, "c", square_at(9, 9, 12), 0, 255);
  write_pair(dir, "d", square_at(9, 9, 12), 255, 3);
  check_fails(dir, check + "--merge 255=1 3=2", "masks/d.png has that for its background");
  write_pair(dir, "d", square_at(9, 9, 12), 0, 255);
  // A tile that is mostly object.
  write_pair(dir, "c", !square_at(9, 9, 12), 0, 255);
  check_succeeds(dir, check, "makes 2 classes");
}

TEST_CASE("a few stray pixels are no class, but a thin line or a small object is") {
  const TempDir dir;
  const auto write = [&](const Tensor& more) {
    for (const char* name : {"a", "c"}) write_mask_for(dir, name, square_at(0, 0, 14) * 1);
    write_mask_for(dir, "b", square_at(0, 0, 14) + (more * 7));
  };
  write(square_at(20, 20, 1) || square_at(25, 25, 2));
  check_fails(dir, check, "masks/b.png has the value 7, which is only 5 stray pixels");
  check_succeeds(dir, check + "--ignore=7", "makes 2 classes");
  write(square_at(20, 20, 5));
  check_succeeds(dir, check, "makes 3 classes");
  write((arange(32) == 20).expand({32, 32}));
  check_succeeds(dir, check, "makes 3 classes");
}

TEST_CASE("an object in a mask's alpha is never read from its colours") {
  const TempDir dir;
  const Tensor alpha = (square_at(4, 4, 8) * 255).to(DType::uint8).unsqueeze(0);
  const auto write = [&](const Tensor& colors) {
    for (const std::string name : {"a", "b"}) {
      write_pair(dir, name, square_at(4, 4, 8), 0, 1);
      vision::write_png(dir / ("masks/" + name + ".png"), cat({colors, alpha}));
    }
  };
  for (const Tensor& colors :
       {randint(0, 256, {3, 32, 32}, {DType::uint8}), zeros({3, 32, 32}, {DType::uint8})}) {
    write(colors);
    check_fails(dir, check + "--threshold 127", "--mask-alpha use");
    check_succeeds(dir, check + "--mask-alpha use", "255          6.250%");
  }
  vision::write_png(dir / "masks/b.png", alpha);
  check_succeeds(dir, check + "--mask-alpha use", "255          6.250%");
  write(alpha.expand({3, -1, -1}));
  check_succeeds(dir, check, "255          6.250%");
}

TEST_CASE("signed and 64-bit values are classes, and come back as a TIFF") {
  const TempDir dir;
  constexpr std::int64_t large = 5'000'000'000;
  for (const std::string name : {"a", "b"}) {
    vision::write_png(dir / ("images/" + name + ".png"), randint(0, 256, {32, 32}, {DType::uint8}));
    vision::write_tiff(dir / ("masks/" + name + ".tif"),
                       where(square_at(4, 4, 16), large, -3) + square_at(24, 24));
  }
  check_succeeds(dir, train + tiny + "--steps 1 --ignore=-2 --names sea,land", "5000000000");
  CHECK(json_in(dir / "run/metrics.json")["mask_values"] == nlohmann::json{-3, large});
  CHECK(json_in(dir / "run/metrics.json")["names"] == nlohmann::json{"sea", "land"});
  check_succeeds(dir, predict, "Wrote 2 of 2");
  const Tensor mask = vision::read_mask(dir / "predicted/a.tif").values.to(DType::int64);
  CHECK(all(mask == -3 || mask == large).item<bool>());
  check_fails(dir, check + "--names sea,land", "gives 2 names, but there are 3 classes");
}

TEST_CASE("where palettes disagree, the colour is the class") {
  const TempDir dir;
  write_pair(dir, "a", halves(9, 9, 4), 0, 1,
             {.kind = Kind::palette, .palette = {0xFF0000, 0x0000FF}});
  write_pair(dir, "b", halves(9, 9, 4), 1, 0,
             {.kind = Kind::palette, .palette = {0x0000FF, 0xFF0000}});
  write_pair(dir, "c", halves(9, 9, 4), 0xFF0000, 0x0000FF, {.kind = Kind::color});
  check_succeeds(dir, train + tiny + "--steps 1", "with 2 classes");
  check_succeeds(dir, predict, "Wrote 3 of 3");
  const Tensor colors = vision::read_mask(dir / "predicted/a.png").values;
  CHECK(all(logical_or(colors == 0xFF0000, colors == 0x0000FF)).item<bool>());

  // A palette in a third order, whose red is the 4 columns on the left.
  vision::write_png(dir / "new/a.png", vision::read_image(dir / "images/a.png"));
  vision::write_mask(dir / "truth/a.png",
                     {2 - halves(9, 9, 4), {Kind::palette, 8, {0, 0x0000FF, 0xFF0000}}});
  check_succeeds(dir, "evaluate --model run --images new --masks truth --out scores.json",
                 "#FF0000");
  const auto red = json_in(dir / "scores.json")["confusion"][1].get<Integers>();
  CHECK(red[0] + red[1] == 36);
}

TEST_SUITE_END();
