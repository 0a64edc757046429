// The files are from fixtures/make_volumes.py. Most count from 0 in 3 slices of 5 rows of 6.

#include <spool/vision.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("vision");

using vision::VolumeFormat;

namespace {

std::string volume(const std::string& name) { return fixture("volumes/" + name); }

Tensor affine_of(const vision::VolumeGrid& grid) {
  Reals numbers;
  for (const auto& row : grid.affine) numbers.insert(numbers.end(), row.begin(), row.end());
  return tensor(numbers, {3, 4});
}

const Tensor& counting() {
  static const Tensor voxels = arange(180).reshape({2, 3, 5, 6}).to(DType::int32);
  return voxels;
}

std::string with_replaced(std::string bytes, const std::string& part, const std::string& by) {
  return bytes.replace(bytes.find(part), part.size(), by);
}

}  // namespace

TEST_CASE("volumes are read as nibabel, pynrrd and tifffile read them") {
  const StateDict expected = io::load(volume("expected.safetensors"));
  for (const auto& entry : expected) {
    const std::string& name = entry.first;
    if (name.ends_with("/affine")) continue;
    CAPTURE(name);
    CHECK(vision::is_volume(volume(name)));
    const vision::Volume read = vision::load_volume(volume(name));
    CHECK(error_of(read.voxels, entry.second) < 1e-6);
    CHECK(error_of(affine_of(read.grid), expected.at(name + "/affine")) < 1e-6);
    CHECK(vision::read_volume_grid(volume(name)).affine == read.grid.affine);
  }
}

TEST_CASE("a grid tells what its file does not say") {
  const auto grid = [](const char* name) { return vision::read_volume_grid(volume(name)); };
  CHECK(grid("plain.nii").has_orientation);
  CHECK(!grid("nowhere.nii.gz").has_orientation);
  CHECK(!grid("nowhere.nii.gz").has_spacing);
  CHECK(!grid("pages.tif").has_spacing);
  CHECK(grid("spacings.nrrd").has_spacing);
  CHECK(!grid("spacings.nrrd").has_orientation);
  CHECK(grid("imagej.tif").unit == 1e-3);
  CHECK(grid("slices.ome.tif").unit == 1e-3);
  CHECK(!grid("plain.nii").unit);
  CHECK(grid("two.nii.gz").format == VolumeFormat::nifti2);
}

TEST_CASE("an image is no volume, and a volume is no image") {
  CHECK(!vision::is_volume(fixture("rgba.png")));
  CHECK(!vision::is_volume(fixture("images.idx.gz")));
  REFUSES(FileError, "is an image, not a volume", vision::load_volume(fixture("rgba.png")));
  REFUSES(FileError, "read it with load_volume", vision::load_image(volume("plain.nii")));
  REFUSES(FileError, "read it with load_volume", vision::load_image(volume("imagej.tif")));
}

TEST_CASE("axes that could be read in two ways are refused") {
  REFUSES(FileError, "more than one axis", vision::load_volume(volume("refused_five.nii.gz")));
  REFUSES(FileError, "NIfTI type 32", vision::load_volume(volume("refused_complex.nii.gz")));
  REFUSES(FileError, "has 4 axes", vision::load_volume(volume("refused_four.nrrd")));
  REFUSES(FileError, "depth and time", vision::load_volume(volume("refused_times.tif")));
  REFUSES(FileError, "name its axes", vision::load_volume(volume("refused_unnamed.tif")));
}

TEST_CASE("a mask that was saved with scaling has its whole numbers") {
  const vision::Mask mask = vision::read_volume_mask(volume("scaled_mask.nii.gz"));
  CHECK(error_of(mask.values, remainder(counting().select(0, 0), 3)) == 0);
  REFUSES(FileError, "only whole numbers", vision::read_volume_mask(volume("scaled.nii.gz")));
  REFUSES(FileError, "2 bands that differ", vision::read_volume_mask(volume("two.nii.gz")));
}

TEST_CASE("what is written is read again, in every format") {
  const TempDir dir;
  for (const std::string source : {"qform.nii.gz", "two.nii.gz", "gzip.nrrd", "spacings.nrrd",
                                   "imagej.tif", "channels.ome.tif", "pages.tif"}) {
    const vision::VolumeGrid grid = vision::read_volume_grid(volume(source));
    for (const std::string name : {"a.nii", "a.nii.gz", "a.nrrd", "a.tif", "a.ome.tif"}) {
      for (const Tensor& voxels :
           {counting(), counting().slice(0, 1).to(DType::uint8), counting() * -0.5}) {
        INFO(source, " ", name, " ", to_string(voxels.dtype()));
        vision::write_volume(dir / name, {.voxels = voxels, .grid = grid, .comment = "a note"});
        const vision::Volume read = vision::load_volume(dir / name);
        CHECK(error_of(read.voxels, voxels) == 0);
        CHECK(read.comment == "a note");
        CHECK(read.grid.has_spacing == grid.has_spacing);
        CHECK(read.grid.unit.value_or(1) == grid.unit.value_or(1));
        CHECK(read.grid.spacing()[2] == doctest::Approx(grid.spacing()[2]));
        if (!name.ends_with("tif")) CHECK(error_of(affine_of(read.grid), affine_of(grid)) < 1e-6);
      }
    }
  }
}

TEST_CASE("a NIfTI keeps both of its forms, until its affine is changed") {
  const TempDir dir;
  vision::Volume read = vision::load_volume(volume("plain.nii"));
  const auto forms = [](const std::string& path) { return read_file(path).substr(252, 76); };
  vision::write_volume(dir / "same.nii", read);
  CHECK(forms(dir / "same.nii") == forms(volume("plain.nii")));
  read.grid.affine[0][3] = 77;
  vision::write_volume(dir / "moved.nii", read);
  CHECK(vision::read_volume_grid(dir / "moved.nii").affine[0][3] == 77);
}

TEST_CASE("a volume that cannot be written is refused") {
  const TempDir dir;
  REFUSES(ValueError, "does not end in", vision::write_volume(dir / "a.png", {counting()}));
  REFUSES(ShapeError, "must be [D, H, W]", vision::write_volume(dir / "a.nii", {ones({2, 2})}));
  REFUSES(ShapeError, "the grid has the size",
          vision::write_volume(dir / "a.nii", {counting(), {.size = {6, 5, 3}}}));
  REFUSES(ValueError, "independent axes",
          vision::write_volume(dir / "a.nii", {counting(), {.affine = {}}}));
  REFUSES(
      ValueError, "79 bytes",
      vision::write_volume(dir / "a.nii", {.voxels = counting(), .comment = std::string(80, 'a')}));
  CHECK(dir.file_count() == 0);
}

TEST_CASE("a volume that is cut short or lies is refused before memory is taken") {
  const TempDir dir;
  const auto load = [&](const std::string& bytes) {
    write_file(dir / "file", bytes);
    return vision::load_volume(dir / "file");
  };
  for (const std::string name : {"plain.nii", "two.nii.gz", "raw.nrrd", "gzip.nrrd", "bzip2.nrrd",
                                 "ascii.nrrd", "one_directory.tif"}) {
    CAPTURE(name);
    const std::string bytes = read_file(volume(name));
    REFUSES(FileError, "file", load(bytes.substr(0, bytes.size() - 5)));
  }
  const std::string nrrd = read_file(volume("gzip.nrrd"));
  REFUSES(FileError, "cut short", load(with_replaced(nrrd, "6 5 3", "1000 1000 1000")));
  REFUSES(FileError, "over the limit", load(with_replaced(nrrd, "6 5 3", "9000 9000 9000")));
  REFUSES(FileError, "more data", load(with_replaced(nrrd, "6 5 3", "6 5 2")));
  for (const char* other : {"../secret", "/etc/passwd"})
    REFUSES(FileError, "outside its own folder",
            load(with_replaced(read_file(volume("detached.nhdr")), "detached.raw.gz", other)));
}
