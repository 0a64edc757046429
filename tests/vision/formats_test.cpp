// The files are from fixtures/make_images.py.

#include <filesystem>
#include <spool/vision.hpp>
#include <sstream>

#include "support.hpp"

TEST_SUITE_BEGIN("vision");

namespace {

std::string image(const std::string& name) { return fixture("images/" + name); }

}  // namespace

TEST_CASE("each format is read as its writer reads it, whatever the file is called") {
  const TempDir dir;
  for (const auto& entry : io::load(image("expected.safetensors"))) {
    INFO(entry.first);
    const std::string path = dir / "ünnamed.png";
    write_file(path, read_file(image(entry.first)));
    CHECK(vision::is_image(path));
    const Tensor pixels = vision::read_image(path);
    CHECK(pixels.dtype() == entry.second.dtype());
    CHECK(pixels.is_contiguous());
    // Decoders may round these differently.
    const bool is_rounded = has(entry.first, "jp") || has(entry.first, "ycbcr");
    CHECK(error_of(pixels, entry.second) <= (is_rounded ? 0.01 : 0));
    CHECK(vision::read_image(path, {vision::ImageMode::rgb}).size(0) == 3);
    CHECK(vision::read_image(path, {vision::ImageMode::gray}).size(0) == 1);
  }
  CHECK(!vision::is_image(image("pngsuite.txt")));
  CHECK(!vision::is_image(dir / "absent"));
}

TEST_CASE("masks of each format") {
  const auto first_three = [](const char* name) {
    return integers(vision::read_mask(image(name)).values.select(0, 0).slice(0, 0, 3));
  };
  CHECK(first_three("palette.tif") == Integers{0, 1, 2});
  CHECK(vision::read_mask(image("palette.tif")).format.palette.at(2) == 0x102030);
  CHECK(first_three("palette.gif") == Integers{0x0000FF, 0xFF0000, 0x102030});
  CHECK(first_three("palette.bmp") == Integers{0x0000FF, 0xFF0000, 0x102030});
  CHECK(first_three("fax.tif") == Integers{0, 1, 1});
  CHECK(first_three("narrow16.tif") == Integers{127, 129, 131});
  CHECK(amax(vision::read_image(image("narrow16.tif"))).item<int>() == 1045);
  CHECK(vision::read_mask(image("mask.jpeg")).is_lossy);
  REFUSES(FileError, "whole numbers", vision::read_mask(image("float.tif")));
  REFUSES(FileError, "16-bit colours", vision::read_mask(image("tiles.tif")));
}

TEST_CASE("a stack is read only by the page") {
  REFUSES(FileError, "is a stack of 2 pages", vision::read_image(image("stack.tiff")));
  CHECK(integers(vision::read_image(image("stack.tiff"), {.page = 1})) == Integers{4, 5, 6, 7});
  REFUSES(FileError, "has no page 2", vision::read_image(image("stack.tiff"), {.page = 2}));
}

TEST_CASE(
    "a file that is cut anywhere is refused or whole, and one that is changed never crashes") {
  const TempDir dir;
  auto files = io::load(image("expected.safetensors"));
  files.merge(io::load(image("bands.safetensors")));
  for (const auto& entry : files) {
    if (entry.first.starts_with("turned") && entry.first != "turned6.jpg") continue;
    const std::string good = read_file(image(entry.first));
    const Tensor whole = vision::read_image(image(entry.first));
    const auto read = [&](const std::string& bytes) {
      write_file(dir / "image", bytes);
      try {
        return vision::read_image(dir / "image");
      } catch (const FileError&) {
        return Tensor();
      }
    };
    for (std::size_t at = 0; at < good.size(); at += at < 200 || at + 200 > good.size() ? 1 : 7) {
      INFO(entry.first, " at ", at);
      const Tensor cut = read(good.substr(0, at));
      if (cut.defined()) CHECK(error_of(cut, whole) == 0);
      std::string changed = good;
      changed[at] = static_cast<char>(~changed[at]);
      const Tensor other = read(changed);
      if (other.defined()) CHECK(other.numel() < 100'000'000);
    }
  }
}

TEST_CASE("a header that lies about the size is refused before memory is taken") {
  const TempDir dir;
  const auto with = [&](const char* name, const std::string& before, const std::string& after) {
    std::string bytes = read_file(image(name));
    write_file(dir / name, bytes.replace(bytes.find(before), before.size(), after));
    return vision::read_image(dir / name);
  };
  using namespace std::string_literals;
  cpu::empty_cache();
  const std::size_t before = cpu::memory_stats().peak_bytes;
  REFUSES(FileError, "too short to hold 30000x30000", with("gray.jpg", "\0\x12\0\x15"s, "u0u0"));
  REFUSES(FileError, "over the limit", with("palette.gif", "\x15\0\x12\0"s, "\xFF\xFF\xFF\xFF"));
  REFUSES(FileError, "too short to hold", with("rgb.bmp", "\x15\0\0\0\x12\0"s, "0u\0\0000u"s));
  REFUSES(FileError, "too short to hold", with("runs8.bmp", "\7\0\0\0\5\0"s, "0u\0\0000u"s));
  REFUSES(FileError, "too short to hold", with("os2.bmp", "\7\0\5\0"s, "0u0u"s));
  REFUSES(FileError, "too short to hold",
          with("sparse_strips.tif", "\1\0\0\0\6\0\0\0"s, "\1\0\0\0\0\0\0\x10"s));
  REFUSES(FileError, "Incorrect count",
          with("sparse_strips.tif", "\1\1\4\0\1\0\0\0\4"s, "\1\1\4\0\1\0\0\0\x09"s));
  REFUSES(FileError, "too short to hold",
          with("float.tif", "\1\0\0\0\x15\0\0\0"s, "\1\0\0\0\0\0\0\1"s));
  CHECK(cpu::memory_stats().peak_bytes == before);
}

TEST_CASE("every image of PngSuite is what an independent decoder finds" * NEEDS_DATA("pngsuite")) {
  std::istringstream lines(read_file(image("pngsuite.txt")));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const std::string name = line.substr(0, line.find(' '));
    const Tensor pixels = vision::read_image(shared_data("pngsuite/" + name));
    const Tensor checksum = sum(pixels.flatten() * (square(arange(pixels.numel())) + 1));
    CHECK(fmt::format("{} {} {}", name, pixels.shape(), checksum.item<std::int64_t>()) == line);
  }
  CHECK(count == 161);
}

TEST_CASE("a photograph is the same in all eight orientations" * NEEDS_DATA("exif")) {
  const auto read = [](int i) {
    return vision::read_image(shared_data(fmt::format("exif/Landscape_{}.jpg", i)))
        .to(DType::float32);
  };
  const Tensor first = read(1);
  for (int i = 2; i <= 8; ++i) CHECK(mean(abs(read(i) - first)).item<double>() < 5);
  CHECK(mean(abs(flip(first, 2) - first)).item<double>() > 20);
}

TEST_SUITE_END();
