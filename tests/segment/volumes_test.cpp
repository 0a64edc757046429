#include <spool/segment.hpp>

#include "model/inference.hpp"
#include "model/resampling.hpp"
#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

const std::string quick = " --width 4 --steps 4 --patch 8 --batch 2 ";

/// A box of class 1, whose upper part is class 2, in [D, H, W].
Tensor labels_for(int i, const Shape& size = {10, 12, 14}) {
  const auto between = [&](int axis, double low, double high) {
    Shape shape = {1, 1, 1};
    shape[axis] = size[axis];
    const Tensor at = ((arange(size[axis]) + 0.5) / size[axis]).reshape(shape);
    return (at > low && at < high).to(DType::int32);
  };
  return between(2, 0.14 * (i % 3), 0.65) * between(1, 0.25, 0.75) *
         (between(0, 0.2, 0.8) + between(0, 0.5, 0.8));
}

Tensor voxels_for(int i) {
  return (labels_for(i) * 100) + (noise({10, 12, 14}, i) * 20).to(DType::int32);
}

vision::VolumeGrid grid_of(double x, double y, double z) {
  return {.affine = {{{x, 0, 0, 5}, {0, y, 0, 6}, {0, 0, z, 7}}}};
}

/// The same voxels in the same places, stored with x reversed and in the place of z.
vision::Volume turned(const Tensor& voxels, vision::VolumeGrid grid) {
  for (auto& row : grid.affine)
    row = {row[2], row[1], -row[0], row[3] + (row[0] * static_cast<double>(voxels.size(-1) - 1))};
  return {flip(voxels, -1).transpose(-1, -3), grid};
}

void write_cases(const TempDir& dir, const std::string& extension = ".nii.gz",
                 const vision::VolumeGrid& grid = grid_of(1, 1, 1.5)) {
  for (int i = 0; i < 5; ++i) {
    vision::write_volume(dir / fmt::format("images/{}{}", i, extension), {voxels_for(i), grid});
    vision::write_volume(dir / fmt::format("masks/{}{}", i, extension), {labels_for(i), grid});
  }
}

Tensor probabilities_in(const std::string& path) { return vision::load_volume(path).voxels; }

}  // namespace

TEST_CASE(
    "volumes in any order of axes and any format train one model, and get masks on their own "
    "grids") {
  const TempDir dir;
  const TempDir mixed;
  const vision::VolumeGrid grid = grid_of(1, 1, 1.5);
  write_cases(dir);
  write_cases(mixed, ".nrrd");
  vision::write_volume(mixed / "images/1.nrrd", turned(voxels_for(1), grid));
  vision::write_volume(mixed / "masks/2.nrrd", turned(labels_for(2), grid));
  for (const TempDir* set : {&dir, &mixed}) {
    check_succeeds(*set, train + quick, "--spacing 1.0,1.0,1.5");
    check_succeeds(*set, predict + " --probabilities --overlays", "Wrote 5 of 5");
  }
  CHECK(error_of(flat(io::load(mixed / "run/model.safetensors")),
                 flat(io::load(dir / "run/model.safetensors"))) == 0);
  const vision::Volume found = vision::load_volume(mixed / "predicted/1.probabilities.nrrd");
  const vision::Volume expected =
      turned(probabilities_in(dir / "predicted/1.probabilities.nii.gz"), grid);
  CHECK(error_of(found.voxels, expected.voxels) == 0);
  CHECK(found.grid.affine == expected.grid.affine);
  CHECK(vision::read_image(dir / "predicted/1.overlay.png").size(0) == 3);
  CHECK(has(read_file(dir / "run/report.html"), "Slices: across z"));

  const Tensor mask = vision::read_volume_mask(mixed / "predicted/1.nrrd").values;
  CHECK(error_of(mask, argmax(found.voxels, 0)) == 0);
  CHECK(error_of(segment::Predictor(dir / "run").predict(mixed / "images/1.nrrd").mask.values,
                 mask) == 0);
  // A bare tensor is like the training volumes, if they were alike.
  CHECK(error_of(segment::Predictor(dir / "run").predict(voxels_for(1)).labels,
                 vision::read_volume_mask(dir / "predicted/1.nii.gz").values) == 0);
  CHECK_THROWS_WITH(static_cast<void>(segment::Predictor(mixed / "run").predict(voxels_for(1))),
                    doctest::Contains("which way its axes point"));

  check_succeeds(dir, predict, "Wrote 5 of 5");
  check_fails(dir, "predict --model run --images images --out masks",
              "is not an earlier prediction");
  vision::write_png(dir / "flat/a.png", zeros({8, 8}, {DType::uint8}));
  check_fails(dir, "predict --model run --images flat --out other", "is an image, not a volume");
}

TEST_CASE("a mask on another grid is refused, naming both files") {
  const TempDir dir;
  write_cases(dir);
  for (const vision::VolumeGrid& other :
       {grid_of(-1, 1, 1.5), grid_of(1, 1, 1.6), vision::VolumeGrid()}) {
    vision::write_volume(dir / "masks/3.nii.gz", {labels_for(3), other});
    const std::string text = check_fails(dir, check, "images/3.nii.gz has the affine [1 0 0 5;");
    CHECK(has(text, "its mask masks/3.nii.gz has the affine"));
  }
  check_succeeds(dir, check + "--mask-orientation stored", "14x12x10 voxels of 1x1x1.5 mm");
  vision::write_volume(dir / "masks/3.nii.gz",
                       {labels_for(3), {.has_spacing = false, .has_orientation = false}});
  check_succeeds(dir, check, "That makes 3 classes");
  vision::write_volume(dir / "masks/3.nii.gz", {labels_for(3, {10, 12, 15}), grid_of(1, 1, 1.5)});
  check_fails(dir, check, "has 14x12x10 voxels, but its mask masks/3.nii.gz has 15x12x10");
}

TEST_CASE("a mask that has its image's qform is on its grid, whatever the sform says") {
  vision::VolumeGrid image = {.size = {10, 12, 14}};
  const vision::VolumeGrid mirrored = {image.size, {{{-1, 0, 0, 13}, {0, 1, 0, 0}, {0, 0, 1, 0}}}};
  CHECK(segment::as_meant(image, mirrored).affine == mirrored.affine);
  image.qform = mirrored.affine;
  CHECK(segment::as_meant(image, mirrored).affine == image.affine);
  CHECK(vision::read_volume_grid(fixture("volumes/plain.nii"))
            .qform.value_or(vision::Affine())[0][3] == 10);
}

TEST_CASE("volumes of a few voxels are trained on") {
  const TempDir dir;
  for (int i = 0; i < 2; ++i) {
    vision::write_volume(dir / fmt::format("images/{}.nii", i), {noise({3, 3, 5}, i)});
    vision::write_volume(dir / fmt::format("masks/{}.nii", i), {noise({3, 3, 5}, i) > 0});
  }
  check_succeeds(dir, train + " --all-values --steps 2 --width 4", "--patch 8,8,8");
}

TEST_CASE("a volume at another spacing is resampled, and one in other units is refused") {
  const TempDir dir;
  write_cases(dir);
  const Tensor twice =
      interpolate(voxels_for(0).to(DType::float32).reshape({1, 1, 10, 12, 14}), {.scale_factor = 2})
          .select(0, 0);
  vision::write_volume(dir / "images/fine.nii.gz", {twice + 1, grid_of(0.5, 0.5, 0.75)});
  vision::write_volume(dir / "masks/fine.nii.gz",
                       {labels_for(0, {20, 24, 28}), grid_of(0.5, 0.5, 0.75)});
  check_succeeds(dir, train + quick, "--spacing 1.0,1.0,1.5");
  check_succeeds(dir, predict, "Wrote 6 of 6");
  CHECK(vision::read_volume_grid(dir / "predicted/fine.nii.gz").size == Shape(20, 24, 28));
  check_succeeds(dir, "evaluate --model run --images images --masks predicted --out scores.json",
                 "On 6");
  CHECK(json_in(dir / "scores.json").at("mean_iou") == 1);

  vision::write_volume(dir / "new/far.nii", {voxels_for(0), grid_of(1000, 1000, 1500)});
  check_fails(dir, "predict --model run --images new --out other", "too far from the 1x1x1.5");
  vision::write_volume(dir / "new/far.nii",
                       {voxels_for(0), {.has_spacing = false, .has_orientation = false}});
  check_fails(dir, "predict --model run --images new --out other", "pass --voxel-size");
  check_succeeds(dir, "predict --model run --images new --out other --voxel-size 1,1,1.5",
                 "Wrote 1");
}

TEST_CASE("resampling keeps a ramp, and shifts no label") {
  using segment::Box;
  const auto ramp = [](std::int64_t length) {
    return ((arange(length) + 0.5) / length).reshape({1, 1, length, 1}).to(DType::float32);
  };
  for (const std::int64_t length : {10, 20, 100}) {
    const segment::Resampling resampling({1, 1, 40}, {1, 1, length});
    const Box inner = {{0, 0, 2}, {1, 1, length - 4}};
    const Box source = resampling.source_of(inner);
    const Tensor made = resampling.apply(
        ramp(40).slice(2, source.start[2], source.start[2] + source.size[2]), inner);
    CHECK(error_of(made, ramp(length).slice(2, 2, length - 2)) < 1e-6);
  }
  // Each edge of this box is a tie at half the size.
  const Tensor box = pad(ones({10, 10, 10}, {DType::uint8}), {5, 5, 5, 5, 5, 5});
  const Tensor halved = segment::Resampling(box.shape(), {10, 10, 10}).vote(box).to(DType::float64);
  CHECK((sum(halved * arange(10)) / sum(halved)).item<double>() ==
        doctest::Approx(4.5).epsilon(0.02));
}

TEST_CASE("a large volume that is done a level at a time gets what it would get at once") {
  manual_seed(0);
  const segment::Architecture architecture = {
      .axes = 3, .encoder = "", .width = 16, .depth = 2, .waits = {1, 0, 0}, .halvings = {1, 2, 2}};
  const auto net = segment::make_network(architecture, {1, 2});
  net->set_mode(Mode::eval);
  const Shape size = {50, 100, 112};
  const Tensor input = randn({1, 1, 50, 100, 112});
  const segment::Box all = segment::Box::whole(size);
  const segment::Box box = {{3, 9, 0}, {44, 80, 101}};
  const Tensor part =
      net->part([&](const segment::Box& b) { return segment::cut(input, b, all); }, size, box);
  CHECK(amax(abs(part - segment::cut((*net)(input), box, all))).item<double>() < 1e-4);
}

TEST_CASE("thick slices are not halved until the other axes have caught up") {
  const TempDir dir;
  write_cases(dir, ".tif",
              {.affine = grid_of(0.2, 0.2, 0.9).affine, .has_orientation = false, .unit = 1e-3});
  check_succeeds(dir, train + " --width 4 --steps 4 --patch 32,32,8",
                 "z is coarse, so the first 2 level(s)");
  const StateDict state = io::load(dir / "run/model.safetensors");
  CHECK(state.at("down.1.0.weight").shape() == Shape(8, 4, 1, 3, 3));
  CHECK(state.at("down.2.0.weight").size(2) == 3);
  check_succeeds(dir, predict + " --flips --tile 4", "Wrote 5 of 5");
  CHECK(vision::read_volume_grid(dir / "predicted/0.tif").spacing()[2] == doctest::Approx(0.9));
  check_succeeds(dir, "train --images images --masks masks --out again --init run --steps 2",
                 "as in the earlier model");
}

TEST_CASE("nnU-Net's folder gives the channels, the names and CT's scale") {
  const TempDir dir;
  for (int i = 0; i < 5; ++i) {
    const Tensor ct = where(arange(14) > 11, -1000, voxels_for(i)).to(DType::int32);
    vision::write_volume(dir / fmt::format("set/imagesTr/c{}_0000.nii.gz", i), {ct});
    vision::write_volume(dir / fmt::format("set/imagesTr/c{}_0001.nii.gz", i),
                         turned(noise({10, 12, 14}, i), {}));
    vision::write_volume(dir / fmt::format("set/labelsTr/c{}.nii.gz", i),
                         {where(arange(14) > 12, 3, labels_for(i))});
  }
  const std::string labels = R"("labels": {"background": 0, "organ": [1, 2], "tumour": 2)";
  const std::string channels = R"({"channel_names": {"0": "CT", "1": "PET"}, )";
  write_file(dir / "set/dataset.json", channels + labels + "}}");
  check_fails(dir, "check --images set", "has the value 3, which is not among the labels");
  write_file(dir / "set/dataset.json", channels + labels + R"(, "ignore": 3}})");
  check_succeeds(dir, "train --images set --out run" + quick, "--scaling ct");
  CHECK(json_in(dir / "run/metrics.json").at("names") ==
        nlohmann::json({"background", "1", "tumour"}));
  const segment::Description model = segment::describe_model(dir / "run/model.safetensors");
  REQUIRE(model.input.windows.size() == 1);
  CHECK(model.input.windows[0].low < 100);
  CHECK(model.input.windows[0].high > 200);

  check_succeeds(dir, "predict --model run --images set/imagesTr/c1_0001.nii.gz --out predicted",
                 "Wrote 1 of 1");
  CHECK(exists(dir / "predicted/c1.nii.gz"));
  check_succeeds(dir, "evaluate --model run --images set", "On 5");
  vision::write_volume(dir / "new/a_0000.nii.gz", {voxels_for(0) + 1024});
  check_fails(dir, "predict --model run --images new --out other",
              "has no file for its channel _0001");
  vision::write_volume(dir / "new/a_0001.nii.gz", {voxels_for(0)});
  const Tensor padded = where(arange(14) > 11, -2000, voxels_for(0) + 1024);
  for (const Tensor& other : {voxels_for(0) + 1024, padded, voxels_for(0) / 220.0}) {
    vision::write_volume(dir / "new/a_0000.nii.gz", {other});
    check_fails(dir, "predict --model run --images new --out other",
                "seems not to be CT in the training images' units");
  }
  vision::write_volume(dir / "new/a_0000.nii.gz", {voxels_for(0) + 30});
  check_succeeds(dir, "predict --model run --images new --out other", "Wrote 1 of 1");

  write_file(dir / "set/dataset.json",
             channels + R"("labels": {"background": 0, "tumour": 1, "other": 2, "ignore": 3}})");
  check_fails(dir, "evaluate --model run --images set",
              "gives tumour the value 1, but the model gives it 2");
  vision::write_volume(dir / "set/imagesTr/c1_0000.nii.gz", {padded});
  check_fails(dir, "train --images set --out again" + quick, "c1_0000.nii.gz seems not to be CT");
}

TEST_CASE("a case's modalities in one folder are offered as channels") {
  const TempDir dir;
  for (int i = 0; i < 3; ++i) {
    for (const char* name : {"t1", "t1ce", "flair"})
      vision::write_volume(dir / fmt::format("set/c{0}/c{0}_{1}.nii", i, name),
                           {voxels_for(i + (3 * name[2]))});
    vision::write_volume(dir / fmt::format("set/c{0}/c{0}_seg.nii", i), {labels_for(i)});
  }
  check_fails(dir, "check --images set --masks set", "--channel-files=_flair,_t1,_t1ce");
  check_succeeds(dir, "check --images set --masks set --channel-files=_flair,_t1,_t1ce",
                 "have 3 channel(s)");
  check_succeeds(dir, "check --images set --masks set --channel-files=_t1,_flair",
                 "have 2 channel(s)");
  check_fails(dir, "check --images set --masks set --channel-files=_t3,_t4", "ends in");

  check_succeeds(dir, "train --images set --masks set --channel-files=_t1,_flair --out run" + quick,
                 "");
  for (const char* command : {"predict --out other", "evaluate --masks set"})
    check_fails(dir, command + std::string(" --model run --images set --channel-files=_flair,_t1"),
                "the channels are _flair, _t1, but the model takes _t1, _flair");
  check_succeeds(dir, "predict --model run --images set --channel-files=_t1ce,_flair --out other",
                 "Wrote 3 of 3");
}

TEST_CASE("a channel is known by its name in dataset.json, and not by its number") {
  const TempDir dir;
  const auto write_set = [&](const std::string& set, int ct, const std::string& names) {
    for (int i = 0; i < 3; ++i) {
      vision::write_volume(dir / fmt::format("{}/imagesTr/c{}_000{}.nii", set, i, ct),
                           {where(arange(14) > 11, -1000, voxels_for(i)).to(DType::int32)});
      vision::write_volume(dir / fmt::format("{}/imagesTr/c{}_000{}.nii", set, i, 1 - ct),
                           {voxels_for(i + 7)});
      vision::write_volume(dir / fmt::format("{}/labelsTr/c{}.nii", set, i), {labels_for(i)});
    }
    write_file(dir / (set + "/dataset.json"),
               R"({"labels": {"background": 0, "a": 1, "b": 2}, "channel_names": )" + names + "}");
  };
  write_set("first", 0, R"({"0": "CT", "1": "PET"})");
  write_set("second", 1, R"({"0": "pet", "1": "ct"})");
  const std::string reordered = " --channel-files=_0001,_0000";

  check_succeeds(dir, "train --images first --out run" + quick, "--scaling ct");
  std::filesystem::copy(dir / "second/imagesTr", dir / "second/imagesTs");
  for (const char* command :
       {"evaluate --images second", "predict --out other --images second/imagesTs",
        "predict --out other --images second/imagesTs/c0_0000.nii"})
    check_fails(dir, command + std::string(" --model run"),
                "the channels are pet, ct, but the model takes CT, PET");
  const std::string predict = "predict --model run --probabilities --images ";
  check_succeeds(dir, predict + "first/imagesTr --out a", "Wrote 3 of 3");
  check_succeeds(dir, predict + "second/imagesTs --out b" + reordered, "Wrote 3 of 3");
  CHECK(error_of(vision::load_volume(dir / "a/c0.probabilities.nii").voxels,
                 vision::load_volume(dir / "b/c0.probabilities.nii").voxels) == 0);

  check_succeeds(dir, "train --images second --out again" + reordered + quick, "--scaling ct");
  const segment::Description model = segment::describe_model(dir / "again/model.safetensors");
  REQUIRE(model.input.windows.size() == 1);
  CHECK(model.input.windows[0].channel == 0);
  check_succeeds(dir, "evaluate --model again --images second", "On 3");
}
