#include "data/dataset_json.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "data/names.hpp"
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

using Names = std::vector<std::string>;

/// The folder that `images` is, or that it is in if it is a file.
fs::path folder_of(const fs::path& images) {
  const fs::path whole = fs::absolute(images);
  return (fs::is_regular_file(whole) ? whole : whole / "").lexically_normal().parent_path();
}

/// Gives `read` the dataset.json beside `folder`, if there is one.
void read_beside(const fs::path& folder, const auto& read) {
  const fs::path path = folder.parent_path() / "dataset.json";
  if (!fs::is_regular_file(path)) return;
  const auto refuse_file = [&](const std::exception& cause) {
    refuse(fmt::format("{} is not as nnU-Net or the Decathlon writes it: {}", shown(path),
                       shown(cause.what())),
           "correct it, or move it away");
  };
  try {
    read(nlohmann::json::parse(std::ifstream(path)));
  } catch (const nlohmann::json::exception& cause) {
    refuse_file(cause);
  } catch (const std::invalid_argument& cause) {
    refuse_file(cause);
  }
}

/// In the order of `channel_files`, if those are nnU-Net's numbers.
Names channel_names(const nlohmann::json& json, const Names& channel_files) {
  const nlohmann::json& channels =
      json.at(json.contains("channel_names") ? "channel_names" : "modality");
  Names all;
  std::map<std::string, std::string> of_file;
  for (std::size_t c = 0; c < channels.size(); ++c) {
    all.push_back(channels.at(std::to_string(c)).get<std::string>());
    of_file[fmt::format("{:04}", c)] = all.back();
  }
  Names chosen;
  for (const std::string& suffix : channel_files) {
    const auto found = of_file.find(suffix.substr(suffix.rfind('_') + 1));
    if (found == of_file.end()) return all;
    chosen.push_back(found->second);
  }
  return chosen.size() > 1 ? chosen : all;  // A single file may hold them all.
}

/// A number says nothing of what a file holds.
bool is_numbered(const std::string& suffix) {
  return suffix.find_first_not_of("_0123456789") == std::string::npos;
}

/// Names that the model does not know say nothing: the user may be trying another modality.
void require_order(const Names& given, const Names& trained, std::string_view source) {
  for (std::size_t c = 0; c < std::min(given.size(), trained.size()); ++c) {
    const auto is_same = [&](const std::string& name) { return lower(name) == lower(given[c]); };
    if (is_same(trained[c]) || std::ranges::none_of(trained, is_same)) continue;
    refuse(fmt::format("by {}, the channels are {}, but the model takes {}", source,
                       shown(fmt::format("{}", fmt::join(given, ", "))),
                       shown(fmt::format("{}", fmt::join(trained, ", ")))),
           "give the channels in the model's order; --channel-files chooses that of files");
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
  const fs::path folder = folder_of(options.images);
  if (folder.filename() != "imagesTr") return options;
  read_beside(folder, [&](const nlohmann::json& json) {
    read_labels(json, options);
    options.modalities = channel_names(json, options.affixes.channels);
  });
  return options;
}

void require_trained_order(const Input& input, const fs::path& images, const Names& channel_files) {
  Names names;
  const fs::path folder = folder_of(images);
  if (!input.channel_names.empty() &&
      (folder.filename() == "imagesTr" || folder.filename() == "imagesTs"))
    read_beside(folder,
                [&](const nlohmann::json& json) { names = channel_names(json, channel_files); });
  if (!names.empty()) {
    require_order(names, input.channel_names, "dataset.json");
  } else if (!std::ranges::all_of(channel_files, is_numbered)) {
    require_order(channel_files, input.channel_files, "--channel-files");
  }
}

}  // namespace spool::segment
