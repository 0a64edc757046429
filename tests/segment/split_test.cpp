// What is held out.

#include <filesystem>

#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

/// The held-out images, each followed by a space.
std::string held_out(const TempDir& dir, const std::string& flags = "") {
  std::istringstream lines(check_succeeds(dir, check + flags, "held out"));
  std::string names;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with("(held out)")) names += line.substr(9, line.find('.') - 9) + " ";
  }
  return names;
}

void write_pairs(const TempDir& dir, const std::vector<std::string>& names) {
  for (const std::string& name : names) write_pair(dir, name, halves(12, 12, 4), 0, 1);
}

}  // namespace

TEST_CASE("sub-folders are held out whole where there are five") {
  const TempDir dir;
  write_pairs(dir, {"a/1", "a/2", "b/1", "b/2", "c/1", "c/2", "d/1", "d/2"});
  CHECK(held_out(dir) == "c/1 ");
  CHECK(held_out(dir, "--split folder") == "d/1 d/2 ");
  write_pairs(dir, {"e/x/1", "e/y/2"});
  CHECK(held_out(dir) == "e/x/1 e/y/2 ");
  CHECK(held_out(dir, "--fold 2") == "b/1 b/2 ");
  CHECK(held_out(dir, "--split image") == "c/1 e/y/2 ");
  CHECK(held_out(dir, "--split image --folds 3 --fold 1") == "a/1 b/2 d/1 e/y/2 ");
  check_fails(dir, check + "--fold 6", "there are only 5 folds");
}

TEST_CASE("identical images are never on both sides, whatever their files") {
  const TempDir dir;
  write_pairs(dir, {"1", "2", "3", "4", "5", "6"});
  const Tensor first = vision::read_image(dir / "images/1.png");
  std::filesystem::remove(dir / "images/5.png");
  vision::write_tiff(dir / "images/5.tif", first.to(DType::float32));
  CHECK(held_out(dir) == "6 ");

  vision::write_png(dir / "val/x.png", first.expand({3, -1, -1}));
  vision::write_mask(dir / "truth/x.png", {halves(12, 12, 4)});
  check_fails(dir, check + "--val-images val --val-masks truth",
              "val/x.png is held out, but is identical to the training image images/1.png");
}

TEST_CASE("the only examples of a class are not held out") {
  const TempDir dir;
  write_pairs(dir, {"1", "2", "3", "4", "5"});
  const Tensor three = halves(12, 12, 4).to(DType::int32) + halves(12, 12, 8);
  vision::write_mask(dir / "masks/5.png", {three});
  CHECK(held_out(dir) == "4 ");
  CHECK(has(check_succeeds(dir, train + tiny + "--steps 1", "since class 2 would have no example"),
            "Class 2 is in none of the scored masks"));

  for (const std::string part : {"images", "masks"})
    std::filesystem::rename(dir / (part + "/5.png"), dir / ("val_" + part + "/5.png"));
  check_fails(dir, check + "--val-images val_images --val-masks val_masks",
              "but in no training mask");
}

TEST_SUITE_END();
