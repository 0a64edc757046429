#include "vision/volumes/nrrd_samples.hpp"

#include <bzlib.h>

#include <algorithm>
#include <filesystem>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "io/stored_type.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

struct NrrdType {
  char kind;
  std::size_t bytes;
  std::string_view names;  ///< Each is between commas.
};

constexpr std::array<NrrdType, 10> nrrd_types = {
    {{'u', 1, ",uint8,uint8_t,uchar,unsigned char,"},
     {'i', 1, ",int8,int8_t,signed char,"},
     {'u', 2, ",uint16,uint16_t,ushort,unsigned short,unsigned short int,"},
     {'i', 2, ",int16,int16_t,short,short int,signed short,signed short int,"},
     {'u', 4, ",uint32,uint32_t,uint,unsigned int,"},
     {'i', 4, ",int32,int32_t,int,signed int,"},
     {'u', 8, ",uint64,uint64_t,ulonglong,unsigned long long,unsigned long long int,"},
     {'i', 8,
      ",int64,int64_t,longlong,long long,long long int,signed long long,signed long long int,"},
     {'f', 4, ",float,"},
     {'f', 8, ",double,"}}};

/// A header may only name a file in or below its own folder, since a volume from elsewhere could
/// otherwise have any file read.
std::string data_path(const NrrdHeader& header) {
  const std::filesystem::path name = header.text("datafile");
  if (name.native().starts_with("LIST") || name.native().find('%') != std::string::npos)
    header.file.refuse("has its data in several files", "save it as one .nrrd");
  if (name.is_absolute() || std::ranges::count(name, "..") > 0)
    header.file.refuse("names a data file outside its own folder", "save it as one .nrrd");
  return std::filesystem::path(header.file.path()).parent_path() / name;
}

std::string next_bytes(InputFile& file, std::uint64_t count) {
  std::string bytes(count, '\0');
  file.read(bytes.data(), count);
  return bytes;
}

Tensor from_text(const NrrdHeader& header, std::string_view text, RawType type,
                 const Shape& shape) {
  std::vector<double> numbers = header.numbers(text);
  if (std::ssize(numbers) != checked_numel(shape))
    header.file.refuse(
        fmt::format("has {} numbers for {} samples", numbers.size(), checked_numel(shape)));
  const double end =
      std::exp2(std::min<std::size_t>((8 * type.bytes) - (type.kind == 'i' ? 1 : 0), 53));
  const auto fits = [&](double n) {
    return n == std::floor(n) && n < end && n >= (type.kind == 'i' ? -end : 0);
  };
  if (type.kind != 'f' && !std::ranges::all_of(numbers, fits))
    header.file.refuse("has a number that is not of its type, or is past 2^53");
  return tensor(std::move(numbers), shape).to(find_stored_type(type.kind, type.bytes)->dtype);
}

Tensor from_bzip2(InputFile& file, std::string packed, RawType type, const Shape& shape) {
  constexpr double best_ratio = 2e6;  // A block of 40 bytes can give 46 MB.
  const std::uint64_t bytes = checked_numel(shape) * type.bytes;
  if (static_cast<double>(bytes) > best_ratio * static_cast<double>(packed.size()))
    file.refuse("is cut short");
  if (!std::in_range<unsigned>(bytes)) file.refuse("has over 4 GiB in bzip2", "save it with gzip");
  const Tensor raw = find_stored_type(type.kind, type.bytes)->buffer(shape);
  auto count = static_cast<unsigned>(bytes);
  if (BZ2_bzBuffToBuffDecompress(address<char>(raw), &count, packed.data(),
                                 static_cast<unsigned>(packed.size()), 0, 0) != BZ_OK ||
      count != bytes)
    file.refuse("is damaged: its bzip2 data is not what its header describes");
  Tensor values = values_of(raw, type, shape);
  if (!values.defined()) file.refuse("holds a uint64 that int64 cannot hold");
  return values;
}

}  // namespace

RawType nrrd_type(const NrrdHeader& header) {
  const std::string name = header.phrase("type");
  const auto* const type = std::ranges::find_if(nrrd_types, [&](const NrrdType& t) {
    return t.names.find("," + name + ",") != std::string::npos;
  });
  if (type == nrrd_types.end())
    header.file.refuse(
        fmt::format("has the type \"{}\", which is not read", one_line(name.substr(0, 32))));
  return {type->kind, type->bytes, header.phrase("endian") == "big"};
}

std::string_view nrrd_name_of(RawType type) {
  const std::string_view names = std::ranges::find_if(nrrd_types, [&](const NrrdType& t) {
                                   return t.kind == type.kind && t.bytes == type.bytes;
                                 })->names.substr(1);
  return names.substr(0, names.find(','));
}

Tensor read_nrrd_samples(const NrrdHeader& header, const Shape& shape) {
  const RawType type = nrrd_type(header);
  std::optional<InputFile> detached;
  InputFile& file =
      header.text("datafile").empty() ? header.file : detached.emplace(data_path(header));
  std::uint64_t start = detached ? 0 : header.end;
  file.seek(start);
  const auto count_of = [&](const char* field) {
    const std::vector<std::int64_t> counts = header.counts(field);
    return counts.empty() ? 0 : counts[0];
  };
  for (std::int64_t lines = count_of("lineskip"); lines > 0; ++start)
    lines -= next_bytes(file, 1) == "\n" ? 1 : 0;

  const std::uint64_t left = file.size() - start;
  const std::string encoding = header.phrase("encoding");
  std::int64_t skip = count_of("byteskip");
  if (skip == 0 && (encoding == "ascii" || encoding == "text" || encoding == "txt"))
    return from_text(header, next_bytes(file, left), type, shape);
  if (type.bytes > 1 && !type.is_big_endian && header.phrase("endian") != "little")
    header.file.refuse("is damaged: it does not give its byte order");
  if (skip == 0 && (encoding == "bzip2" || encoding == "bz2"))
    return from_bzip2(file, next_bytes(file, left), type, shape);

  const bool is_raw = encoding == "raw";
  if ((!is_raw && encoding != "gzip" && encoding != "gz") || skip < (is_raw ? -1 : 0)) {
    header.file.refuse(
        fmt::format("has the encoding \"{}\"{}, which is not read",
                    one_line(encoding.substr(0, 32)), skip != 0 ? " with a byte skip" : ""),
        "save it raw, or with gzip");
  }
  // That means that the samples are the last bytes.
  if (skip == -1)
    skip = static_cast<std::int64_t>(left - std::min(left, checked_numel(shape) * type.bytes));
  Stream stream(file, left, is_raw ? Stream::Coding::plain : Stream::Coding::gzip);
  stream.skip(skip);
  Tensor samples = read_array(stream, type, {shape.begin(), shape.end()});
  stream.finish();
  return samples;
}

}  // namespace spool::detail
