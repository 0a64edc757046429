#pragma once

// The blocked, threaded matrix product. A matrix's rows or columns may run over several dims of a
// tensor, such as (image, y, x) or (tap row, tap column, channel), so any convolution is one call.

#include <array>
#include <cstdint>
#include <initializer_list>

#include "cpu/products/finish.hpp"
#include "cpu/products/prefetch.hpp"

namespace spool::cpu {

/// The rows or the columns of a matrix: nested loops, each with a stride in elements.
class Axis {
 public:
  struct Loop {
    std::int64_t size;
    std::int64_t stride;
  };

  /// Outermost first.
  Axis(std::initializer_list<Loop> loops);
  Axis(std::int64_t size, std::int64_t stride) : loops_{{{size, stride}}}, depth_(1), size_(size) {}

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Whether it is one loop, and that loop's stride.
  [[nodiscard]] bool is_even() const { return depth_ == 1; }
  [[nodiscard]] std::int64_t stride() const { return loops_[0].stride; }
  /// Positions come in contiguous runs of this length.
  [[nodiscard]] std::int64_t run() const { return stride() == 1 ? loops_[0].size : 1; }

  /// The offsets of positions [begin, begin + count).
  void offsets(std::int64_t begin, std::int64_t count, std::int64_t* out) const;

 private:
  std::array<Loop, 4> loops_{};  ///< Innermost first.
  int depth_ = 0;
  std::int64_t size_ = 1;
};

template <class T>
struct Matrix {
  const T* data;
  Axis rows;
  Axis columns;
  bool holds_pairs = false;   ///< Of bfloat16: see pairs.hpp.
  const T* panels = nullptr;  ///< The same values, from `KeptPanels`.
};

/// A right-hand factor in the order in which a product reads it: [panel, row, column]. A weight
/// that comes from memory then streams in, and need not be packed in each product.
template <class T>
struct KeptPanels {
  explicit KeptPanels(const Matrix<T>& b);
  /// Whether a product with so many rows would use them.
  static bool are_for(std::int64_t rows, const Matrix<T>& b);

  Scratch<T> memory;
};

/// `c = a * b + bias`. Each row of `c` is contiguous, and `bias` may be null. With an
/// `prefetch`, it runs on this thread alone, and fetches that as it goes.
template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows,
          PrefetchQueue* prefetch = nullptr, const Finish<T>* finish = nullptr);

}  // namespace spool::cpu
