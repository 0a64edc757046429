#include <spool/segment.hpp>

#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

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

  const Outcome outcome = run_segment(
      dir, train + " --steps 40 --width 8 --batch 4 --lr 0.01 --position none --device sim");
  INFO(outcome.text);
  REQUIRE(outcome.status == 0);
  for (const char* part : {"4 images with 2 classes, holding out 1, on sim:0", "step 40/40",
                           "1 without a mask: images/alone.png", "notes.txt"}) {
    CHECK(has(outcome.text, part));
  }
  CHECK_FALSE(has(outcome.text, "\r"));
  CHECK(has(read_file(dir / "run/loss.svg"), "<polyline"));
  CHECK(vision::read_image(dir / "run/predictions.png").size(0) == 3);
  const nlohmann::json metrics = json_in(dir / "run/metrics.json");
  CHECK(metrics["train_seconds"].get<double>() > 0);
  CHECK(metrics["mean_iou"].get<double>() > 0.9);

  check_succeeds(dir, predict, "Wrote 6 of 6 masks");
  const Tensor mask = vision::read_mask(dir / "predicted/nested/a0.png").values;
  REQUIRE(mask.shape() == held_out.shape());
  const auto iou = [](const Tensor& a, const Tensor& b) {
    return sum(logical_and(a, b)).item<double>() / sum(logical_or(a, b)).item<double>();
  };
  CHECK(all(logical_or(mask == 7, mask == 200)).item<bool>());
  CHECK(metrics["mean_iou"].get<double>() ==
        doctest::Approx((iou(mask == 200, held_out) + iou(mask == 7, logical_not(held_out))) / 2));

  CHECK_FALSE(has(outcome.text, "warning: Class"));

  // Dice is a mean over the images, and IoU is pooled.
  check_succeeds(
      dir, "evaluate --model run --images images --masks masks --out scores.json --report r.html",
      "On 5 images");
  double dice = 0;
  Tensors predicted;
  Tensors meant;
  for (const std::string name : {"a0", "a1", "a2", "a3", "nested/a0"}) {
    predicted.push_back(vision::read_mask(dir / ("predicted/" + name + ".png")).values.flatten() ==
                        200);
    meant.push_back(vision::read_mask(dir / ("masks/" + name + ".png")).values.flatten() == 200);
    dice += 2 * sum(predicted.back() && meant.back()).item<double>() /
            (sum(predicted.back()) + sum(meant.back())).item<double>() / 5;
  }
  const nlohmann::json scores = json_in(dir / "scores.json");
  CHECK(scores["dice"][1].get<double>() == doctest::Approx(dice));
  CHECK(scores["iou"][1].get<double>() == doctest::Approx(iou(cat(predicted), cat(meant))));
  CHECK(scores["images"][4] == metrics["images"][0]);
  check_succeeds(
      dir, "evaluate --model run --images images --masks masks --out scores.json --report r.html",
      "On 5 images");
  check_fails(dir, "evaluate --model run --images images --masks masks --out run/metrics.json",
              "pass --overwrite");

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
  check_succeeds(dir, "train --steps 1 --out a --seed 4" + tiny, "the images are synthetic");
  check_succeeds(dir, "train --steps 1 --out b --seed 4" + tiny, "step 1/1");
  CHECK(has(read_file(dir / "a/metrics.json"), "\"synthetic\": true"));
  CHECK((read_file(dir / "a/model.safetensors") == read_file(dir / "b/model.safetensors")));
}

TEST_CASE("predictions of one class draw a warning") {
  const TempDir dir;
  for (const std::string name : {"a", "b"}) {
    write_pair(dir, name, halves(16, 16, 14), 0, 255);
    vision::write_png(dir / ("images/" + name + ".png"), zeros({16, 16}, {DType::uint8}));
  }
  CHECK(
      has(check_succeeds(dir, train + tiny + "--steps 1 --position none", "collapsed to one class"),
          "Class 255 was never learned: 0 of its 32 pixels"));
  CHECK(has(read_file(dir / "run/report.html"), "Class 255 was never learned"));
}

TEST_CASE("a TIFF gives a TIFF in the same place, and the library gives what the program does") {
  const TempDir dir;
  const vision::Image placed = vision::load_image(fixture("images/geo.tif"));
  const Shape size = {placed.pixels.size(1), placed.pixels.size(2)};
  for (const std::string name : {"a", "b"}) {
    const Tensor right = halves(size[0], size[1], size[1] / 2);
    vision::write_tiff(dir / ("images/" + name + ".tif"), right + (0.3 * randn(size)),
                       {placed.placement});
    vision::write_mask(dir / ("masks/" + name + ".png"), {right * 9});
  }
  check_succeeds(dir, train + tiny + "--steps 10 --precision bfloat16 --flip y", "Wrote");
  for (int again = 0; again < 2; ++again)
    check_succeeds(dir, predict + " --flips --probabilities --overlays", "Wrote 2 of 2");
  const segment::Prediction own =
      segment::Predictor(dir / "run", {.flips = true, .probabilities = true})
          .predict(dir / "images/a.tif");
  CHECK(error_of(vision::read_mask(dir / "predicted/a.tif").values, own.mask.values) == 0);
  CHECK(error_of(vision::read_image(dir / "predicted/a.probabilities.tif"), own.probabilities) ==
        0);
  CHECK(error_of(argmax(own.probabilities, 0) * 9, own.mask.values) == 0);
  CHECK(vision::read_image(dir / "predicted/a.overlay.png").shape() == Shape(3, size[0], size[1]));

  vision::Mask written = vision::read_mask(dir / "predicted/a.tif");
  vision::write_tiff_mask(dir / "placed.tif", written, {placed.placement});
  vision::write_tiff_mask(dir / "unplaced.tif", written);
  CHECK((read_file(dir / "predicted/a.tif") == read_file(dir / "placed.tif")));
  CHECK((read_file(dir / "predicted/a.tif") != read_file(dir / "unplaced.tif")));

  // Corrected by hand, in an editor that keeps the comment.
  written.values = 9 - written.values;
  vision::write_tiff_mask(dir / "predicted/a.tif", written);
  check_fails(dir, predict, "is not an earlier prediction as it was written");
  check_fails(dir, "predict --model run --images images/a.tif --out images --overwrite",
              "is an image");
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
  check_fails(dir, "train --lr nan", "--lr");
  check_fails(dir, "train --steps 5 --minutes 5", "excludes");
  check_fails(dir, "train --patch 50", "multiples of");
  check_fails(dir, "train --class-weights 1,2,3", "gives 3 weights, but there are 2 classes");
  check_succeeds(dir, "--version", SPOOL_VERSION_STRING);
  check_fails(dir, "train --device gpu", "\"gpu\" is not a device");
  check_fails(dir, "train --out images/a.png", "cannot write to the folder");
  check_fails(
      dir,
      fmt::format("predict --model '{}' --images images --out o", fixture("format_1.safetensors")),
      "not written by segment train");
  CHECK_FALSE(exists(dir / "run"));
}

TEST_SUITE_END();
