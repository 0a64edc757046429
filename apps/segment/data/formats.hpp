#pragma once

// The readers of LabelMe's and COCO's JSON. They are given a file's lists an item at a time, since
// a whole COCO file as JSON values would take gigabytes. Their refusals do not name the file.

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "data/annotation.hpp"

namespace spool::segment {

class FormatReader {
 public:
  virtual ~FormatReader() = default;

  /// Takes an item of the file's list of this name, if it has a use for it.
  virtual void add(const std::string& list, const nlohmann::json& item) = 0;
  /// `rest` is the file with its lists emptied.
  virtual std::vector<AnnotationFile::Entry> finish(const nlohmann::json& rest) = 0;
};

std::unique_ptr<FormatReader> labelme_reader(const std::filesystem::path& path);
std::unique_ptr<FormatReader> coco_reader();

/// Refuses what is not a number, or is far outside any image.
double read_coordinate(const nlohmann::json& number);
/// Nothing if either is null. It refuses a size that no image has.
std::optional<Shape> read_size(const nlohmann::json& height, const nlohmann::json& width);

}  // namespace spool::segment
