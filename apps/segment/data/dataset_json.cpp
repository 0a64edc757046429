#include "data/dataset_json.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

std::int64_t whole_number(const nlohmann::json& json) {
  const nlohmann::json number =
      json.is_string() ? nlohmann::json::parse(json.get<std::string>()) : json;
  if (!number.is_number_integer()) throw std::invalid_argument(json.dump() + " is no whole number");
  return number.get<std::int64_t>();
}

/// The Decathlon maps values to names. nnU-Net maps names to values, or to the several of a region.
void read_labels(const nlohmann::json& json, DataOptions& options) {
  for (const auto& [key, entry] : json.at("labels").items()) {
    if (json.contains("modality") && !json.contains("channel_names")) {
      options.declared[whole_number(key)] = entry.get<std::string>();
    } else if (key == "ignore") {
      options.rules.ignore.push_back(std::to_string(whole_number(entry)));
    } else {
      for (const nlohmann::json& value : entry) {
        std::string& name = options.declared[whole_number(value)];
        if (entry.size() == 1) name = key;
      }
    }
  }
}

}  // namespace

DataOptions with_dataset_json(DataOptions options) {
  const fs::path given = options.images;
  if (given.empty()) return options;
  if ((options.masks.empty() || options.masks == options.images) &&
      fs::exists(given / "dataset.json") && fs::is_directory(given / "imagesTr")) {
    options.images = given / "imagesTr";
    options.masks = given / "labelsTr";
  }
  if (options.masks.empty())
    refuse("--images requires --masks, unless it has a dataset.json and an imagesTr");
  const fs::path folder = (fs::absolute(options.images) / "").lexically_normal().parent_path();
  const fs::path path = folder.parent_path() / "dataset.json";
  if (folder.filename() != "imagesTr" || !fs::is_regular_file(path)) return options;
  const auto refuse_file = [&](const std::exception& cause) {
    refuse(fmt::format("{} is not as nnU-Net or the Decathlon writes it: {}", shown(path),
                       shown(cause.what())),
           "correct it, or move it away");
  };
  try {
    const nlohmann::json json = nlohmann::json::parse(std::ifstream(path));
    read_labels(json, options);
    const nlohmann::json& channels =
        json.at(json.contains("channel_names") ? "channel_names" : "modality");
    for (std::size_t c = 0; c < channels.size(); ++c)
      options.modalities.push_back(channels.at(std::to_string(c)).get<std::string>());
  } catch (const nlohmann::json::exception& cause) {
    refuse_file(cause);
  } catch (const std::invalid_argument& cause) {
    refuse_file(cause);
  }
  return options;
}

}  // namespace spool::segment
