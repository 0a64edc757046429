#pragma once

// The index of a checkpoint in several files, as Hugging Face's libraries write it:
//
//   {"metadata": {"total_size": 8}, "weight_map": {"bias": "model-00001-of-00002.safetensors",
//   ...}}

#include <map>
#include <set>
#include <string>

#include "io/file.hpp"
#include "spool/io.hpp"

namespace spool::detail {

struct ShardIndex {
  /// The path of each shard, with the names of its tensors.
  std::map<std::string, std::set<std::string>> shards;
  io::Metadata metadata;
};

/// Whether `file` starts as a JSON object does, which no safetensors file can.
bool is_shard_index(InputFile& file);
/// Refuses a shard's name that leaves the index's folder.
ShardIndex read_shard_index(InputFile& file);
/// Refuses shards that are missing, or do not hold exactly what the index in `file` says. It reads
/// only their headers.
void check_shards(const InputFile& file, const ShardIndex& index);

}  // namespace spool::detail
