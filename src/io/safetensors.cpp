#include <algorithm>

#include <zlib.h>
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "io/as_stored.hpp"
#include "io/safetensors_header.hpp"
#include "io/shard_index.hpp"
#include "io/torch_file.hpp"
#include "spool/io.hpp"

namespace spool::io {

using namespace detail;

namespace {

std::uint32_t checksum_of(const void* data, std::size_t bytes) {
  return static_cast<std::uint32_t>(crc32_z(0, static_cast<const Bytef*>(data), bytes));
}

StateDict read_tensors(InputFile& file, Device device) {
  if (is_torch_file(file)) return TorchFile(file).tensors(device);
  StateDict tensors;
  for (const StoredTensor& stored : read_header(file).tensors) {
    const Tensor buffer = stored.type->buffer(stored.shape);
    auto* const bytes = address<std::uint8_t>(buffer);
    file.read(bytes, stored.bytes);
    if (stored.checksum && *stored.checksum != checksum_of(bytes, stored.bytes)) {
      file.refuse(fmt::format("is damaged: tensor \"{}\" does not match its checksum", stored.name),
                  "if another program changed it on purpose, save it without the spool.* metadata");
    }
    if (stored.type->dtype == DType::boolean &&
        std::any_of(bytes, bytes + stored.bytes, [](std::uint8_t b) { return b > 1; })) {
      file.refuse(
          fmt::format("has a boolean tensor \"{}\" with bytes other than 0 and 1", stored.name));
    }
    const Tensor tensor = stored.type->values(buffer, stored.shape);
    if (!tensor.defined()) {
      file.refuse(
          fmt::format("has a tensor \"{}\" with a uint64 that int64 cannot hold", stored.name),
          "to keep its bits, save it as I64");
    }
    tensors[stored.name] = tensor.to(device);
  }
  return tensors;
}

}  // namespace

void save(const std::string& path, const StateDict& tensors, const SaveOptions& options,
          Location where) {
  const Call call("save", where);
  // Each tensor is laid out twice, for its checksum and to write it, so that only one is held at a
  // time.
  SafetensorsHeader header = {.tensors = {}, .metadata = options.metadata};
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail<ValueError>(fmt::format("tensor \"{}\" is undefined", name));
    const std::uint64_t bytes =
        static_cast<std::uint64_t>(tensor.numel()) * element_size(tensor.dtype());
    header.tensors.push_back({name, &stored_type_of(tensor.dtype()), tensor.shape(), bytes,
                              checksum_of(address(as_stored(tensor)), bytes)});
  }
  // Wider types first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::sort(header.tensors, [](const StoredTensor& a, const StoredTensor& b) {
    return std::pair(b.type->bytes, a.name) < std::pair(a.type->bytes, b.name);
  });

  OutputFile file(path);
  write_header(header, file);
  for (const StoredTensor& stored : header.tensors)
    file.write(address(as_stored(tensors.at(stored.name))), stored.bytes);
  file.commit();
}

StateDict load(const std::string& path, const LoadOptions& options, Location where) {
  const Call call("load", where);
  backend_for(options.device);
  InputFile file(path);
  if (!is_shard_index(file)) return read_tensors(file, options.device);

  const ShardIndex index = read_shard_index(file);
  check_shards(file, index);
  StateDict tensors;
  for (const auto& [shard_path, names] : index.shards) {
    InputFile shard(shard_path);
    tensors.merge(read_tensors(shard, options.device));
  }
  return tensors;
}

Metadata load_metadata(const std::string& path, Location where) {
  const Call call("load_metadata", where);
  InputFile file(path);
  if (is_torch_file(file)) return TorchFile(file).texts();
  return is_shard_index(file) ? read_shard_index(file).metadata : read_header(file).metadata;
}

}  // namespace spool::io
