// What segment makes of the folders that people bring.

#include <filesystem>

#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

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
  check_succeeds(dir, "check --images all --masks all", "--mask-suffix=_mask");
  check_succeeds(dir, "check --images all --masks all --mask-suffix _mask.png",
                 "all/a.JPG  all/a_mask.png");
  check_succeeds(dir,
                 "train --images all --masks all --mask-suffix _mask --steps 1 --out run" + tiny,
                 "4 images with 2 classes");
  check_succeeds(dir, "predict --model run --images all --out predicted", "Wrote 10 of 10");
  CHECK(vision::read_mask(dir / "predicted/c.tif").values.shape() == Shape(18, 21));
}

TEST_CASE("a validation folder is held out, even from inside the others") {
  const TempDir dir;
  for (const char* name : {"a", "val/b", "val/c"}) write_pair(dir, name, halves(4, 4, 1), 0, 1);
  check_succeeds(dir, check + "--val-images images/val --val-masks masks/val",
                 "3 pairs, of which 2 are held out");
  check_fails(dir, check + "--val-images images --val-masks masks", "is among the --val-images");
  check_fails(dir, check + "--val-images images", "requires --val-masks");
}

TEST_CASE("a second mask, or a file for another channel, is not dropped") {
  const TempDir dir;
  for (const std::string name : {"a", "b"}) {
    write_pair(dir, name, halves(4, 4, 1), 0, 1);
    copy_image(dir, "gray.jpg", "images/" + name + "_nir.jpg");
  }
  check_fails(dir, check, "one file for each channel");
  check_succeeds(dir, check + "--image-suffix=.png", "2 pairs");
  vision::write_mask(dir / "masks/a_1.png", {halves(4, 4, 3)});
  check_fails(dir, check + "--image-suffix=.png",
              "masks/a_1.png seems to be a second mask of images/a.png");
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
    copy_image(dir, name == "a" ? "gray.jpg" : "progressive.jpg", "jpeg/images/" + name + ".jpg");
    copy_image(dir, "mask.jpeg", "jpeg/masks/" + name + ".jpg");
  }
  check_fails(dir, "train --images jpeg/images --masks jpeg/masks", "as JPEG compression makes");
  check_succeeds(dir, "check --images jpeg/images --masks jpeg/masks --threshold 127",
                 "255         54.762%");
}

TEST_CASE("every band is used, and images whose channels differ are refused") {
  const TempDir dir;
  const Tensor right = halves(24, 24, 12);
  // Only the last of five bands shows the object.
  const auto bands = [](const Tensor& mask) {
    return cat(
        {randn({4, 24, 24}) * 1000, (mask * 0.01).unsqueeze(0) + (randn({1, 24, 24}) * 0.001)});
  };
  for (int i = 0; i < 5; ++i) {
    const Tensor mask = i % 2 == 0 ? right : right.transpose(0, 1);
    vision::write_tiff(dir / fmt::format("images/{}.tif", i), bands(mask));
    vision::write_mask(dir / fmt::format("masks/{}.png", i), {mask});
  }
  check_succeeds(dir, train + tiny + "--steps 60 --lr 0.02 --stride 1 --position none --flip xy",
                 "Wrote");
  CHECK(json_in(dir / "run/metrics.json")["mean_iou"].get<double>() > 0.85);

  vision::write_png(dir / "images/5.png", randint(0, 256, {3, 24, 24}, {DType::uint8}));
  CHECK(has(check_fails(dir, predict, "5.png has 3 channels, but the model was trained on 5"),
            "Wrote 5 of 6"));
  vision::write_mask(dir / "masks/5.png", {right});
  check_fails(dir, check, "0.tif has 5 channels, but images/5.png has 3");
}

TEST_CASE("alpha is not data unless it is said to be") {
  const TempDir dir;
  for (const std::string name : {"a", "b"}) {
    write_pair(dir, name, halves(8, 8, 4), 0, 1);
    vision::write_png(dir / ("images/" + name + ".png"),
                      randint(0, 256, {4, 8, 8}, {DType::uint8}));
  }
  CHECK(has(check_succeeds(dir, check, "have 3 channel"), "--bands with-alpha"));
  check_succeeds(dir, check + "--bands with-alpha", "have 4 channel");
}

TEST_CASE("a mask that may have been drawn before an EXIF turn is refused until that is settled") {
  const TempDir dir;
  write_pair(dir, "b", halves(9, 9, 4), 0, 1);
  const auto with_turn = [&](int orientation, const Tensor& mask, const std::string& flags) {
    copy_image(dir, fmt::format("turned{}.jpg", orientation), "images/a.jpg");
    vision::write_mask(dir / "masks/a.png", {mask});
    return run_segment(dir, check + flags);
  };
  const Tensor stored = halves(18, 21, 5);
  for (int orientation = 2; orientation <= 8; ++orientation) {
    INFO(orientation);
    CHECK(has(with_turn(orientation, stored, "").text, "--mask-orientation stored"));
    CHECK(with_turn(orientation, stored, "--mask-orientation stored").status == 0);
    const Tensor upright = vision::turn_upright(stored, orientation);
    // After a quarter turn, the size tells.
    CHECK((with_turn(orientation, upright, "").status == 0) == (orientation > 4));
    CHECK(with_turn(orientation, upright, "--mask-orientation upright").status == 0);
  }

  const auto model_of = [&](const Tensor& mask, const std::string& said) {
    with_turn(3, mask, "");
    write_pair(dir, "c", halves(9, 9, 4), 0, 1);
    std::filesystem::copy_file(dir / "images/b.png", dir / "images/c.png",
                               std::filesystem::copy_options::overwrite_existing);
    check_succeeds(dir, train + tiny + "--steps 1 --overwrite --mask-orientation " + said, "Wrote");
    return read_file(dir / "run/model.safetensors");
  };
  const std::string turned_here = model_of(stored, "stored");
  CHECK((turned_here == model_of(flip(stored, {0, 1}), "upright")));
  CHECK((turned_here != model_of(stored, "upright")));
}

TEST_CASE("LabelMe's labels name the classes, and keep their values when a model is evaluated") {
  const TempDir dir;
  const auto write = [&](const std::string& name, const std::vector<std::string>& labels) {
    nlohmann::json shapes = nlohmann::json::array();
    for (std::size_t i = 0; i < labels.size(); ++i)
      shapes.push_back({{"label", labels[i]},
                        {"shape_type", "rectangle"},
                        {"points", {{4 * i, 0}, {(4 * i) + 3, 7}}}});
    vision::write_png(dir / (name + ".png"), randint(0, 256, {16, 16}, {DType::uint8}));
    write_file(dir / (name + ".json"),
               nlohmann::json{{"shapes", shapes}, {"imageHeight", 16}, {"imageWidth", 16}}.dump());
  };
  for (const char* name : {"all/a", "all/b"}) write(name, {"dog", "cat", "puppy"});
  check_succeeds(dir, "train --images all --masks all --out run --steps 1 --merge puppy=dog" + tiny,
                 "2  dog");
  // Labels that look like values, and are not the values that they get.
  for (const char* name : {"digits/a", "digits/b"}) write(name, {"0", "1", "2"});
  const std::string digits = " --images digits --masks digits --out digits";
  check_succeeds(dir, "train" + digits + "-run --steps 1 --ignore 0" + tiny, "with 3 classes");
  check_succeeds(dir, "evaluate --model digits-run" + digits + ".json", "On 2 images");
  CHECK(json_in(dir / "digits.json")["names"] == nlohmann::json{"background", "1", "2"});
  write("all/c", {"Cat ", "background"});
  check_fails(dir, "check --images all --masks all", R"(pass --merge "Cat =cat")");
  check_succeeds(dir, "check --images all --masks all --merge 'Cat =cat'", "makes 4 classes");
  write("new/a", {"puppy"});
  check_succeeds(dir, "evaluate --model run --images new --masks new --out scores.json",
                 "On 1 images");
  const nlohmann::json scores = json_in(dir / "scores.json");
  CHECK(scores["names"] == nlohmann::json{"background", "cat", "dog"});
  const auto dogs = scores["confusion"][2].get<Integers>();
  CHECK(dogs[0] + dogs[1] + dogs[2] == 32);
  write("new/b", {"bird"});
  check_fails(dir, "evaluate --model run --images new --masks new", "is not a class of the model");
  check_succeeds(dir, "evaluate --model run --images new --masks new --ignore bird", "On 2 images");
}

TEST_CASE("the aerial photographs are read as they are" * NEEDS_DATA("aerial")) {
  const std::string folders =
      fmt::format("check --images '{0}/images' --masks '{0}/masks' --ignore 9B9B9B 000000",
                  shared_data("aerial"));
  CHECK(has(check_succeeds(TempDir(), folders, "63 pairs"), "#8429F6     55.2"));
}

TEST_SUITE_END();
