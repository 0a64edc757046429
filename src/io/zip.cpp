// The offsets are those of PKWARE's specification of the zip format.

#include "io/zip.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/json.hpp"

namespace spool::detail {
namespace {

/// A 32-bit field that is full stands for one among the zip64 fields.
constexpr std::uint64_t see_zip64 = 0xFFFFFFFF;
constexpr std::uint64_t end_size = 22;
constexpr std::uint64_t locator_size = 20;

/// Bytes of the file, read as little-endian fields.
struct Record {
  Record(InputFile& file, std::uint64_t start, std::uint64_t size, std::string_view signature = "")
      : file(file) {
    require(start <= file.size() && size <= file.size() - start);
    bytes.resize(size);
    file.seek(start);
    file.read(bytes.data(), size);
    require(bytes.starts_with(signature));
  }

  void require(bool is_sound) const {
    if (!is_sound) file.refuse("is a damaged zip archive");
  }

  [[nodiscard]] std::uint64_t field(std::size_t at, std::size_t size) const {
    require(at + size <= bytes.size());
    std::uint64_t value = 0;
    while (size-- > 0) value = (value << 8U) | static_cast<std::uint8_t>(bytes[at + size]);
    return value;
  }

  InputFile& file;
  std::string bytes;
};

struct Directory {
  std::uint64_t count;
  std::uint64_t start;
};

Directory find_directory(InputFile& file) {
  // The end record is followed only by a comment, of a length that fits 16 bits.
  const std::uint64_t size = std::min(file.size(), locator_size + end_size + 0xFFFF);
  const Record tail(file, file.size() - size, size);
  std::size_t at =
      size < end_size ? std::string::npos : tail.bytes.rfind("PK\5\6", size - end_size);
  // The comment may itself hold the signature.
  while (at != std::string::npos && at + end_size + tail.field(at + 20, 2) > size)
    at = at == 0 ? std::string::npos : tail.bytes.rfind("PK\5\6", at - 1);
  if (at == std::string::npos)
    file.refuse("is not a zip archive, or is cut short", "for an npy file, use load_npy");
  if (at < locator_size || tail.bytes.compare(at - locator_size, 4, "PK\6\7") != 0)
    return {tail.field(at + 10, 2), tail.field(at + 16, 4)};
  const Record end(file, tail.field(at - locator_size + 8, 8), 56, "PK\6\6");
  return {end.field(32, 8), end.field(48, 8)};
}

/// Reads the directory's entry at `at`, and moves past it.
ZipMember read_entry(InputFile& file, std::uint64_t& at) {
  const Record entry(file, at, 46, "PK\1\2");
  const Record name(file, at + entry.bytes.size(), entry.field(28, 2));
  const Record extra(file, at + entry.bytes.size() + name.bytes.size(), entry.field(30, 2));
  at += entry.bytes.size() + name.bytes.size() + extra.bytes.size() + entry.field(32, 2);

  const std::uint64_t method = entry.field(10, 2);
  if ((entry.field(8, 2) & 1U) != 0 || (method != 0 && method != Z_DEFLATED))
    file.refuse(fmt::format(
        "has a member \"{}\" that is encrypted, or packed by a method other than deflate",
        name.bytes));

  // The full size, the stored size and the offset, in the order of their zip64 fields.
  std::uint64_t values[] = {entry.field(24, 4), entry.field(20, 4), entry.field(42, 4)};
  for (std::size_t block = 0; block + 4 <= extra.bytes.size();
       block += 4 + extra.field(block + 2, 2)) {
    std::size_t next = block + 4;
    for (std::uint64_t& value : values) {
      if (extra.field(block, 2) == 1 && value == see_zip64)
        value = extra.field(std::exchange(next, next + 8), 8);
    }
  }
  const Record local(file, values[2], 30, "PK\3\4");
  const std::uint64_t start =
      values[2] + local.bytes.size() + local.field(26, 2) + local.field(28, 2);
  local.require(start <= file.size() && values[1] <= file.size() - start);
  return {name.bytes,
          method == 0 ? Stream::Coding::plain : Stream::Coding::deflate,
          static_cast<std::uint32_t>(entry.field(16, 4)),
          start,
          values[1],
          values[0]};
}

/// Little-endian fields, from their sizes and values.
std::string fields(std::initializer_list<std::pair<std::size_t, std::uint64_t>> all) {
  std::string bytes;
  for (const auto& [size, value] : all) {
    for (std::size_t i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

constexpr std::uint64_t zip64_version = 45;

}  // namespace

void ZipWriter::write(std::string_view bytes) {
  file_.write(bytes.data(), bytes.size());
  written_ += bytes.size();
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts) {
  if (name.size() > 0xFFFF || name.find('\0') != std::string::npos || !is_utf8(name))
    fail<ValueError>(fmt::format("\"{:.80}\" cannot be a name in a zip archive", name));
  std::uint64_t bytes = 0;
  uLong checksum = 0;
  for (const std::string_view part : parts) {
    if (part.empty()) continue;  // Its null pointer would reset the checksum.
    bytes += part.size();
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }
  constexpr std::uint64_t has_utf8_name = 1U << 11U;
  constexpr std::uint64_t first_of_1980 = 0x210000;
  // clang-format off
  const std::string facts = fields({{2, zip64_version}, {2, has_utf8_name}, {2, 0}, {4, first_of_1980},
                                    {4, checksum}, {4, see_zip64}, {4, see_zip64}, {2, name.size()}});
  directory_ += "PK\1\2" + fields({{2, zip64_version}}) + facts +
                fields({{2, 28}, {2, 0}, {2, 0}, {2, 0}, {4, 0}, {4, see_zip64}}) + name +
                fields({{2, 1}, {2, 24}, {8, bytes}, {8, bytes}, {8, written_}});
  write("PK\3\4" + facts + fields({{2, 20}}) + name + fields({{2, 1}, {2, 16}, {8, bytes}, {8, bytes}}));
  // clang-format on
  for (const std::string_view part : parts) write(part);
  ++count_;
}

void ZipWriter::commit() {
  const std::uint64_t start = written_;
  write(directory_);
  // NumPy knows an archive with no members only by its plain end record.
  // clang-format off
  if (count_ > 0) {
    write("PK\6\6" + fields({{8, 44}, {2, zip64_version}, {2, zip64_version}, {8, 0}, {8, count_}, {8, count_}, {8, directory_.size()}, {8, start}}) +
          "PK\6\7" + fields({{4, 0}, {8, written_}, {4, 1}}));
  }
  const std::uint64_t count = std::min<std::uint64_t>(count_, 0xFFFF);
  write("PK\5\6" + fields({{4, 0}, {2, count}, {2, count}, {4, std::min<std::uint64_t>(directory_.size(), see_zip64)}, {4, std::min(start, see_zip64)}, {2, 0}}));
  // clang-format on
  file_.commit();
}

std::vector<ZipMember> list_zip(InputFile& file) {
  const Directory directory = find_directory(file);
  std::vector<ZipMember> members;
  std::uint64_t at = directory.start;
  while (members.size() < directory.count) members.push_back(read_entry(file, at));
  // A count that is too low would otherwise lose members silently.
  const Record after(file, at, 4, "PK");
  after.require(after.bytes != "PK\1\2");
  std::ranges::sort(members, {}, &ZipMember::start);
  for (std::size_t i = 1; i < members.size(); ++i)
    after.require(members[i - 1].start + members[i - 1].bytes <= members[i].start);
  return members;
}

}  // namespace spool::detail
