// The segment program, run as a user runs it.

#include <sys/wait.h>

#include <cstdlib>
#include <spool/vision.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

using Kind = vision::MaskFormat::Kind;

struct Outcome {
  int status;
  std::string text;
};

/// Runs segment inside `dir`.
Outcome segment(const TempDir& dir, const std::string& arguments) {
  const int status = std::system(
      fmt::format("cd '{}' && '{}' {} >log 2>&1", dir / "", SPOOL_SEGMENT, arguments).c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(dir / "log")};
}

void check_succeeds(const TempDir& dir, const std::string& arguments, const std::string& part) {
  const Outcome outcome = segment(dir, arguments);
  INFO(arguments, "\n", outcome.text);
  CHECK(outcome.status == 0);
  CHECK(has(outcome.text, part));
}

void check_fails(const TempDir& dir, const std::string& arguments, const std::string& part) {
  const Outcome outcome = segment(dir, arguments);
  INFO(arguments, "\n", outcome.text);
  CHECK(outcome.status > 0);
  CHECK(has(outcome.text, part));
}

/// A bright half and a dark half, split at `edge`.
Tensor halves(std::int64_t height, std::int64_t width, std::int64_t edge) {
  return (arange(width) >= edge).expand({height, width});
}

void write_pair(const TempDir& dir, const std::string& name, const Tensor& bright, int low,
                int high, const vision::MaskFormat& format = {}) {
  vision::write_png(dir / ("images/" + name + ".png"),
                    ((bright * 150) + randint(0, 50, bright.shape())).to(DType::uint8));
  vision::write_mask(dir / ("masks/" + name + ".png"), {where(bright, high, low), format});
}

double number_after(const std::string& text, const std::string& key) {
  return std::stod(text.substr(text.find(key) + key.size()));
}

constexpr const char* train = "train --images images --masks masks --out run";
constexpr const char* predict =
    "predict --model run/model.safetensors --images images --out predicted";

}  // namespace

TEST_CASE("segment learns an easy task, and predicts at each image's size in the user's values") {
  const TempDir dir;
  manual_seed(0);
  for (int i = 0; i < 4; ++i)
    write_pair(dir, fmt::format("a{}", i), halves(50 + (7 * i), 70, 28 + (4 * i)), 7, 200);
  const Tensor held_out = halves(67, 75, 36);
  write_pair(dir, "nested/a0", held_out, 7, 200);
  write_file(dir / "images/.DS_Store", "x");
  write_file(dir / "images/notes.txt", "x");
  write_file(dir / "images/alone.png", read_file(dir / "images/a0.png"));

  const Outcome outcome = segment(dir, fmt::format("{} --steps 24 --device sim", train));
  INFO(outcome.text);
  REQUIRE(outcome.status == 0);
  for (const char* part : {"4 images with 2 classes, holding out 1, on sim:0", "step 24/24",
                           "1 without a mask: images/alone.png", "notes.txt"}) {
    CHECK(has(outcome.text, part));
  }
  CHECK_FALSE(has(outcome.text, "\r"));
  CHECK(has(read_file(dir / "run/loss.svg"), "<polyline"));
  CHECK(vision::read_image(dir / "run/predictions.png").size(0) == 3);
  const std::string metrics = read_file(dir / "run/metrics.json");
  CHECK(number_after(metrics, "\"train_seconds\":") > 0);
  CHECK(number_after(metrics, "\"mean_iou\":") > 0.9);

  check_succeeds(dir, predict, "Wrote 6 of 6 masks");
  const Tensor mask = vision::read_mask(dir / "predicted/nested/a0.png").values;
  REQUIRE(mask.shape() == held_out.shape());
  const auto iou = [](const Tensor& a, const Tensor& b) {
    return sum(logical_and(a, b)).item<double>() / sum(logical_or(a, b)).item<double>();
  };
  CHECK(all(logical_or(mask == 7, mask == 200)).item<bool>());
  CHECK(number_after(metrics, "\"mean_iou\":") ==
        doctest::Approx((iou(mask == 200, held_out) + iou(mask == 7, logical_not(held_out))) / 2));

  const std::string truth = read_file(dir / "masks/a0.png");
  check_fails(dir, "predict --model run --images images --out masks",
              "is not an earlier prediction");
  CHECK(read_file(dir / "masks/a0.png") == truth);
  check_succeeds(dir, "predict --model run --images images --out masks --overwrite",
                 "Wrote 6 of 6");

  write_file(dir / "images/a1.png", "not an image");
  check_fails(dir, predict, "Wrote 5 of 6 masks");
  check_fails(dir, "predict --model run/model.safetensors --images images --out images",
              "among the images");
}

TEST_CASE("with no folders the data is synthetic, and a seed repeats a run") {
  const TempDir dir;
  check_succeeds(dir, "train --steps 1 --out a --seed 4", "the images are synthetic");
  check_succeeds(dir, "train --steps 1 --out b --seed 4", "step 1/1");
  CHECK(has(read_file(dir / "a/metrics.json"), "\"synthetic\": true"));
  CHECK((read_file(dir / "a/model.safetensors") == read_file(dir / "b/model.safetensors")));
}

TEST_CASE("where palettes disagree, the colour is the class") {
  const TempDir dir;
  write_pair(dir, "a", halves(9, 9, 4), 0, 1,
             {.kind = Kind::palette, .palette = {0xFF0000, 0x0000FF}});
  write_pair(dir, "b", halves(9, 9, 4), 1, 0,
             {.kind = Kind::palette, .palette = {0x0000FF, 0xFF0000}});
  write_pair(dir, "c", halves(9, 9, 4), 0xFF0000, 0x0000FF, {.kind = Kind::color});
  check_succeeds(dir, fmt::format("{} --steps 1", train), "with 2 classes");
  check_succeeds(dir, predict, "Wrote 3 of 3");
  const Tensor colors = vision::read_mask(dir / "predicted/a.png").values;
  CHECK(all(logical_or(colors == 0xFF0000, colors == 0x0000FF)).item<bool>());
}

TEST_CASE("soft edges draw a warning") {
  const TempDir dir;
  write_pair(dir, "a", halves(20, 20, 4), 0, 255);
  write_pair(dir, "b", halves(20, 20, 4), 0, 255);
  vision::write_mask(dir / "masks/a.png", {pad(tensor<int>({128, 254}, {1, 2}), {0, 18, 0, 19})});
  check_succeeds(dir, fmt::format("{} --steps 1", train), "2 of the 4 mask values, such as 128");
}

TEST_CASE("a model file of format 1 still predicts") {
  // A U-Net of width 2 and depth 1 whose head always prefers its second class.
  const TempDir dir;
  write_pair(dir, "a", halves(3, 5, 2), 0, 1);
  check_succeeds(dir,
                 fmt::format("predict --model '{}' --images images --out predicted",
                             fixture("segment_format_1.safetensors")),
                 "Wrote 1 of 1");
  CHECK(error_of(vision::read_mask(dir / "predicted/a.png").values, full({3, 5}, 40000)) == 0);
}

TEST_CASE("bad data and bad arguments are explained") {
  const TempDir dir;
  check_fails(dir, train, "images is not a folder");
  write_pair(dir, "a", halves(9, 9, 0), 0, 255);
  check_fails(dir, train, "found 1 pair");
  write_pair(dir, "b", halves(9, 9, 0), 0, 255);
  check_fails(dir, train, "every mask pixel is 255");
  vision::write_mask(dir / "masks/b.png", {arange(81).reshape({9, 9})});
  check_fails(dir, train, "masks/b.png takes the masks past 64 distinct values");
  vision::write_mask(dir / "masks/b.png", {halves(4, 6, 2)});
  check_fails(dir, train, "images/b.png is 9x9, but its mask masks/b.png is 6x4");
  check_fails(dir, "train --images images", "requires --masks");
  check_fails(dir, "train --seed -1", "--seed");
  check_fails(dir, "train --device cuda:99", "segment: cuda:99 is not available");
  check_fails(dir, "train --steps 0", "--steps");
  check_fails(dir, "train --device gpu", "\"gpu\" is not a device");
  check_fails(dir, "train --out images/a.png", "cannot write to the folder");
  check_fails(
      dir,
      fmt::format("predict --model '{}' --images images --out o", fixture("format_1.safetensors")),
      "not written by segment train");
  CHECK_FALSE(exists(dir / "run"));
}

TEST_SUITE_END();
