#include <csignal>

#include <unistd.h>
#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

double number_after(const std::string& text, const std::string& key) {
  return std::stod(text.substr(text.find(key) + key.size()));
}

/// Starts training, and sends it a signal once it has saved.
std::string interrupt(const TempDir& dir, const std::string& flags, int signal) {
  const std::string command =
      fmt::format("cd '{}' && exec '{}' {} {} >log 2>&1", dir / "", SPOOL_SEGMENT, train, flags);
  const std::string earlier = read_file(dir / "run/unfinished.safetensors");
  const pid_t child = fork();
  if (child == 0) _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
  int status = 0;
  while (read_file(dir / "run/unfinished.safetensors") == earlier) {
    REQUIRE(waitpid(child, &status, WNOHANG) == 0);
    usleep(2000);
  }
  kill(child, signal);
  waitpid(child, &status, 0);
  CHECK((signal == SIGKILL ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == signal);
  return read_file(dir / "log");
}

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

  CHECK_FALSE(has(outcome.text, "collapsed"));

  // On noise the classes are close, so a tile that saw too little would show.
  vision::write_png(dir / "wide/noise.png", randint(0, 256, {21, 300}, {DType::uint8}));
  check_succeeds(dir, "predict --model run --images wide --out whole", "Wrote 1 of 1");
  check_succeeds(dir, "predict --model run --images wide --out tiled --tile 10", "Wrote 1 of 1");
  const Tensor whole = vision::read_mask(dir / "whole/noise.png").values;
  CHECK(any(whole != amax(whole)).item<bool>());
  CHECK(sum(whole != vision::read_mask(dir / "tiled/noise.png").values).item<int>() <= 1);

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

TEST_CASE("a run that is stopped, and then killed, resumes to the bits of one that was not") {
  const TempDir dir;
  for (const char* name : {"a", "b", "c"}) write_pair(dir, name, halves(20, 20, 9), 0, 255);
  check_succeeds(dir, "train --images images --masks masks --out whole --steps 9", "step 9/9");
  CHECK(has(interrupt(dir, "--steps 9 --save-every 1", SIGINT),
            "run the same command with --resume"));
  check_succeeds(dir, predict, "Wrote 3 of 3");
  check_fails(dir, train, "holds an unfinished run");
  write_pair(dir, "0", halves(20, 20, 3), 0, 255);
  check_fails(dir, fmt::format("{} --resume", train), "a run on other images");
  std::remove((dir / "images/0.png").c_str());
  interrupt(dir, "--resume --save-every 1", SIGKILL);
  check_succeeds(dir, fmt::format("{} --resume", train), "step 9/9");
  CHECK((read_file(dir / "run/model.safetensors") == read_file(dir / "whole/model.safetensors")));
  CHECK((read_file(dir / "run/loss.svg") == read_file(dir / "whole/loss.svg")));
  check_succeeds(dir, fmt::format("{} --resume", train), "nothing to resume");
}

TEST_CASE("predictions of one class draw a warning") {
  const TempDir dir;
  for (const std::string name : {"a", "b"}) {
    write_pair(dir, name, halves(16, 16, 14), 0, 255);
    vision::write_png(dir / ("images/" + name + ".png"), zeros({16, 16}, {DType::uint8}));
  }
  check_succeeds(dir, fmt::format("{} --steps 1", train), "collapsed to one class");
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
