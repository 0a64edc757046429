#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "spool/tensor.hpp"

namespace spool::detail {

/// Outputs that a tape notes only so that they can be shown. A small one on the host is copied,
/// which unlike holding the tensor leaves its buffer free for the next op.
class ValueLog {
 public:
  /// The most elements that count as small.
  static constexpr std::int64_t few = 64;

  struct Place {
    std::int32_t copy = -1;  ///< Where its bytes start.
    std::int32_t held = -1;
  };

  /// Notes `output` if it is small and on the host, or if `always`.
  Place note(const Tensor& output, bool always);
  /// What was noted there, or an undefined tensor.
  [[nodiscard]] Tensor find(Place place, const Shape& shape, DType dtype) const;

 private:
  std::vector<std::byte> bytes_;  ///< Row-major values, end to end.
  std::vector<Tensor> held_;
};

}  // namespace spool::detail
