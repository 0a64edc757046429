// IDX, the format of MNIST: two zero bytes, a type, a rank, 32-bit sizes, and the values, all
// big-endian.

#include <array>
#include <map>

#include "core/backend.hpp"
#include "io/raw_array.hpp"
#include "spool/detail/call.hpp"
#include "spool/io.hpp"

namespace spool::io {

using namespace detail;

Tensor load_idx(const std::string& path, const LoadOptions& options, Location where) {
  const Call call("load_idx", where);
  backend_for(options.device);
  InputFile file(path);
  Stream stream(file);
  const auto next_word = [&] {
    std::array<std::uint8_t, 4> bytes{};
    stream.read(bytes.data(), bytes.size());
    std::uint64_t word = 0;
    for (const std::uint8_t byte : bytes) word = (word << 8U) | byte;
    return word;
  };
  const std::map<std::uint64_t, RawType> types = {{0x08, {'u', 1, true}}, {0x09, {'i', 1, true}},
                                                  {0x0B, {'i', 2, true}}, {0x0C, {'i', 4, true}},
                                                  {0x0D, {'f', 4, true}}, {0x0E, {'f', 8, true}}};
  const std::uint64_t magic = next_word();
  if (!types.contains(magic >> 8U)) stream.refuse("is not an IDX file");
  std::vector<std::uint64_t> sizes(magic & 0xFFU);
  for (std::uint64_t& size : sizes) size = next_word();
  const Tensor values = read_array(stream, types.at(magic >> 8U), sizes);
  stream.finish();
  return values.to(options.device);
}

}  // namespace spool::io
