#pragma once

#include <map>
#include <string>
#include <utility>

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
/// `path` is still whole. Unless the metadata has a "format", the file says "pt" there, which
/// Hugging Face's loaders need.
void save(const std::string& path, const StateDict& tensors, const SaveOptions& options = {},
          Location where = Location::current());

/// Reads a safetensors file, what `torch.save` wrote, or all the shards that an index such as
/// `model.safetensors.index.json` lists. A type that Spool lacks is widened, as for arrays, and
/// 8-bit floats become float32. A damaged file throws `FileError`.
///
/// The keys of PyTorch's nested containers are joined by dots, and its numbers become tensors. No
/// code is run: a file with anything but tensors, containers and plain values is refused.
[[nodiscard]] StateDict load(const std::string& path, const LoadOptions& options = {},
                             Location where = Location::current());

/// Reads only the metadata of a safetensors file or an index, without what `save` added itself; or
/// the strings in what `torch.save` wrote.
[[nodiscard]] Metadata load_metadata(const std::string& path, Location where = Location::current());

/// @name Arrays for NumPy
/// They refuse bfloat16, which it lacks. If one fails, any file that was at `path` is still whole.
/// @{
/// What `numpy.save` would write.
void save_npy(const std::string& path, const Tensor& array, Location where = Location::current());
/// What `numpy.savez` would write.
void save_npz(const std::string& path, const StateDict& arrays,
              Location where = Location::current());
/// @}

class Arrays;

/// @name Arrays from other programs
/// int8, int16 and uint16 become int32, and uint32 and uint64 become int64. A file that is damaged,
/// or holds no numbers, throws `FileError`; nothing is ever unpickled.
/// @{
/// What `numpy.save` wrote.
Tensor load_npy(const std::string& path, const LoadOptions& options = {},
                Location where = Location::current());
/// What `numpy.savez` or `numpy.savez_compressed` wrote.
[[nodiscard]] Arrays load_npz(const std::string& path, const LoadOptions& options = {},
                              Location where = Location::current());
/// An IDX file, such as MNIST's, gzipped or not.
Tensor load_idx(const std::string& path, const LoadOptions& options = {},
                Location where = Location::current());
/// @}

/// The arrays of an npz file. One that no tensor can hold, such as strings, keeps its name and is
/// an undefined tensor, so it cannot be used, saved or loaded into a module by mistake.
class Arrays : public StateDict {
 public:
  /// None.
  Arrays() = default;
  /// These tensors.
  Arrays(StateDict tensors) : StateDict(std::move(tensors)) {}

  /// The array `name`. For one that no tensor can hold, it throws a `FileError` that says why.
  [[nodiscard]] const Tensor& at(const std::string& name,
                                 Location where = Location::current()) const;
  /// The same, to change.
  Tensor& at(const std::string& name, Location where = Location::current());
  /// The same, but a name that is not there is added.
  Tensor& operator[](const std::string& name);

 private:
  friend Arrays load_npz(const std::string& path, const LoadOptions& options, Location where);

  void require_read(const std::string& name, Location where) const;

  std::map<std::string, std::pair<std::string, std::string>> refusals_;  ///< Messages and fixes.
};

}  // namespace spool::io
#pragma GCC visibility pop
