// LabelMe's and COCO's annotations, as masks.

#include <nlohmann/json.hpp>
#include <spool/vision.hpp>

#include "data/pairing.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

using Json = nlohmann::json;
using Labels = std::map<std::string, std::int64_t>;
using Names = std::vector<std::string>;

Json labelme(const std::string& shapes, int height = 6, int width = 8) {
  return {{"shapes", Json::parse("[" + shapes + "]")},
          {"imageHeight", height},
          {"imageWidth", width},
          {"imageData", "AAAA"},
          {"flags", {{"checked", true}}}};
}

/// One image, a.png, with the id 7.
Json coco(const std::string& annotations, int height = 6, int width = 8) {
  Json file = Json::parse(R"({"categories": [{"id": 3, "name": "cat"}, {"id": 9, "name": "dog"},
                                             {"id": 1, "name": "Background"}]})");
  file["images"] = {{{"id", 7}, {"file_name", "a.png"}, {"height", height}, {"width", width}}};
  file["annotations"] = Json::parse("[" + annotations + "]");
  for (Json& annotation : file["annotations"]) annotation.emplace("image_id", 7);
  return file;
}

std::string coco_listing(const Names& names) {
  Json file = coco("");
  file["images"].clear();
  for (const std::string& name : names)
    file["images"].push_back({{"id", name}, {"file_name", name}});
  return file.dump();
}

std::shared_ptr<const segment::Annotation> read(const Json& json) {
  const TempDir dir;
  write_file(dir / "a.json", "\xEF\xBB\xBF" + json.dump());
  return segment::read_annotations(dir / "a.json").entries.at(0).annotation;
}

Tensor draw(const Json& json) { return read(json)->draw({{"cat", 1}, {"dog", 2}}, {2, 3}); }

/// Rows of "." for the background and "?" for what is ignored.
std::string picture(const Json& json) {
  const Tensor mask = draw(json);
  std::string text;
  std::int64_t count = 0;
  for (const std::int64_t value : integers(mask)) {
    if (count > 0 && count % mask.size(1) == 0) text += ' ';
    text += std::string_view("?.12").at(value + 1);
    ++count;
  }
  return text;
}

std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was refused";
}

void check_refused(const Json& json, const std::string& part) {
  const std::string text = refusal([&] { static_cast<void>(draw(json)); });
  CHECK_MESSAGE((has(text, "a.json") && has(text, part)), text);
}

/// Each image's name, and its mask's file name.
Names pairs(const std::string& images, const std::string& masks, const std::string& suffix = "") {
  Names names;
  for (const segment::Pair& pair : segment::pair_files(images, masks, {"", "", "", suffix}).pairs) {
    CHECK((pair.annotation != nullptr) == (pair.mask.extension() == ".json"));
    names.push_back(pair.name.string() + " " + pair.mask.filename().string());
  }
  return names;
}

std::string base64(const std::string& bytes) {
  std::string bits;
  for (const unsigned char byte : bytes) bits += fmt::format("{:08b}", byte);
  std::string text;
  for (std::size_t at = 0; at < bits.size(); at += 6) {
    text += "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[std::stoi(
        (bits.substr(at, 6) + "0000").substr(0, 6), nullptr, 2)];
  }
  return text + std::string((4 - (text.size() % 4)) % 4, '=');
}

}  // namespace

TEST_CASE("LabelMe's shapes are drawn in order, with their outlines") {
  const Json file = labelme(R"(
      {"label": "cat", "points": [[0, 0], [5, 0], [0, 5]]},
      {"label": "dog", "shape_type": "rectangle", "points": [[20, 3.9], [3.2, 2]]},
      {"label": "_background_", "shape_type": "rectangle", "points": [[1, 1], [1, 1]]},
      {"label": "__ignore__", "shape_type": null, "points": [[6, 5], [9, 5], [9, 9]]})");
  CHECK(picture(file) == "111111.. 1.111... 11122222 11122222 11...... 1.....??");
  CHECK(read(file)->labels() == Labels{{"cat", 0}, {"dog", 0}});
  CHECK(read(file)->is_upright());
  CHECK(picture(Json::parse(R"({"shapes": []})")) == "... ...");
}

TEST_CASE("LabelMe's circles, points and lines have their areas") {
  const auto area = [](const std::string& type, const std::string& points) {
    const std::string shape = R"({"label": "cat", "shape_type": ")" + type + R"(", "points": )";
    return sum(draw(labelme(shape + points + "}", 100, 100))).item<double>();
  };
  // To the far side of the outline, a radius is half a pixel more. Lines are 10 wide.
  CHECK(area("circle", "[[50, 50], [68, 74]]") ==
        doctest::Approx(3.1416 * 30.5 * 30.5).epsilon(0.01));
  CHECK(area("point", "[[50, 50]]") == doctest::Approx(3.1416 * 5.5 * 5.5).epsilon(0.03));
  CHECK(area("line", "[[10, 50], [89, 50]]") == 80 * 10);
  CHECK(area("linestrip", "[[10, 50], [49, 50], [49, 89]]") == (2 * 40 * 10) - (5 * 6));
  CHECK(area("circle", "[[50, 50], [1e9, 0]]") == 100 * 100);
  CHECK(area("line", "[[-1e9, 50], [1e9, 50]]") == 100 * 10);
}

TEST_CASE("a LabelMe mask is placed in its box") {
  const std::string png =
      base64(vision::encode_png(tensor<std::uint8_t>({1, 0, 255, 0, 1, 1}).reshape({2, 3})));
  const std::string shape = R"({"label": "dog", "shape_type": "mask", "mask": ")" + png + "\", ";
  CHECK(picture(labelme(shape + R"("points": [[2, 1], [4, 2]]})", 3, 4)) == ".... ..2. ...2");
  check_refused(labelme(shape + R"("points": [[0, 0], [7, 5]]})"), "not the size of its box");
}

TEST_CASE("COCO's polygons and run lengths are what pycocotools draws") {
  const Json polygons = coco(R"({"category_id": 3, "segmentation": [[2, 1, 7, 1, 7, 4, 2, 4],
                                                                    [0, 3, 3, 3, 3, 9, 0, 9]]})");
  CHECK(picture(polygons) == "........ ..11111. ..11111. 1111111. 111..... 111.....");
  CHECK(read(polygons)->labels() == Labels{{"cat", 3}});
  CHECK(!read(polygons)->is_upright());
  CHECK(picture(coco(R"({"category_id": 9, "iscrowd": 1,
                         "segmentation": {"size": [2, 3], "counts": [0, 1, 2, 2, 1]}})",
                     2, 3)) == "2.2 .2.");

  // The text is pycocotools' encoding of `meant`.
  const Tensor y = arange(40).reshape({40, 1});
  const Tensor x = arange(50).reshape({1, 50});
  const Tensor hole = (y >= 10) & (y < 12) & (x >= 4) & (x < 6);
  const Tensor meant = ((y >= 3) & (y < 38) & (x >= 2) & (x < 9) & (hole == false)) |
                       ((x >= 30) & (x < 32)) | ((y == 39) & (x == 49));
  const Json packed = coco(R"({"category_id": 3, "segmentation": {"size": [40, 50],
                               "counts": "c2S1500TOMc03]OMc0390000Uj0]1ULaM"}})",
                           40, 50);
  CHECK(integers(draw(packed)) == integers(meant.to(DType::int32)));
}

TEST_CASE("smaller COCO regions go on top, and a background category is no label") {
  const Json file = coco(R"(
      {"category_id": 1, "segmentation": [[0, 0, 1, 0, 1, 1, 0, 1]]},
      {"category_id": 9, "area": 99, "segmentation": {"size": [2, 3], "counts": [4, 2]}},
      {"category_id": 3, "segmentation": [[0, 0, 3, 0, 3, 2, 0, 2]]})",
                         2, 3);
  CHECK(picture(file) == ".12 112");
  CHECK(read(file)->labels() == Labels{{"cat", 3}, {"dog", 9}});
  CHECK(picture(coco("", 1, 2)) == "..");
}

TEST_CASE("annotations that cannot be drawn are refused by the file's name") {
  check_refused(labelme(R"({"label": "cat", "shape_type": "cube", "points": []})"), "\"cube\"");
  check_refused(labelme(R"({"label": "cat", "points": [[0, 0], [1, 1]]})"), "has 2 points");
  check_refused(labelme(R"({"label": "cat", "points": [[0, 0], [1, 1], [1e30, 0]]})"), "1e+30");
  check_refused(labelme(R"({"label": "cat", "points": [[0, 0], [1, 1], [null, 0]]})"), "null");
  check_refused(labelme(R"({"points": [[0, 0], [1, 1], [1, 0]]})"), "label");
  check_refused(labelme("", 100000, 100000), "100000x100000");
  check_refused(coco("", -1, 5), "5x-1");
  for (const auto& [outline, part] : std::map<std::string, std::string>{
           {"[]", "only a box"},
           {"[[0, 0, 1, 1, 2]]", "x and y"},
           {R"({"size": [6, 8], "counts": [4, 2]})", "do not fill"},
           {R"({"size": [6, 8], "counts": [50, -2]})", "run of -2"},
           {R"({"size": [8, 6], "counts": [48]})", "another size"},
           {R"({"size": [6, 8], "counts": "oooooooooooooooooo"})", "damaged"},
           {R"({"size": [6, 8], "counts": "`"})", "cut short"}})
    check_refused(coco(R"({"category_id": 3, "segmentation": )" + outline + "}"), part);
  check_refused(coco(R"({"category_id": 3, "bbox": [0, 0, 2, 2]})"), "only a box");
  const std::string triangle = R"("segmentation": [[0, 0, 1, 0, 1, 1]]})";
  check_refused(coco(R"({"category_id": 4, )" + triangle), "unlisted category 4");
  check_refused(coco(R"({"category_id": 3, "image_id": 8, )" + triangle), "unlisted image 8");
}

TEST_CASE("LabelMe files pair by stem, beside the images or their copies") {
  const TempDir dir;
  for (const std::string name : {"i/a", "i/b", "copy/a", "copy/b"}) {
    write_file(dir / (name + ".jpg"), "photo");
    write_file(dir / (name + ".json"), labelme("").dump());
  }
  write_file(dir / "i/c.jpg", "");
  write_file(dir / "i/settings.json", "{");
  const Names expected = {"a.jpg a.json", "b.jpg b.json"};
  CHECK(pairs(dir / "i", dir / "i") == expected);
  CHECK(pairs(dir / "i", dir / "copy") == expected);

  for (const std::string name : {"a", "b"}) write_file(dir / ("i/" + name + "_mask.png"), "drawn");
  CHECK(
      has(refusal([&] { pairs(dir / "i", dir / "i"); }), "--mask-suffix=_mask.png for the masks"));
  CHECK(pairs(dir / "i", dir / "i", ".json") == expected);
  CHECK(pairs(dir / "i", dir / "i", "_mask.png") == Names{"a.jpg a_mask.png", "b.jpg b_mask.png"});

  for (const std::string& text :
       Names{R"({"shapes": [{"points": [[NaN)", "", std::string(9999, '[')}) {
    write_file(dir / "copy/b.json", text);
    CHECK(has(refusal([&] { pairs(dir / "i", dir / "copy"); }), "copy/b.json cannot be read"));
  }
}

TEST_CASE("JSON files that are not annotations are leftovers") {
  const TempDir dir;
  write_file(dir / "i/a.jpg", "");
  write_file(dir / "m/a.png", "drawn");
  write_file(dir / "m/a.json", R"({"images": [{"camera": 1}], "shapes": 3})");
  write_file(dir / "m/b.json", "[1, ");
  write_file(dir / "m/c.json", "[1, [2], {}]");
  CHECK(pairs(dir / "i", dir / "m") == Names{"a.jpg a.png"});
  CHECK(segment::pair_files(dir / "i", dir / "m", {}).skipped.at("that are not images").size() ==
        3);
}

TEST_CASE("a COCO file finds its images by path, or else by a unique name") {
  const TempDir dir;
  for (const std::string name : {"x/a.jpg", "y/a.jpg", "z/a.jpg", "y/b.jpg", "unlisted.jpg"})
    write_file(dir / ("i/" + name), "");
  const std::string listing = coco_listing({"x/a.jpg", R"(C:\set\y\a.jpg)", "b.jpg", "gone.jpg"});
  write_file(dir / "i/_.json", listing);
  const Names expected = {"x/a.jpg _.json", "y/a.jpg _.json", "y/b.jpg _.json"};
  CHECK(pairs(dir / "i", dir / "i") == expected);
  CHECK(pairs(dir / "i", dir / "i/_.json") == expected);
  CHECK(pairs(dir / "i/x", dir / "i/_.json") == Names{"a.jpg _.json"});
  const auto skipped = segment::pair_files(dir / "i", dir / "i", {}).skipped;
  CHECK(skipped.size() == 2);
  CHECK(skipped.at("without a mask").size() == 2);
  CHECK(skipped.at("without an image").at(0) == "gone.jpg");

  const auto refusal_of = [&](const std::string& text) {
    write_file(dir / "m/c.json", text);
    return refusal([&] { pairs(dir / "i", dir / "m"); });
  };
  CHECK(has(refusal_of(coco_listing({"a.jpg"})), "which could be"));
  CHECK(has(refusal_of(coco_listing({"train/b.jpg", "val/b.jpg"})), "either could be"));
  CHECK(has(refusal_of(coco_listing({"gone.jpg"})), "found no pairs"));
  CHECK(has(refusal_of(listing.substr(0, 40)), "c.json cannot be read"));
  write_file(dir / "m/d.json", listing);
  CHECK(has(refusal_of(listing), "has 2 COCO files"));
}

TEST_SUITE_END();
