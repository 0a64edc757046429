// COCO's files: one for all the images, with regions as polygons or as run lengths.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "data/formats.hpp"
#include "data/names.hpp"
#include "data/raster.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Json = nlohmann::json;

struct Outline {
  std::string category;  ///< Its id, until the categories have been read, and then its name.
  std::vector<std::vector<Point>> polygons = {};
  /// The lengths of runs down the columns of `size`: outside, inside, outside and so on.
  std::vector<std::uint32_t> runs = {};
  std::optional<Shape> size = std::nullopt;
  double area = 0;  ///< Measured, since a file's own figure may be its box's, or missing.
};

/// Tools write ids as numbers or as text, sometimes both in one file.
std::string id_of(const Json& id) {
  return id.is_string() ? id.get<std::string>() : fmt::format("{}", id.get<std::int64_t>());
}

void add_run(std::vector<std::uint32_t>& runs, double length) {
  if (!(length >= 0 && length <= most_drawn) || length != std::floor(length))
    refuse(fmt::format("it has a run of {} pixels", length));
  runs.push_back(static_cast<std::uint32_t>(length));
}

/// Each character, less 48, has five bits of a signed number, lowest first, and a sixth that says
/// whether more follow. From the fourth on, a number is the difference from the run two before.
std::vector<std::uint32_t> decompress_runs(const std::string& text) {
  std::vector<std::uint32_t> runs;
  std::int64_t number = 0;
  std::int64_t place = 1;
  for (const unsigned char c : text) {
    const int digit = c - 48;
    if (digit < 0 || digit >= 64 || place > most_drawn) refuse("its run lengths are damaged");
    number += digit % 32 * place;
    place *= 32;
    if (digit >= 32) continue;
    if (digit >= 16) number -= place;
    if (runs.size() > 2) number += runs[runs.size() - 2];
    add_run(runs, static_cast<double>(number));
    number = 0;
    place = 1;
  }
  if (place != 1) refuse("its run lengths are cut short");
  return runs;
}

void read_runs(const Json& encoded, Outline& region) {
  const Json& counts = encoded.at("counts");
  if (counts.is_string()) {
    region.runs = decompress_runs(counts);
  } else {
    for (const Json& count : counts) add_run(region.runs, count);
  }
  region.size = read_size(encoded.at("size").at(0), encoded.at("size").at(1));
  const std::int64_t total =
      std::accumulate(region.runs.begin(), region.runs.end(), std::int64_t{0});
  if (!region.size || total != (*region.size)[0] * (*region.size)[1])
    refuse(fmt::format("it has run lengths of {} pixels, which do not fill their image", total));
  for (std::size_t i = 1; i < region.runs.size(); i += 2) region.area += region.runs[i];
}

void read_polygon(const Json& numbers, Outline& region) {
  if (!numbers.is_array() || numbers.size() % 2 != 0)
    refuse("it has a polygon that is not a list of x and y");
  // COCO has the corners of pixels at whole coordinates.
  std::vector<Point> corners;
  for (std::size_t i = 0; i < numbers.size(); i += 2)
    corners.push_back({read_coordinate(numbers[i]) - 0.5, read_coordinate(numbers[i + 1]) - 0.5});
  if (corners.size() < 3) return;
  double twice_area = 0;
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const Point next = corners[(i + 1) % corners.size()];
    twice_area += (corners[i].x * next.y) - (next.x * corners[i].y);
  }
  region.area += std::abs(twice_area) / 2;
  region.polygons.push_back(std::move(corners));
}

Outline read_region(const Json& item) {
  Outline region = {id_of(item.at("category_id"))};
  const auto outline = item.find("segmentation");
  if (outline != item.end() && outline->is_object()) {
    read_runs(*outline, region);
  } else if (outline != item.end()) {
    for (const Json& polygon : *outline) read_polygon(polygon, region);
  }
  if (region.polygons.empty() && !region.size) {
    refuse(
        fmt::format("an annotation of image {} has only a box, and no outline; export the data "
                    "for segmentation, or remove it",
                    id_of(item.at("image_id"))));
  }
  return region;
}

void draw_runs(Raster& raster, const std::vector<std::uint32_t>& runs) {
  std::int64_t at = 0;
  for (std::size_t i = 0; i < runs.size(); at += runs[i++]) {
    for (std::int64_t pixel = at; i % 2 == 1 && pixel < at + runs[i]; ++pixel) {
      const std::int64_t x = pixel / raster.height;
      raster.span(pixel % raster.height, static_cast<double>(x), static_cast<double>(x));
    }
  }
}

bool is_background(const std::string& name) {
  const std::vector<std::string_view> tokens = tokens_of(name);
  return tokens.size() == 1 && lower(std::string(tokens[0])) == "background";
}

struct CocoImage final : Annotation {
  [[nodiscard]] std::map<std::string, std::int64_t> labels() const override { return used; }

  [[nodiscard]] bool is_upright() const override { return false; }

  [[nodiscard]] Tensor draw(const std::map<std::string, std::int32_t>& values,
                            const Shape& size) const override {
    Raster raster(stated.value_or(size));
    for (const Outline& region : regions) {
      raster.value = used.contains(region.category) ? values.at(region.category) : background;
      for (const std::vector<Point>& polygon : region.polygons) raster.polygon(polygon);
      draw_runs(raster, region.runs);
    }
    return raster.mask();
  }

  std::optional<Shape> stated;
  std::vector<Outline> regions;  ///< The largest first.
  std::map<std::string, std::int64_t> used;
};

class Reader final : public FormatReader {
 public:
  void add(const std::string& list, const Json& item) override {
    if (list == "images") {
      const auto image = std::make_shared<CocoImage>();
      image->stated = read_size(item.value("height", Json()), item.value("width", Json()));
      if (!images_.emplace(id_of(item.at("id")), image).second)
        refuse("two images have the id " + id_of(item.at("id")));
      entries_.push_back({item.at("file_name"), image});
    } else if (list == "annotations") {
      regions_.emplace_back(id_of(item.at("image_id")), read_region(item));
    } else if (list == "categories") {
      const Json& id = item.at("id");
      const Category category = {composed(item.at("name")),
                                 id.is_number() ? id.get<std::int64_t>() : 0};
      if (categories_.emplace(id_of(id), category).first->second.name != category.name)
        refuse("two categories have the id " + id_of(id));
    }
  }

  std::vector<AnnotationFile::Entry> finish(const Json&) override {
    // A name is one class, so it has the first id that it is used with.
    std::map<std::string, std::int64_t> ids;
    for (auto& [image_id, region] : regions_) {
      const auto found = images_.find(image_id);
      const auto category = categories_.find(region.category);
      if (found == images_.end()) refuse("it annotates the unlisted image " + image_id);
      if (category == categories_.end()) refuse("it uses the unlisted category " + region.category);
      CocoImage& image = *found->second;
      if (!image.stated) image.stated = region.size;
      if (region.size && region.size != image.stated)
        refuse(fmt::format("the run lengths of image {} are for another size", image_id));
      const auto& [name, id] = category->second;
      if (!is_background(name)) image.used[name] = ids.emplace(name, id).first->second;
      region.category = name;
      image.regions.push_back(std::move(region));
    }
    for (const auto& [id, image] : images_) {
      std::ranges::sort(image->regions, std::greater(),
                        [](const Outline& r) { return std::tie(r.area, r.category); });
    }
    return std::move(entries_);
  }

 private:
  struct Category {
    std::string name;
    std::int64_t id = 0;
  };

  std::vector<AnnotationFile::Entry> entries_;
  std::unordered_map<std::string, std::shared_ptr<CocoImage>> images_;
  std::unordered_map<std::string, Category> categories_;
  std::vector<std::pair<std::string, Outline>> regions_;  ///< Each with its image's id.
};

}  // namespace

std::unique_ptr<FormatReader> coco_reader() { return std::make_unique<Reader>(); }

}  // namespace spool::segment
