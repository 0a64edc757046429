// Which images get which masks.

#include "data/pairing.hpp"

#include <filesystem>

#include "data/files.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

namespace fs = std::filesystem;
using segment::Affixes;
using Names = std::vector<std::string>;

/// Pairing goes by names alone, so its files are not real images.
struct Folders {
  /// A name with "{}" in it makes three files, numbered from 1.
  explicit Folders(const Names& names) {
    for (const std::string& name : names) {
      for (int i = 1; i <= 3; ++i) write_file(dir / fmt::format(fmt::runtime(name), i), name);
    }
  }

  void link(const std::string& name, const std::string& target) const {
    fs::create_symlink(target, dir / name);
  }

  [[nodiscard]] segment::Pairing pairing(const Affixes& affixes = {}) const {
    return segment::pair_files(dir / images, dir / masks, affixes);
  }

  [[nodiscard]] Names pairs(const Affixes& affixes = {}) const {
    Names names;
    for (const segment::Pair& pair : pairing(affixes).pairs)
      names.push_back(pair.name.string() + " " +
                      pair.mask.lexically_relative(dir / masks).string());
    return names;
  }

  [[nodiscard]] Names skipped(const std::string& reason, const Affixes& affixes = {}) const {
    segment::Pairing found = pairing(affixes);
    Names names;
    for (const fs::path& path : found.skipped[reason])
      names.push_back(path.lexically_relative(dir / ""));
    return names;
  }

  [[nodiscard]] std::string refusal(const Affixes& affixes = {}) const {
    try {
      return "paired " + pairs(affixes).at(0);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  TempDir dir;
  std::string images = "i";
  std::string masks = "m";
};

struct OneFolder : Folders {
  explicit OneFolder(const Names& names) : Folders(names) { images = masks = ""; }
};

Names numbered(const std::string& form) {
  return {fmt::format(fmt::runtime(form), 1), fmt::format(fmt::runtime(form), 2),
          fmt::format(fmt::runtime(form), 3)};
}

void check_has(const std::string& text, const Names& parts) {
  for (const std::string& part : parts) CHECK_MESSAGE(has(text, part), part, " in ", text);
}

}  // namespace

TEST_CASE("equal stems pair in the order of the paths, and leftovers have reasons") {
  const Folders set({"i/1.png", "i/10.png", "i/x/1.jpg", "i/x-y.png", "i/.hidden.png",
                     "i/__MACOSX/1.png", "m/1.png", "m/100.png", "m/x/1.png", "m/x-y.tif",
                     "m/notes.txt", "m/1.json"});
  CHECK(set.pairs() == Names{"1.png 1.png", "x/1.jpg x/1.png", "x-y.png x-y.tif"});
  CHECK(set.skipped("without a mask") == Names{"i/10.png"});
  CHECK(set.skipped("without an image") == Names{"m/100.png"});
  CHECK(set.skipped("that are not images") == Names{"m/notes.txt", "m/1.json"});
  CHECK(set.pairing().inferred.empty());

  check_has(Folders({"i/a.png", "i/a.jpg", "m/a.png"}).refusal(), {"have the same name"});
  check_has(Folders({"i/a.png"}).refusal(), {"m is not a folder"});
  check_has(Folders({"i/a.png", "m/a.txt"}).refusal(), {"there are no PNG"});
}

TEST_CASE("a suffix that is given may have any case, and the extension") {
  const Folders set({"i/a.jpg", "i/b.jpg", "m/a_Mask.PNG", "m/b_mask.png", "m/a.png"});
  for (const char* suffix : {"_mask", "_MASK.png"}) {
    CHECK(set.pairs({"", "", "", suffix}) == Names{"a.jpg a_Mask.PNG", "b.jpg b_mask.png"});
    CHECK(set.skipped("without the mask suffix", {"", "", "", suffix}) == Names{"m/a.png"});
  }
  check_has(set.refusal({"", "", "", "_gt"}), {"found no pairs"});
  const OneFolder twins({"{}.jpg", "{}.png"});
  check_has(twins.refusal(), {"have the same name", "--mask-suffix"});
  CHECK(twins.pairs({"", "", "", ".png"}) == numbered("{0}.jpg {0}.png"));
}

TEST_CASE("prefixes and suffixes are inferred, as the flags that give the same pairs") {
  struct Case {
    std::string image;
    std::string mask;
    std::string flags;
    Affixes affixes;
  };
  for (const auto& [image, mask, flags, affixes] : std::vector<Case>{
           {"img_00{0}",
            "mask_00{0}",
            "--image-prefix=img_ --mask-prefix=mask_",
            {"img_", "", "mask_", ""}},
           {"2{0}_training",
            "2{0}_manual1",
            "--image-suffix=_training --mask-suffix=_manual1",
            {"", "_training", "", "_manual1"}},
           {"x{0}_sat",
            "x{0}_mask",
            "--image-suffix=_sat --mask-suffix=_mask",
            {"", "_sat", "", "_mask"}},
           {"case_00{0}_0000", "case_00{0}", "--image-suffix=_0000", {"", "_0000", "", ""}},
           {"seq_{0}", "seq_{0}_L", "--mask-suffix=_L", {"", "", "", "_L"}},
           {"image{0}",
            "{0}Label",
            "--image-prefix=image --mask-suffix=Label",
            {"image", "", "", "Label"}},
           {"c{0}", "c{0}/mask", "--mask-suffix=mask", {"", "", "", "mask"}},
           {"ulm/ulm_{0}_19_leftImg8bit",
            "ulm/ulm_{0}_19_gtFine_labelIds",
            "--image-suffix=_leftImg8bit --mask-suffix=_gtFine_labelIds",
            {"", "_leftImg8bit", "", "_gtFine_labelIds"}}}) {
    CAPTURE(image);
    const Folders set({"i/" + image + ".png", "m/" + mask + ".png"});
    const Names expected = numbered(fmt::format("{}.png {}.png", image, mask));
    CHECK(set.pairs() == expected);
    CHECK(set.pairing().inferred == flags);
    CHECK(set.pairs(affixes) == expected);
  }
}

TEST_CASE("names that only resemble each other do not pair") {
  check_has(Folders({"i/{}.png", "m/{}0.png", "m/1{}.png"}).refusal(), {"found no pairs"});
  check_has(Folders({"i/cat{}.png", "m/cats{}.png"}).refusal(), {"found no pairs"});
  check_has(Folders({"i/cat_{}.png", "m/dog_{}.png"}).refusal(),
            {"found no pairs", "--image-prefix=cat_ --mask-prefix=dog_"});
  for (const Names& names : {Names{"i/test_{}.png", "m/train_mask_{}.png"},
                             {"i/img1_{}.png", "m/mask2_{}.png"},
                             {"i/IMG_{}.png", "m/DSC_{}.png"},
                             {"i/train/{}.png", "m/val/{}.png"},
                             {"i/{}_mask.png", "m/{}.png"},
                             {"i/a_1.png", "i/b_2.png", "i/c_3.png", "m/mask_{}.png"}})
    check_has(Folders(names).refusal(), {"found no pairs"});

  const Folders set({"i/a{}.png", "i/a11.png", "m/a{}_m.png", "m/a1_1_m.png", "m/a111_m.png"});
  CHECK(set.pairs() == numbered("a{0}.png a{0}_m.png"));
  CHECK(Folders({"i/a_{}.png", "i/b_{}.png", "m/a_{}_gt.png"}).pairs() ==
        numbered("a_{0}.png a_{0}_gt.png"));
  // One name in common does not hide the rule of the others.
  CHECK(Folders({"i/{}.png", "i/logo.png", "m/{}_gt.png", "m/logo.png"}).pairs() ==
        numbered("{0}.png {0}_gt.png"));
}

TEST_CASE("several good pairings are refused, with the flags of each") {
  const Folders city({"i/u_{}_leftImg8bit.png", "m/u_{}_gtFine_color.png",
                      "m/u_{}_gtFine_labelIds.png", "m/u_{}_gtFine_instanceIds.png"});
  for (const std::string kind : {"color", "labelIds", "instanceIds"})
    check_has(city.refusal(), {"--image-suffix=_leftImg8bit --mask-suffix=_gtFine_" + kind});
  CHECK(city.pairs({"", "", "", "_gtFine_labelIds"}) ==
        numbered("u_{0}_leftImg8bit.png u_{0}_gtFine_labelIds.png"));

  check_has(OneFolder({"{}.png", "{}_mask1.png", "{}_mask2.png"}).refusal(),
            {"several ways", "--mask-suffix=_mask1", "--mask-suffix=_mask2"});
  check_has(Folders({"i/{}.png", "m/Ann B/{}.png", "m/Jo/{}.png"}).refusal(),
            {"--mask-prefix='Ann B/'", "--mask-prefix=Jo/"});
  check_has(OneFolder({"c{}/t1.png", "c{}/flair.png", "c{}/seg.png"}).refusal(),
            {"--image-suffix=t1", "--image-suffix=flair"});
}

TEST_CASE("one file for each channel is read so if nnU-Net numbers them, and otherwise offered") {
  const Folders set({"i/case_{}_0000.png", "i/case_{}_0001.png", "m/case_{}.png"});
  CHECK(set.pairs() == numbered("case_{0}_0000.png case_{0}.png"));
  CHECK(set.pairs({"", "_0001", "", ""}) == numbered("case_{0}_0001.png case_{0}.png"));
  check_has(Folders({"i/c{}_0000.png", "i/c2_0001.png", "m/c{}.png"}).refusal(),
            {"no file for its channel _0001"});
  check_has(Folders({"i/c{}_w1.png", "i/c{}_w2.png", "m/c{}.png"}).refusal(),
            {"one file for each channel", "--channel-files=_w1,_w2", "--image-suffix=_w2"});
}

TEST_CASE("in one folder, words tell the masks from the images") {
  CHECK(OneFolder({"{}.jpg", "{}_mask.png"}).pairs() == numbered("{0}.jpg {0}_mask.png"));
  CHECK(OneFolder({"scan_{}.png", "gt_{}.png"}).pairs() == numbered("scan_{0}.png gt_{0}.png"));
  CHECK(OneFolder({"{}_image.png", "{}_gt.png"}).pairs() == numbered("{0}_image.png {0}_gt.png"));
  CHECK(OneFolder({"c{}/image.png", "c{}/mask.png"}).pairs() ==
        numbered("c{0}/image.png c{0}/mask.png"));
  CHECK(OneFolder({"images/t/{}.png", "labels/t/{}.png"}).pairs() ==
        numbered("images/t/{0}.png labels/t/{0}.png"));
  CHECK(OneFolder({"Tile {}/images/a.jpg", "Tile {}/masks/a.png"}).pairs() ==
        numbered("Tile {0}/images/a.jpg Tile {0}/masks/a.png"));
  const OneFolder grid({"a_{}.png", "b_{}.png", "a_{}_seg.png", "b_{}_seg.png"});
  CHECK(grid.pairs().size() == 6);
  CHECK(grid.pairing().inferred == "--mask-suffix=_seg");

  check_has(OneFolder({"{}.png", "{}_img.png"}).refusal(), {"pass --image-suffix=_img"});
  const OneFolder unclear({"{}.png", "{}_b.png"});
  check_has(unclear.refusal(), {"pass --mask-suffix=_b"});
  CHECK(unclear.pairs({"", "", "", "_b"}) == numbered("{0}.png {0}_b.png"));
}

TEST_CASE("one folder may hold the other, by a link too") {
  Folders set({"i/{}.png", "i/inner/{}.png", "m/{}.png", "j/{}.png"});
  set.masks = "i/inner";
  CHECK(set.pairs() == numbered("{0}.png {0}.png"));
  CHECK(set.pairing().skipped.empty());
  std::swap(set.images, set.masks);
  CHECK(set.pairing().skipped.empty());

  set.link("j/linked", "../m");
  set.images = "j";
  for (const char* masks : {"j/linked", "m"}) {
    set.masks = masks;
    CHECK(set.pairs() == numbered("{0}.png {0}.png"));
    CHECK(set.pairing().skipped.empty());
  }
  CHECK(segment::is_within(set.dir / "j/linked/1.png", set.dir / "j/"));
  CHECK(segment::is_within(set.dir / "j/linked", set.dir / "m"));
  CHECK(!segment::is_within(set.dir / "j/../i", set.dir / "j"));
}

TEST_CASE("links are followed, and no image is listed twice") {
  const Folders set({"far/{}.png", "i/z/a.png", "m/x/1.png", "m/x/2.png", "m/z/a.png"});
  set.link("i/x", "../far");
  set.link("i/y", "../far");
  set.link("i/a", "z");
  set.link("i/b.png", "z/a.png");
  set.link("i/up", "..");
  set.link("far/back", "../i");
  set.link("i/gone.png", "nowhere");
  set.link("i/loop", "loop");
  set.link("m/x/3.png", "2.png");
  CHECK(set.pairs() ==
        Names{"x/1.png x/1.png", "x/2.png x/2.png", "x/3.png x/3.png", "z/a.png z/a.png"});
  CHECK(set.skipped("without a mask").empty());
  CHECK(set.skipped("that link to nothing") == Names{"i/gone.png", "i/loop"});
  CHECK(set.skipped("that link to images already listed") == Names{"i/b.png"});
  CHECK(segment::find_images(set.dir / "far/1.png", {}).contains("1"));

  const Folders itself({"m/a.png"});
  itself.link("i/a.png", "../m/a.png");
  check_has(itself.refusal(), {"are one file"});
}

TEST_CASE("names pair whatever their Unicode form, and other bytes are kept") {
  const Folders set({"i/caf\u00e9.png", "m/cafe\u0301.png", "i/\xff/\ud55c.png",
                     "m/\xff/\u1112\u1161\u11ab.png", "i/\xe9.png", "m/\xe8.png"});
  CHECK(set.pairs() ==
        Names{"caf\u00e9.png cafe\u0301.png", "\xff/\ud55c.png \xff/\u1112\u1161\u11ab.png"});
}

TEST_CASE("a rule is found among thousands of names that share their parts") {
  Names names;
  for (int i = 0; i < 1000; ++i) {
    const std::string key = fmt::format("p{}_{}_{}", i / 100, i / 10 % 10, i % 10);
    names.insert(names.end(), {"img_" + key + ".png", "mask_" + key + ".png"});
  }
  const segment::Pairing pairing = OneFolder(names).pairing();
  CHECK(pairing.pairs.size() == 1000);
  CHECK(pairing.inferred == "--image-prefix=img_ --mask-prefix=mask_");
}

TEST_SUITE_END();
