// What segment makes of the folders that people bring.

#include <filesystem>

#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

const std::string check = "check --images images --masks masks ";

void copy_image(const TempDir& dir, const std::string& from, const std::string& to) {
  write_file(dir / to, read_file(fixture("images/" + from)));
}

/// Two pairs whose masks have these values as stripes.
void write_stripes(const TempDir& dir, const Integers& values,
                   const vision::MaskFormat& format = {}) {
  const Tensor mask = repeat_interleave(tensor(values), 2).expand({4, -1});
  for (const std::string name : {"a", "b"}) {
    vision::write_png(dir / ("images/" + name + ".png"),
                      randint(0, 256, mask.shape(), {DType::uint8}));
    vision::write_mask(dir / ("masks/" + name + ".png"), {mask, format});
  }
}

}  // namespace

TEST_CASE("files pair on their exact relative stems, and what is left is listed") {
  const TempDir dir;
  for (const char* name : {"1", "10", "x/1", "y/1"}) write_pair(dir, name, halves(4, 4, 1), 0, 255);
  std::filesystem::rename(dir / "masks/10.png", dir / "masks/100.png");
  write_file(dir / "images/.DS_Store", "x");
  write_file(dir / "masks/odd\x1b.txt", "x");
  const std::string text = check_succeeds(
      dir, check,
      "3 pairs, of which 1 are held out:\n  images/1.png  masks/1.png\n  images/x/1.png  "
      "masks/x/1.png\n  images/y/1.png  masks/y/1.png  (held out)\n");
  for (const char* part :
       {"1 without a mask: images/10.png", "1 without an image: masks/100.png", "odd\\x1b.txt",
        "  0           25.000%       3  0\n  255         75.000%       3  1\n"})
    CHECK_MESSAGE(has(text, part), part);
  CHECK(!has(text, "DS_Store"));

  vision::write_mask(dir / "masks/1.png", {halves(3, 4, 1)});
  write_file(dir / "images/x/1.png", "broken");
  const std::string problems = check_fails(dir, check, "found 2 problems");
  CHECK(has(problems, "images/1.png is 4x4, but its mask masks/1.png is 4x3"));
  CHECK(has(problems, "images/x/1.png is not a PNG"));
}

TEST_CASE("images of every kind share one folder with their masks, and train together") {
  const TempDir dir;
  const std::vector<std::pair<std::string, std::string>> files = {{"progressive.jpg", "a.JPG"},
                                                                  {"narrow16.tif", "b.tiff"},
                                                                  {"float.tif", "c.tif"},
                                                                  {"palette.gif", "d.gif"},
                                                                  {"rgb.bmp", "e"}};
  for (const auto& [from, to] : files) {
    copy_image(dir, from, "all/" + to);
    vision::write_mask(dir / ("all/" + to.substr(0, 1) + "_mask.png"), {halves(18, 21, 9)});
  }
  check_fails(dir, "check --images all --masks all", "pass --mask-suffix=_mask");
  check_succeeds(dir, "check --images all --masks all --mask-suffix _mask.png",
                 "all/a.JPG  all/a_mask.png");
  check_succeeds(dir, "train --images all --masks all --mask-suffix _mask --steps 1 --out run",
                 "4 images with 2 classes");
  check_succeeds(dir, "predict --model run --images all --out predicted", "Wrote 10 of 10");
  CHECK(vision::read_mask(dir / "predicted/c.png").values.shape() == Shape(18, 21));
}

TEST_CASE("a validation folder is held out, even from inside the others") {
  const TempDir dir;
  for (const char* name : {"a", "val/b", "val/c"}) write_pair(dir, name, halves(4, 4, 1), 0, 1);
  check_succeeds(dir, check + "--val-images images/val --val-masks masks/val",
                 "3 pairs, of which 2 are held out");
  check_fails(dir, check + "--val-images images --val-masks masks", "is among the --val-images");
  check_fails(dir, check + "--val-images images", "requires --val-masks");
}

TEST_CASE("255 is a class unless it is ignored") {
  const TempDir dir;
  write_stripes(dir, {0, 128, 255});
  check_succeeds(dir, check, "3 classes");
  check_succeeds(dir, check + "--ignore 255",
                 "255         33.333%       2  ignored\nThat makes 2 classes");
  check_succeeds(dir, check + "--ignore 7", "no mask has a value that --ignore names");
  check_fails(dir, check + "--ignore 0,128", "only one class");
  check_fails(dir, check + "--ignore white", "not \"white\"");
  write_stripes(dir, {0, 1, 2, 255});
  check_succeeds(dir, check, "4 classes");
}

TEST_CASE("colours are ignored however they are written, in palettes too") {
  const TempDir dir;
  write_stripes(dir, {0xFF0000, 0x00FF00, 0x9B9B9B}, {Kind::color});
  for (const char* color : {"9b9b9b", "'#9B9B9B'", "0x9B9B9B", "155,155,155", "155"})
    check_succeeds(dir, check + "--ignore " + color, "#9B9B9B     33.333%       2  ignored");
  write_stripes(dir, {0, 1, 2}, {Kind::palette, 8, {0xFF0000, 0x00FF00, 0x9B9B9B}});
  for (const char* color : {"9B9B9B", "2"})
    check_succeeds(dir, check + "--ignore " + color, "ignored  (#9B9B9B)");
  vision::write_mask(dir / "masks/b.png", {vision::read_mask(dir / "masks/a.png").values,
                                           {Kind::palette, 8, {0x9B9B9B, 0x00FF00, 0xFF0000}}});
  check_succeeds(dir, check + "--ignore 9B9B9B", "2 classes");
  check_fails(dir, check + "--ignore 2", "give it as a colour");
}

TEST_CASE("soft edges and JPEG masks are refused by name, and a threshold mends them") {
  const TempDir dir;
  write_stripes(dir, {0, 128, 254, 255});
  CHECK(has(check_fails(dir, train,
                        "masks/a.png has the value 254, which looks like part of a soft edge"),
            "--threshold 127"));
  check_succeeds(dir, check + "--threshold 127", "255         75.000%");
  check_succeeds(dir, check + "--all-values", "4 classes");

  // An edge that was blurred by shrinking.
  const Tensor blurred =
      pad(pad(tensor<int>({85, 170}), {70, 0}), {0, 70}, {.value = 255}).expand({4, -1});
  for (const char* name : {"a", "b"}) write_pair(dir, name, blurred > 127, 0, 255);
  vision::write_mask(dir / "masks/b.png", {blurred});
  check_fails(dir, check, "masks/b.png has the value 170");

  for (const std::string name : {"a", "b"}) {
    copy_image(dir, "gray.jpg", "jpeg/images/" + name + ".jpg");
    copy_image(dir, "mask.jpeg", "jpeg/masks/" + name + ".jpg");
  }
  check_fails(dir, "train --images jpeg/images --masks jpeg/masks", "as JPEG compression makes");
  check_succeeds(dir, "check --images jpeg/images --masks jpeg/masks --threshold 127",
                 "255         54.762%");
}

TEST_CASE("the aerial photographs are read as they are") {
  if (!exists(shared_data("aerial"))) {
    MESSAGE("skipped: there is nothing at ", shared_data("aerial"));
    return;
  }
  const std::string folders =
      fmt::format("check --images '{0}/images' --masks '{0}/masks' --ignore 9B9B9B 000000",
                  shared_data("aerial"));
  CHECK(has(check_succeeds(TempDir(), folders, "63 pairs"), "#8429F6     55.2"));
}

TEST_SUITE_END();
