#pragma once

#include <cstdint>
#include <vector>

#include "spool/tensor.hpp"

namespace spool::detail {

/// Tensors joined end to end, so that many small ones travel as a few messages.
class Buckets {
 public:
  Buckets() = default;
  /// A bucket holds one dtype on one device. A tensor of over `bytes` has one to itself.
  Buckets(const Tensors& tensors, std::int64_t bytes);

  /// Tensor `i`, as a view of its bucket.
  [[nodiscard]] Tensor part(std::size_t i) const;

  /// Of rank 1, and in memory of their own, which may be written over.
  Tensors flat;

 private:
  struct Place {
    std::size_t bucket;
    std::int64_t start;
    std::int64_t end;
    Shape shape;
  };
  std::vector<Place> places_;
};

}  // namespace spool::detail
