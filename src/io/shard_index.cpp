#include "io/shard_index.hpp"

#include <algorithm>
#include <filesystem>

#include "core/fail.hpp"
#include "io/json.hpp"
#include "io/safetensors_header.hpp"
#include "io/torch_file.hpp"

namespace spool::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* same_save = "take the index and all its shards from one save";

/// Only the name is judged, and links are followed: in Hugging Face's cache every shard is one.
std::string shard_path(const InputFile& file, const std::string& name) {
  const fs::path path = name;
  if (name.empty() || name.find('\0') != std::string::npos || path.is_absolute() ||
      std::ranges::count(path, fs::path("..")) > 0) {
    file.refuse(fmt::format("names a shard \"{}\" that is not within its folder", name),
                "keep the shards beside the index, and list them by name");
  }
  return fs::path(file.path()).replace_filename(path.lexically_normal());
}

std::vector<std::string> names_in(InputFile& shard) {
  if (is_torch_file(shard)) return TorchFile(shard).names();
  std::vector<std::string> names;
  for (const StoredTensor& tensor : read_header(shard).tensors) names.push_back(tensor.name);
  return names;
}

}  // namespace

bool is_shard_index(InputFile& file) {
  std::string start(std::min<std::uint64_t>(file.size(), 64), '\0');
  file.read(start.data(), start.size());
  file.seek(0);
  // The length of a header has zero bytes, and text has none.
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return first != std::string::npos && start[first] == '{' && start.find('\0') == std::string::npos;
}

ShardIndex read_shard_index(InputFile& file) {
  if (file.size() > most_json_bytes)
    file.refuse("is not a safetensors file, and is too large for an index of shards");
  std::string text(file.size(), '\0');
  file.read(text.data(), text.size());
  const Json json = parse_table(file, text, "index");
  if (json.is_null()) file.refuse("is not a safetensors file, nor the whole JSON of an index");
  if (!json.contains("weight_map") || !json["weight_map"].is_object()) {
    file.refuse("is JSON with no table named weight_map, so it is not an index of shards",
                "pass model.safetensors, or model.safetensors.index.json");
  }

  ShardIndex index;
  for (const auto& [name, shard] : json["weight_map"].items()) {
    if (!shard.is_string()) file.refuse(fmt::format("names no shard for tensor \"{}\"", name));
    index.shards[shard_path(file, shard.get<std::string>())].insert(name);
  }
  if (json.contains("metadata") && json["metadata"].is_object()) {
    for (const auto& [key, value] : json["metadata"].items())
      index.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return index;
}

void check_shards(const InputFile& file, const ShardIndex& index) {
  std::vector<std::string> missing;
  for (const auto& [path, names] : index.shards) {
    std::error_code error;
    if (!fs::exists(path, error) && !error) missing.push_back(path);
  }
  if (!missing.empty()) {
    file.refuse(fmt::format("lacks {} of its {} shards: {}", missing.size(), index.shards.size(),
                            describe_some(missing)),
                "keep every shard beside the index");
  }

  std::map<std::string, std::string> holders;
  for (const auto& [path, names] : index.shards) {
    InputFile shard(path);
    for (const std::string& name : names_in(shard)) {
      if (const auto [holder, is_new] = holders.try_emplace(name, path); !is_new) {
        file.refuse(
            fmt::format("has a tensor \"{}\" twice: in {} and in {}", name, holder->second, path),
            same_save);
      }
    }
  }
  for (const auto& [path, names] : index.shards) {
    for (const std::string& name : names) {
      const auto holder = holders.extract(name);
      if (holder.empty() || holder.mapped() != path)
        file.refuse(fmt::format("lists a tensor \"{}\" that is not in {}", name, path), same_save);
    }
  }
  if (!holders.empty()) {
    const auto& [name, path] = *holders.begin();
    file.refuse(fmt::format("does not list the tensor \"{}\" that is in {}", name, path),
                same_save);
  }
}

}  // namespace spool::detail
