// Tensor's properties, and the ways in which values leave it. Its views are ops: see
// ops/moves/views.cpp.

#include "spool/tensor.hpp"

#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/known_values.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace spool {

using namespace detail;

void Tensor::refuse_undefined(const char* op, Location where) {
  const Call call(op, where);
  fail<ValueError>("the tensor is undefined",
                   {.fix = "it was never given a value, or was moved from"});
}

std::int64_t Tensor::size(std::int64_t dim, Location where) const {
  const Call call("size", where);
  return shape()[resolve_dim(dim, this->dim(), *this)];
}

bool Tensor::is_contiguous(Location where) const {
  return checked_view("is_contiguous", where).is_row_major;
}

Scalar Tensor::scalar_item(Location where) const {
  const Call call("item", where);
  if (numel() != 1) {
    fail<ShapeError>(fmt::format("the tensor has {} elements, not 1", numel()),
                     {.tensors = {{"input", *this}}, .fix = "reduce it first, or use to_vector"});
  }
  if (is_floating_point(dtype()))
    return *address<double>(host_copy(DType::float64, Location::unknown()));
  return *address<std::int64_t>(host_copy(DType::int64, Location::unknown()));
}

std::int64_t Tensor::integer_item(std::int64_t least, std::int64_t most, Location where) const {
  const Call call("item", where);
  const Scalar value = scalar_item(Location::unknown());
  require_fits("the value", value, DType::int64);
  const auto integer = value.to<std::int64_t>();
  if (integer < least || integer > most) {
    fail<ValueError>(fmt::format("the value is {}, but the type asked for holds {} to {}", integer,
                                 least, most));
  }
  return integer;
}

Tensor Tensor::host_copy(DType dtype, Location where) const {
  const Call call("to_vector", where);
  require_values(*this);
  const Tensor ordered = packed(*this, row_major(shape().size()), dtype);
  return device() == Device::cpu() ? ordered : transferred(ordered, Device::cpu());
}

const void* Tensor::host_address(DType dtype, Location where) const {
  const Call call("data", where);
  if (device() != Device::cpu()) {
    fail<DeviceError>(
        fmt::format("the tensor is on {}, whose memory host code may not read", device()),
        {.tensors = {{"input", *this}},
         .fix = "use to_vector, or move it with .to(Device::cpu())"});
  }
  return device_address(dtype, Location::unknown());
}

const void* Tensor::device_address(DType dtype, Location where) const {
  const Call call("device_data", where);
  require_values(*this);
  if (device() == Device::meta())
    fail<DeviceError>("the tensor is on meta, which has no memory",
                      {.tensors = {{"input", *this}}});
  if (this->dtype() != dtype) {
    fail<DTypeError>(fmt::format("the tensor holds {}, not {}", this->dtype(), dtype),
                     {.tensors = {{"input", *this}},
                      .fix = fmt::format("convert it with .to(DType::{})", dtype)});
  }
  if (!is_contiguous()) {
    fail<ShapeError>(
        fmt::format("the tensor is not contiguous: its strides are {}", strides()),
        {.tensors = {{"input", *this}}, .fix = "keep the result of .contiguous(), and read that"});
  }
  const void* const first = address(*this);
  note_exposed(*this, false);  // `build` writes there.
  return first;
}

}  // namespace spool
