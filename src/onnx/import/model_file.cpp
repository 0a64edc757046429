#include "onnx/import/model_file.hpp"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// Two bytes can ask for a message of hundreds. This stream fails once the messages have outgrown
/// what a real model of its size has.
class CappedStream : public google::protobuf::io::CopyingInputStream {
 public:
  CappedStream(InputFile& file, const google::protobuf::Arena& arena)
      : file_(file), arena_(arena), left_(file.size()) {}

  int Read(void* to, int most) override {  // NOLINT(readability-identifier-naming)
    is_over_cap = arena_.SpaceAllocated() > (std::uint64_t{1} << 27) + (4 * file_.size());
    if (is_over_cap) return -1;
    const std::uint64_t count = std::min<std::uint64_t>(most, left_);
    file_.read(to, count);
    left_ -= count;
    return static_cast<int>(count);
  }

  bool is_over_cap = false;

 private:
  InputFile& file_;
  const google::protobuf::Arena& arena_;
  std::uint64_t left_;
};

template <class To, class Field>
Tensor from_field(const Field& field, const Shape& shape, DType dtype) {
  if (field.size() != checked_numel(shape)) return {};
  Tensor out = allocate(shape, dtype, Device::cpu());
  std::ranges::transform(field, address<To>(out),
                         [](auto value) { return static_cast<To>(value); });
  return out;
}

/// Undefined if the count of values is wrong.
Tensor from_typed_field(const pb::TensorProto& stored, const Shape& shape, DType dtype) {
  switch (dtype) {
    case DType::float32: return from_field<float>(stored.float_data(), shape, dtype);
    case DType::float64: return from_field<double>(stored.double_data(), shape, dtype);
    case DType::int64: return from_field<std::int64_t>(stored.int64_data(), shape, dtype);
    case DType::int32: return from_field<std::int32_t>(stored.int32_data(), shape, dtype);
    case DType::float16:
    case DType::bfloat16: return from_field<std::uint16_t>(stored.int32_data(), shape, dtype);
    default: return from_field<std::uint8_t>(stored.int32_data(), shape, dtype);
  }
}

bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

ModelFile::ModelFile(const std::string& path)
    : file_(path), model_(google::protobuf::Arena::CreateMessage<pb::ModelProto>(&arena_)) {
  if (file_.size() == 0) refuse("is empty");
  if (file_.size() > INT32_MAX) refuse("is over 2 GiB, which no ONNX file can be");
  CappedStream stream(file_, arena_);
  google::protobuf::io::CopyingInputStreamAdaptor adaptor(&stream, 1 << 16);
  const bool is_parsed = model_->ParseFromZeroCopyStream(&adaptor);
  if (stream.is_over_cap) refuse("has more parts than a model of its size can");
  if (!is_parsed || !model_->has_graph())
    refuse("is not an ONNX model, or is cut short", "for a file of weights, use io::load");
}

void ModelFile::refuse_tensor(const pb::TensorProto& stored, std::string_view problem) const {
  refuse(fmt::format("has a tensor \"{}\" {}", stored.name(), problem));
}

/// A link may lead to where the model itself really is: in Hugging Face's cache, both are links.
std::string ModelFile::path_beside(const std::string& location) const {
  namespace fs = std::filesystem;
  const fs::path model = fs::absolute(file_.path());
  const fs::path name = location;
  const fs::path path = model.parent_path() / name;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  const bool is_named_well = !location.empty() && location.find('\0') == std::string::npos &&
                             name.is_relative() && std::ranges::count(name, fs::path("..")) == 0;
  if (is_named_well && error) {
    refuse(fmt::format("needs its data file \"{}\": {}", location, error.message()),
           "copy it beside the model");
  }
  if (!is_named_well || (!lies_within(real, fs::canonical(model.parent_path())) &&
                         real.parent_path() != fs::canonical(model).parent_path())) {
    refuse(fmt::format("names a data file \"{}\" that is not within its folder", location),
           "keep external data beside the model");
  }
  return real;
}

Tensor ModelFile::read_external(const pb::TensorProto& stored, const Shape& shape, DType dtype) {
  const std::uint64_t bytes = checked_numel(shape) * element_size(dtype);
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = bytes;
  for (const pb::StringStringEntryProto& entry : stored.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") location = text;
    if (entry.key() != "offset" && entry.key() != "length") continue;
    const char* const end = text.data() + text.size();
    const auto parsed =
        std::from_chars(text.data(), end, entry.key() == "offset" ? offset : length);
    if (parsed.ec != std::errc() || parsed.ptr != end)
      refuse_tensor(stored, fmt::format("whose {} is not a count of bytes", entry.key()));
  }
  InputFile data(path_beside(location));
  if (length != bytes) return {};
  if (offset > data.size() || bytes > data.size() - offset)
    data.refuse(fmt::format("is cut short: it ends before tensor \"{}\" does", stored.name()));
  bytes_read_[data.path()] += bytes;
  if (bytes_read_[data.path()] > 2 * data.size())
    refuse(fmt::format("reads the same bytes of \"{}\" again and again", location));
  Tensor out = allocate(shape, dtype, Device::cpu());
  data.seek(offset);
  data.read(address(out), bytes);
  return out;
}

Tensor ModelFile::take(pb::TensorProto& stored) {
  const DType dtype = dtype_numbered(stored.data_type()).value_or(DType::uint8);
  if (stored.dims_size() > static_cast<int>(Shape::max_rank))
    refuse_tensor(stored, fmt::format("of over {} dims", Shape::max_rank));
  double extent = 1;
  for (const std::int64_t size : stored.dims())
    extent *= size < 0 ? HUGE_VAL : std::max(static_cast<double>(size), 1.0);
  if (extent > 0x1p48) refuse_tensor(stored, "with an impossible shape");

  const Shape shape = stored.dims();
  Tensor out;
  if (stored.data_location() == pb::TensorProto::EXTERNAL) {
    out = read_external(stored, shape, dtype);
  } else if (!stored.has_raw_data()) {
    out = from_typed_field(stored, shape, dtype);
  } else if (stored.raw_data().size() == checked_numel(shape) * element_size(dtype)) {
    out = allocate(shape, dtype, Device::cpu());
    std::ranges::copy(stored.raw_data(), address<char>(out));
    std::string().swap(*stored.mutable_raw_data());
  }
  if (!out.defined())
    refuse_tensor(stored, fmt::format("whose data is not that of a {}", describe(dtype, shape)));
  auto* const bytes = address<std::uint8_t>(out);
  for (std::int64_t i = 0; dtype == DType::boolean && i < out.numel(); ++i)
    bytes[i] = bytes[i] != 0 ? 1 : 0;
  return out;
}

}  // namespace spool::detail
