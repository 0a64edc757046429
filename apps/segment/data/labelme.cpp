// LabelMe's files: one for each image, with shapes that are drawn in order.

#include <algorithm>
#include <cmath>
#include <spool/spool.hpp>
#include <spool/vision.hpp>

#include "data/formats.hpp"
#include "data/names.hpp"
#include "data/raster.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Json = nlohmann::json;

/// As LabelMe draws them when it exports a mask.
constexpr double line_width = 10;
constexpr double point_radius = 5;

enum class Type : std::uint8_t { polygon, rectangle, circle, line, point, mask };

struct Figure {
  std::string label;
  Type type = Type::polygon;
  std::vector<Point> points = {};
  std::string png = {};  ///< A mask's, whose box is the first two points.
};

std::string from_base64(std::string_view text) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  unsigned bits = 0;
  unsigned count = 0;
  for (const char c : text) {
    if (c == '=' || c == '\n' || c == '\r') continue;
    const std::size_t digit = digits.find(c);
    if (digit == std::string_view::npos) refuse("a shape's mask is not base64");
    bits = (bits << 6U) | static_cast<unsigned>(digit);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

Figure read_shape(const Json& shape) {
  struct Form {
    Type type;
    std::size_t fewest;
    std::size_t most = SIZE_MAX;
  };
  // Some editors give a rectangle all four corners.
  static const std::map<std::string, Form> forms = {
      {"polygon", {Type::polygon, 3}},  {"rectangle", {Type::rectangle, 2, 4}},
      {"circle", {Type::circle, 2, 2}}, {"line", {Type::line, 2, 2}},
      {"linestrip", {Type::line, 2}},   {"point", {Type::point, 1, 1}},
      {"mask", {Type::mask, 2, 2}},     {"oriented_rectangle", {Type::polygon, 4, 4}}};
  const Json named = shape.value("shape_type", Json());
  const std::string type = named.is_null() ? "polygon" : named.get<std::string>();
  const auto form = forms.find(type);
  if (form == forms.end()) refuse(fmt::format("it has a shape of the unknown type \"{}\"", type));
  Figure region = {composed(shape.at("label")), form->second.type};
  for (const Json& point : shape.at("points"))
    region.points.push_back({read_coordinate(point.at(0)), read_coordinate(point.at(1))});
  if (region.points.size() < form->second.fewest || region.points.size() > form->second.most)
    refuse(fmt::format("a {} of \"{}\" has {} points", type, region.label, region.points.size()));
  if (region.type == Type::mask) region.png = from_base64(shape.at("mask").get<std::string>());
  return region;
}

/// LabelMe drops the fractions.
std::vector<Point> whole(std::vector<Point> points) {
  for (Point& point : points) point = {std::trunc(point.x), std::trunc(point.y)};
  return points;
}

/// With the pixels on its edges, as LabelMe has it. The corners are whole numbers.
void draw_outlined(Raster& raster, const std::vector<Point>& corners) {
  raster.polygon(corners, 0.5);
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const Point a = corners[i];
    const Point next = corners[(i + 1) % corners.size()];
    const double end = next.y == a.y ? next.x : a.x;
    raster.span(static_cast<std::int64_t>(a.y), std::min(a.x, end), std::max(a.x, end));
  }
}

void draw_stroke(Raster& raster, Point a, Point b) {
  const double length = std::max(std::hypot(b.x - a.x, b.y - a.y), 1.0);
  const auto beside = [&](Point end, double across, double down) {
    return Point{end.x + std::round(across * (b.y - a.y) / length),
                 end.y + std::round(down * (b.x - a.x) / length)};
  };
  // An even width cannot be centred on a pixel.
  constexpr double more = line_width / 2;
  constexpr double less = more - 1;
  draw_outlined(raster, {beside(a, -less, more), beside(b, -less, more), beside(b, more, -less),
                         beside(a, more, -less)});
}

/// The disc that fills its box of whole pixels.
void draw_circle(Raster& raster, Point centre, double radius) {
  const std::vector<Point> box = {{std::floor(centre.x - radius), std::floor(centre.y - radius)},
                                  {std::floor(centre.x + radius), std::floor(centre.y + radius)}};
  raster.disc({(box[0].x + box[1].x) / 2, (box[0].y + box[1].y) / 2},
              ((box[1].x - box[0].x + box[1].y - box[0].y) / 4) + 0.45);
}

void draw_patch(Raster& raster, const std::string& png, Point corner, Point opposite) {
  const Tensor patch = (vision::decode_png(png).select(0, 0) != 0).to(DType::uint8).contiguous();
  const std::int64_t rows = patch.size(0);
  const std::int64_t columns = patch.size(1);
  // Moving a shape in the editor can change its box by a pixel, as the fractions are dropped.
  if (std::abs(opposite.x - corner.x + 1 - static_cast<double>(columns)) > 1 ||
      std::abs(opposite.y - corner.y + 1 - static_cast<double>(rows)) > 1)
    refuse(fmt::format("a shape's mask is {}x{}, which is not the size of its box", columns, rows));
  const std::span<const std::uint8_t> is_set = patch.data<std::uint8_t>();
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    const double x = corner.x + static_cast<double>(i % columns);
    if (is_set[i] != 0) raster.span(static_cast<std::int64_t>(corner.y) + (i / columns), x, x);
  }
}

void draw_region(Raster& raster, const Figure& region) {
  const std::vector<Point> points = whole(region.points);
  const auto [left, right] = std::ranges::minmax(points, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(points, {}, &Point::y);
  const Point first = region.points.front();
  const Point last = region.points.back();
  switch (region.type) {
    case Type::polygon: draw_outlined(raster, points); break;
    case Type::rectangle:
      draw_outlined(raster,
                    {{left.x, top.y}, {right.x, top.y}, {right.x, bottom.y}, {left.x, bottom.y}});
      break;
    case Type::circle:
      draw_circle(raster, first, std::hypot(last.x - first.x, last.y - first.y));
      break;
    case Type::line:
      for (std::size_t i = 1; i < points.size(); ++i) draw_stroke(raster, points[i - 1], points[i]);
      break;
    case Type::point: draw_circle(raster, first, point_radius); break;
    case Type::mask: draw_patch(raster, region.png, {left.x, top.y}, {right.x, bottom.y}); break;
  }
}

std::optional<std::int32_t> reserved_value(const std::string& label) {
  if (label == "_background_" || lower(label) == "background") return Annotation::background;
  if (label == "__ignore__") return Annotation::ignored;
  return std::nullopt;
}

struct LabelMe final : Annotation {
  [[nodiscard]] std::map<std::string, std::int64_t> labels() const override {
    std::map<std::string, std::int64_t> used;
    for (const Figure& region : regions) {
      if (!reserved_value(region.label)) used.emplace(region.label, 0);
    }
    return used;
  }

  [[nodiscard]] bool is_upright() const override { return true; }

  [[nodiscard]] Tensor draw(const std::map<std::string, std::int32_t>& values,
                            const Shape& size) const override {
    try {
      Raster raster(stated.value_or(size));
      for (const Figure& region : regions) {
        const std::optional<std::int32_t> reserved = reserved_value(region.label);
        raster.value = reserved ? *reserved : values.at(region.label);
        draw_region(raster, region);
      }
      return raster.mask();
    } catch (const std::exception& error) {
      refuse(fmt::format("{} cannot be drawn: {}", shown(path), error.what()));
    }
  }

  std::filesystem::path path;
  std::optional<Shape> stated;
  std::vector<Figure> regions;
};

class LabelMeReader final : public FormatReader {
 public:
  explicit LabelMeReader(const std::filesystem::path& path) { file_->path = path; }

  void add(const std::string& list, const Json& item) override {
    if (list == "shapes") file_->regions.push_back(read_shape(item));
  }

  std::vector<AnnotationFile::Entry> finish(const Json& rest) override {
    file_->stated = read_size(rest.value("imageHeight", Json()), rest.value("imageWidth", Json()));
    return {{"", file_}};
  }

 private:
  std::shared_ptr<LabelMe> file_ = std::make_shared<LabelMe>();
};

}  // namespace

std::unique_ptr<FormatReader> labelme_reader(const std::filesystem::path& path) {
  return std::make_unique<LabelMeReader>(path);
}

}  // namespace spool::segment
