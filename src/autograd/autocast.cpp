#include "spool/autocast.hpp"

#include "autograd/autocast.hpp"
#include "core/fail.hpp"

namespace spool {

using namespace detail;

constinit thread_local std::optional<DType> detail::autocast_dtype;

Autocast::Autocast(DType dtype, const AutocastOptions& options, Location where)
    : outer_(autocast_dtype) {
  const Call call("Autocast", where);
  if (!is_floating_point(dtype) || dtype == DType::float64)
    fail<DTypeError>(
        fmt::format("dtype is {}, but must be float16 or bfloat16, or float32 for none", dtype));
  autocast_dtype = options.enabled && dtype != DType::float32 ? std::optional(dtype) : std::nullopt;
}

Autocast::~Autocast() { autocast_dtype = outer_; }

std::optional<DType> Autocast::dtype() { return autocast_dtype; }

}  // namespace spool
