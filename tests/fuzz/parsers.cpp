// A libFuzzer target for the parsers that Spool wrote itself. scripts/fuzz builds and runs it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "spool/error.hpp"
#include "spool/io.hpp"
#include "vision/raster.hpp"

namespace {

/// Anything but a result or a `FileError` is a defect.
template <class Load>
void attempt(const Load& load) {
  try {
    static_cast<void>(load());
  } catch (const spool::FileError& error) {
    if (std::ranges::count(std::string_view(error.what()), '\n') >= 10) std::abort();
  }
}

/// An index names files beside itself, so a link to the input lies in a folder with some shards.
struct Folder {
  Folder() {
    if (mkdtemp(path.data()) == nullptr) std::abort();
    std::filesystem::copy(SPOOL_SOURCE_DIR "/tests/fixtures/sharded", path);
    std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(file), path + "/input");
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  int file = memfd_create("input", 0);
  std::string path = std::filesystem::temp_directory_path() / "spool-fuzz-XXXXXX";
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Folder folder;
  static const std::string path = folder.path + "/input";
  const int file = folder.file;
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    std::abort();
  attempt([] { return spool::io::load(path); });
  attempt([] { return spool::io::load_metadata(path); });
  attempt([] { return spool::io::load_npy(path); });
  attempt([] { return spool::io::load_npz(path); });
  attempt([] { return spool::io::load_idx(path); });
  attempt([] { return spool::vision::load_volume(path); });
  attempt([] { return spool::vision::read_volume_mask(path); });
  static_cast<void>(spool::detail::exif_orientation({reinterpret_cast<const char*>(data), size}));
  return 0;
}
