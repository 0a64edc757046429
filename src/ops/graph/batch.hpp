#pragma once

#include <cstdint>
#include <vector>

#include "core/pinned.hpp"
#include "ops/op.hpp"
#include "spool/detail/function.hpp"

namespace spool::detail {

/// Some of the samples of a `vmap`.
struct Chunk {
  std::int64_t first = 0;
  std::int64_t size = 1;
};

/// What a batch rule is given: the inputs of a primitive that was traced for one sample. An input
/// is either mapped, with all the samples along a new dim 0, or is shared by them. The rule
/// rearranges the inputs, and applies a primitive to them. What it returns is then reshaped to
/// [samples, ...], so only the order of the elements matters.
class Batch : Pinned {
 public:
  /// `op` is the name under which tapes record what is applied.
  Batch(const char* op, Device device, Chunk samples, std::size_t inputs);

  /// Adds the next input. `arg` has its name, and its number if it is one.
  void add(Arg arg, Tensor tensor, bool is_mapped);

  /// The number of samples, and that of the first among all.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] bool is_mapped(std::size_t i) const { return inputs_[i].is_mapped; }
  /// Whether the first input is the only one that is mapped.
  [[nodiscard]] bool maps_only_first() const;
  Tensor& operator[](std::size_t i) { return inputs_[i].tensor; }

  /// A sample's shape or dims, as those of the batch.
  [[nodiscard]] Shape batched(const Shape& shape) const { return with_inserted(shape, 0, size_); }
  static Dims shifted(Dims dims);
  /// `shifted` for a reduction of the first input. A sample of rank 0 is given a dim to reduce.
  Dims reduced(const Dims& dims);

  /// Makes every tensor mapped, with no copy.
  void repeat_all();
  /// Gives the samples of every tensor one rank, of at least this, so that they broadcast as they
  /// did alone.
  void align(std::size_t rank = 0);
  /// Makes the samples of an input the outer part of their own `dim`, and undoes that in a result.
  void fold(std::size_t i, std::int64_t dim);
  [[nodiscard]] Tensor unfolded(const Tensor& t, std::int64_t dim) const;

  template <class P>
  Tensors apply(const P& primitive);
  /// The batch rule of a primitive whose first `count` inputs are batches anyway, along their dim
  /// 0.
  template <class P>
  Tensors merge(const P& primitive, std::size_t count = 1) {
    for (std::size_t i = 0; i < count; ++i) fold(i, 0);
    return apply(primitive);
  }
  /// The batch rule of last resort: `vmap` of the primitive's composed form.
  template <class P>
  Tensors compose(const P& primitive) {
    return map([&](const Tensors& x) { return primitive.composed(x); });
  }

 private:
  struct Held {
    Tensor tensor;
    bool is_mapped;
  };

  void repeat(std::size_t i);
  Tensors map(const ListToList& f);

  const char* op_;
  Device device_;
  std::int64_t first_;
  std::int64_t size_;
  ShortList<Held> inputs_;
  ShortList<Arg> args_;  ///< These point into `inputs_`.
};

}  // namespace spool::detail
