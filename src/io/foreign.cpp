// Tensors over other libraries' arrays, and the reverse.

#include "spool/detail/foreign.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/known_values.hpp"
#include "core/storage.hpp"
#include "spool/cuda.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::detail {

namespace {

// DLPack's numbers.
enum : std::uint8_t {
  host_device = 1,
  cuda_device = 2,
  pinned_host_device = 3,
  managed_device = 13
};
enum : std::uint8_t { int_code = 0, uint_code = 1, float_code = 2, bfloat_code = 4, bool_code = 6 };

constexpr std::array<std::pair<DType, int>, 8> codes = {{{DType::boolean, bool_code},
                                                         {DType::uint8, uint_code},
                                                         {DType::int32, int_code},
                                                         {DType::int64, int_code},
                                                         {DType::float16, float_code},
                                                         {DType::bfloat16, bfloat_code},
                                                         {DType::float32, float_code},
                                                         {DType::float64, float_code}}};

int bits_of(DType dtype) { return 8 * static_cast<int>(element_size(dtype)); }

DType dtype_in(const Exchanged& source) {
  for (const auto& [dtype, code] : codes) {
    if (code == source.code && bits_of(dtype) == source.bits && source.lanes == 1) return dtype;
  }
  constexpr std::array names = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  fail<DTypeError>(
      fmt::format("the array holds {}{}{}, which Spool has no dtype for",
                  source.code < std::ssize(names) ? names.at(source.code) : "a type of width ",
                  source.bits, source.lanes == 1 ? "" : fmt::format("x{}", source.lanes)),
      {.fix = "convert it to bool, uint8, int32, int64, or a float of 16, 32 or 64 bits"});
}

Device device_in(const Exchanged& source) {
  if (source.device_type == cuda_device || source.device_type == managed_device)
    return Device::cuda(source.device_id);
  if (source.device_type == host_device || source.device_type == pinned_host_device) return {};
  fail<DeviceError>(fmt::format("the array is on DLPack's device type {}, which is not cpu or cuda",
                                source.device_type));
}

}  // namespace

const void* mapped_address(const char* op, const Tensor& input, DType dtype, std::int64_t rank,
                           Location where) {
  const Call call(op, where);
  if (!input.defined()) fail<ValueError>("input is undefined");
  const std::vector<Shown> shown = {{"input", input}};
  if (input.device() != Device::cpu()) {
    fail<DeviceError>(
        fmt::format("input is on {}, whose memory host code may not read", input.device()),
        {shown, "keep the result of .to(Device::cpu()), and map that"});
  }
  if (input.dtype() != dtype) {
    fail<DTypeError>(fmt::format("input holds {}, not {}", input.dtype(), dtype),
                     {shown, fmt::format("convert it with .to(DType::{})", dtype)});
  }
  if (input.dim() != rank)
    fail<ShapeError>(fmt::format("input has rank {}, not {}", input.dim(), rank), {shown});
  // Eigen::Ref takes a stride of 0 to mean the default one.
  for (std::int64_t d = 0; d < rank; ++d) {
    if (input.strides()[d] == 0 && input.size(d) > 1 && input.numel() > 0)
      fail<ShapeError>("input is expanded",
                       {shown, "keep the result of .contiguous(), and map that"});
  }
  require_values(input);
  return address(input);
}

Tensor borrow_strided(const char* op, const void* first, DType dtype, const Shape& shape,
                      BorrowOptions options, Location where) {
  const Call call(op, where);
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  std::int64_t count = checked_numel(shape);
  if (count == 0) return zeros(shape, {dtype, options.device});
  if (first == nullptr) fail<ValueError>("the array has elements, but its address is null");
  if (reinterpret_cast<std::uintptr_t>(first) % size != 0)
    fail<ValueError>(fmt::format("the array's address is not a multiple of {}", size),
                     {.fix = "pass a copy of it"});

  const auto* lowest = static_cast<const std::byte*>(first);
  Dims reversed;
  if (!options.strides.empty()) count = 1;
  for (std::size_t d = 0; d < options.strides.size(); ++d) {
    std::int64_t& stride = options.strides[d];
    if (shape[d] == 1) stride = 1;
    if (std::abs(static_cast<double>(stride)) * static_cast<double>(shape[d]) > 0x1p56)
      fail<ShapeError>(fmt::format("strides {} reach past any memory", options.strides));
    if (stride < 0) {
      reversed.push_back(static_cast<std::int64_t>(d));
      lowest += stride * (shape[d] - 1) * size;
      stride = -stride;
    }
    count += stride * (shape[d] - 1);
  }
  const Tensor borrowed = borrow_memory({lowest, static_cast<std::size_t>(count), dtype}, shape,
                                        options, Location::unknown());
  return reversed.empty() ? borrowed : flip(borrowed, reversed);
}

Exchanged export_tensor(Tensor& held, bool copy, Location where) {
  const Call call("to_dlpack", where);
  if (!held.defined()) fail<ValueError>("input is undefined");
  const Device device = held.device();
  if (device != Device::cpu() && device.type() != Device::Type::cuda) {
    fail<DeviceError>(fmt::format("input is on {}, which no other library can read", device),
                      {{{"input", held}}, "move it with .to(Device::cpu())"});
  }
  require_values(held);
  held = copy ? copy_of(held) : held.detach();
  settle(held);
  note_exposed(held, true);
  cuda::synchronize(device);
  return {.data = held.numel() == 0 ? nullptr : address(held),
          .device_type = device == Device::cpu() ? host_device : cuda_device,
          .device_id = device.index(),
          .rank = static_cast<int>(held.dim()),
          .code = std::ranges::find(codes, held.dtype(), &std::pair<DType, int>::first)->second,
          .bits = bits_of(held.dtype()),
          .shape = held.shape().begin(),
          .strides = held.strides().begin()};
}

Tensor import_tensor(const Exchanged* source, unsigned major_version,
                     std::shared_ptr<const void> owner, Location where) {
  const Call call("from_dlpack", where);
  if (major_version > 1)
    fail<ValueError>(fmt::format("the array is of DLPack {}, but Spool reads 1", major_version));
  if (source == nullptr) fail<ValueError>("the pointer is null");
  if (source->rank < 0 || (source->rank > 0 && source->shape == nullptr))
    fail<ShapeError>("the array has no shape");
  const auto list = [&](const std::int64_t* values) {
    return values == nullptr ? Shape() : Shape(std::span(values, source->rank));
  };
  return borrow_strided("from_dlpack", source->data, dtype_in(*source), list(source->shape),
                        {list(source->strides), device_in(*source), std::move(owner)},
                        Location::unknown());
}

}  // namespace spool::detail
