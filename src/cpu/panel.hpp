#pragma once

// The one inner product under matmul and every convolution: C (+)= A * B, for a B that is at most
// three packets wide.
//
// A is read where it lies, one broadcast number at a time, through two tables of offsets:
// A(r, k) = a[a_rows[r] + a_columns[k]]. That covers a transposed matrix, and also the patches of
// an image (a pixel's offset plus a tap's), so a convolution needs no im2col buffer.

#include <cstdint>
#include <span>

#include "cpu/packet.hpp"

namespace spool::cpu {

/// The usual width of B. A last panel may have one packet more, which alone would be slow.
template <class T>
inline constexpr std::int64_t panel_width = 2 * lanes<T>;

/// The rows of C that are kept in registers at once: 16 accumulators of 32 registers, or 12 of 16.
constexpr std::int64_t tile_rows = registers == 32 ? 8 : 6;

template <class T>
struct PanelProduct {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t width = 0;

  const T* a = nullptr;
  const std::int64_t* a_rows = nullptr;
  const std::int64_t* a_columns = nullptr;

  /// Row k starts at `b + k * b_stride`. Whole packets are read, even past `width`.
  const T* b = nullptr;
  std::int64_t b_stride = 0;

  /// Row r starts at `c + c_rows[r]`.
  T* c = nullptr;
  const std::int64_t* c_rows = nullptr;

  /// The product is added to C, or else to `bias` if there is one.
  bool accumulate = false;
  const T* bias = nullptr;

  /// Memory that the next product will read. It is fetched a little at a time, all through this
  /// one.
  std::span<const T> upcoming = {};
};

template <class T>
void multiply(const PanelProduct<T>& product);

}  // namespace spool::cpu
