#include "spool/ops/random.hpp"

#include <mutex>

#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool {

using namespace detail;

namespace {

/// The whole state of the process's generator: draws are counted, and nothing else is kept.
struct Generator {
  std::mutex mutex;
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;
};
constinit Generator generator;

/// The bits in a floating-point type's significand.
int digits_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16: return 8;
    case DType::float16: return 11;
    case DType::float32: return 24;
    default: return 53;
  }
}

Tensor drawn(Draw draw, const Shape& shape, DType dtype, Device device) {
  Tensor out = allocate(shape, dtype, device);
  {
    const std::scoped_lock lock(generator.mutex);
    draw.seed = generator.seed;
    draw.number = generator.draws++;
  }
  backend_for(device).random(draw, out);
  return out;
}

DType floating_dtype(const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::float32);
  if (!is_floating_point(dtype)) {
    fail<DTypeError>(fmt::format("dtype is {}, but must be floating-point", dtype),
                     {.fix = "for integers, use randint"});
  }
  return dtype;
}

}  // namespace

void manual_seed(std::uint64_t seed) {
  const std::scoped_lock lock(generator.mutex);
  generator.seed = seed;
  generator.draws = 0;
}

Tensor rand(const Shape& shape, const TensorOptions& options, Location where) {
  const Call call("rand", where);
  const DType dtype = floating_dtype(options);
  return drawn({.kind = Draw::Kind::uniform, .digits = digits_of(dtype)}, shape, dtype,
               options.device);
}

Tensor randn(const Shape& shape, const TensorOptions& options, Location where) {
  const Call call("randn", where);
  return drawn({.kind = Draw::Kind::normal}, shape, floating_dtype(options), options.device);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options, Location where) {
  const Call call("randint", where);
  const DType dtype = options.dtype.value_or(DType::int64);
  if (low >= high)
    fail<ValueError>(fmt::format("low is {} and high is {}, so the range is empty", low, high));
  require_fits("low", low, dtype);
  require_fits("high - 1", high - 1, dtype);
  const std::int64_t exact = dtype == DType::boolean ? 1 : std::int64_t{1} << digits_of(dtype);
  const std::int64_t least = dtype == DType::boolean ? 0 : -exact;
  if ((dtype == DType::boolean || is_floating_point(dtype)) && (low < least || high - 1 > exact)) {
    fail<ValueError>(
        fmt::format("{} cannot hold every integer from {} to {}", dtype, low, high - 1));
  }
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return drawn({.kind = Draw::Kind::integer, .low = low, .range = range}, shape, dtype,
               options.device);
}

}  // namespace spool
