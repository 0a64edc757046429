#pragma once

// Strides, broadcasting and dtypes are dealt with here, once. A kernel asks for a block of elements
// in the type that it computes in, and gets a plain array: the tensor's own memory where possible,
// and otherwise a converted copy that is small enough to stay in the L1 cache.

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/moves/nest.hpp"
#include "spool/tensor.hpp"

namespace spool::cpu {

/// The most elements that a kernel handles at a time.
constexpr std::int64_t block_size = 1024;

/// Room for one block. It is not initialised.
template <class T>
struct alignas(64) Block : std::array<T, block_size> {};

/// A tensor's elements as one sequence.
class Walk {
 public:
  Walk() = default;
  /// `tensor` broadcast to `shape`, with the last dim of `order` changing fastest.
  Walk(const Tensor& tensor, const Shape& shape, const Dims& order);
  Walk(const Tensor& tensor, const Dims& order) : Walk(tensor, tensor.shape(), order) {}

  /// Converts elements [begin, begin + count) to or from an array of `dtype`.
  void read(std::int64_t begin, std::int64_t count, DType dtype, void* to) const;
  void write(std::int64_t begin, std::int64_t count, DType dtype, const void* from) const;
  /// Where those elements are, if they already form an array of `dtype`; otherwise null.
  [[nodiscard]] void* in_place(std::int64_t begin, std::int64_t count, DType dtype) const;

  /// Those elements as an array of `T`: in place, or else read into `buffer`.
  template <class T>
  T* fetch(std::int64_t begin, std::int64_t count, T* buffer) const {
    if (void* direct = in_place(begin, count, dtype_of<T>)) return static_cast<T*>(direct);
    read(begin, count, dtype_of<T>, buffer);
    return buffer;
  }

 private:
  template <class Visit>
  void for_each_patch(std::int64_t begin, std::int64_t count, const Visit& visit) const;

  std::byte* data_ = nullptr;
  DType dtype_ = DType::float32;
  Nest<1> nest_;
};

/// Stores `value` at `to` as a `dtype`.
void store_scalar(Scalar value, DType dtype, void* to);
/// Converts one element from one dtype to another.
void convert_one(DType from_dtype, const void* from, DType to_dtype, void* to);

}  // namespace spool::cpu
