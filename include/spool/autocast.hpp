#pragma once

#include <optional>

#include "spool/dtype.hpp"
#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of `Autocast`.
struct AutocastOptions {
  /// If false, the scope turns it off.
  bool enabled = true;
};

/// Mixed precision, for a scope on this thread and on every device. Products, convolutions and
/// attention run in `dtype`. Losses, softmax, sums, layer norms, and functions that need a wide
/// range, such as `exp` and `pow`, give float32. Scatters promote their input and values, as `cat`
/// does. Other ops, float64 tensors, backward passes and optimisers are left as they are. Keep
/// parameters in float32.
class Autocast {
 public:
  /// `dtype` is `float16` or `bfloat16`; or `float32`, which turns it off.
  [[nodiscard]] explicit Autocast(DType dtype, const AutocastOptions& options = {},
                                  Location where = Location::current());
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

  /// The dtype in force on this thread, if any.
  [[nodiscard]] static std::optional<DType> dtype();

 private:
  std::optional<DType> outer_;
};

}  // namespace spool
#pragma GCC visibility pop
