#pragma once

#include <map>
#include <string>

#include "spool/state_dict.hpp"

#pragma GCC visibility push(default)
namespace spool::io {

/// Text that is stored beside the tensors. Keys that start with "spool." are the library's.
using Metadata = std::map<std::string, std::string>;

/// The options of `save`.
struct SaveOptions {
  Metadata metadata = {};  ///< What `load_metadata` will give back.
};

/// The options of `load` and the other readers.
struct LoadOptions {
  /// Where the tensors go.
  Device device = Device::cpu();
};

/// Writes a safetensors file, with a checksum for each tensor. If it fails, any file that was at
/// `path` is still whole.
void save(const std::string& path, const StateDict& tensors, const SaveOptions& options = {},
          Location where = Location::current());

/// Reads a safetensors file, from Spool or elsewhere. A damaged file throws `FileError`.
[[nodiscard]] StateDict load(const std::string& path, const LoadOptions& options = {},
                             Location where = Location::current());

/// Reads only a safetensors file's metadata, without the library's own keys.
[[nodiscard]] Metadata load_metadata(const std::string& path, Location where = Location::current());

/// @name Arrays from other programs
/// int8, int16 and uint16 become int32, and uint32 and uint64 become int64. A file that is damaged,
/// or holds anything but numbers, throws `FileError`; nothing is ever unpickled.
/// @{
/// What `numpy.save` wrote.
Tensor load_npy(const std::string& path, const LoadOptions& options = {},
                Location where = Location::current());
/// What `numpy.savez` or `numpy.savez_compressed` wrote.
[[nodiscard]] StateDict load_npz(const std::string& path, const LoadOptions& options = {},
                                 Location where = Location::current());
/// An IDX file, such as MNIST's, gzipped or not.
Tensor load_idx(const std::string& path, const LoadOptions& options = {},
                Location where = Location::current());
/// @}

}  // namespace spool::io
#pragma GCC visibility pop
