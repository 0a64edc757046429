#include "data/annotation.hpp"

#include <cmath>
#include <fstream>

#include "data/formats.hpp"
#include "data/raster.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Json = nlohmann::json;
using Event = Json::parse_event_t;
using AnnotationKind = AnnotationFile::Kind;

/// Without the library's code for it, or the text that was being read, which may be megabytes.
std::string reason_of(const std::exception& error) {
  std::string text = error.what();
  if (text.starts_with("[json")) text.erase(0, text.find("] ") + 2);
  return shown(text.substr(0, std::min<std::size_t>(text.find("; last read"), 300)));
}

/// One of the formats that a file may turn out to have. Its problems matter only if it does.
struct Attempt {
  void add(const std::string& list, const Json& item) {
    try {
      if (problem.empty()) reader->add(list, item);
    } catch (const std::exception& error) {
      problem = reason_of(error);
    }
  }

  std::unique_ptr<FormatReader> reader;
  std::string problem = {};
};

AnnotationFile parse(std::istream& stream, const std::filesystem::path& path) {
  Attempt labelme = {labelme_reader(path)};
  Attempt coco = {coco_reader()};
  std::string list;
  const Json rest = Json::parse(stream, [&](int depth, Event event, const Json& value) {
    if (depth > 64) refuse("it is nested too deeply");
    if (depth == 1 && event == Event::key) list = value;
    if (depth == 1) return list != "imageData" && !list.empty();
    const bool is_whole =
        event == Event::object_end || event == Event::array_end || event == Event::value;
    if (depth != 2 || !is_whole) return true;
    labelme.add(list, value);
    coco.add(list, value);
    return false;
  });
  const auto has = [&](const char* name) { return rest.contains(name) && rest[name].is_array(); };
  const bool is_coco = has("images") && has("annotations");
  if (!is_coco && !has("shapes")) return {};
  const Attempt& attempt = is_coco ? coco : labelme;
  if (!attempt.problem.empty()) refuse(attempt.problem);
  return {is_coco ? AnnotationKind::coco : AnnotationKind::labelme, attempt.reader->finish(rest)};
}

}  // namespace

double read_coordinate(const Json& number) {
  const auto value = number.get<double>();
  if (!(std::abs(value) <= most_drawn)) refuse(fmt::format("it has the coordinate {}", value));
  return value;
}

std::optional<Shape> read_size(const Json& height, const Json& width) {
  if (height.is_null() || width.is_null()) return std::nullopt;
  const auto rows = height.get<double>();
  const auto columns = width.get<double>();
  if (!(rows >= 1 && columns >= 1 && rows * columns <= most_drawn) || rows != std::floor(rows) ||
      columns != std::floor(columns))
    refuse(fmt::format("it gives an image the size {}x{}", columns, rows));
  return Shape(static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns));
}

AnnotationFile read_annotations(const std::filesystem::path& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) refuse(shown(path) + " cannot be opened");
  try {
    return parse(stream, path);
  } catch (const std::exception& error) {
    refuse(fmt::format("{} cannot be read as annotations: {}", shown(path), reason_of(error)));
  }
}

}  // namespace spool::segment
