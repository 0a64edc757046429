#pragma once

// The one inner product under matmul and every convolution: C (+)= A * B, for a B that is at most
// a few packets wide.
//
// A is read where it lies, one broadcast number at a time, through two tables of offsets:
// A(r, k) = a[a_rows[r] + a_columns[k]]. That covers a transposed matrix, and also the patches of
// an image (a pixel's offset plus a tap's), so a convolution needs no im2col buffer.

#include <cstdint>

#include "cpu/products/finish.hpp"
#include "cpu/products/prefetch.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

/// The usual width of B, and the most. With 16 registers a last panel may have one packet more,
/// which alone would be slow.
constexpr int panel_packets = registers == 32 ? 4 : 2;
constexpr int widest_packets = registers == 32 ? 4 : 3;
template <class T>
inline constexpr std::int64_t panel_width = panel_packets * lanes<T>;

/// The rows of C that are kept in registers at once, for a panel of the usual width.
constexpr std::int64_t tile_rows = 6;

/// The width of the next panel, when `left` columns remain.
template <class T>
constexpr std::int64_t next_panel(std::int64_t left) {
  if (left <= widest_packets * lanes<T>) return left;
  return left <= panel_width<T> + lanes<T> ? panel_width<T> - lanes<T> : panel_width<T>;
}

template <class T>
struct PanelProduct {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t width = 0;

  const T* a = nullptr;
  const std::int64_t* a_rows = nullptr;
  const std::int64_t* a_columns = nullptr;

  /// Row k starts at `b + k * b_stride`. Nothing past `width` is read.
  const T* b = nullptr;
  std::int64_t b_stride = 0;

  /// Row r starts at `c + c_rows[r]`.
  T* c = nullptr;
  const std::int64_t* c_rows = nullptr;

  /// The product is added to C, or else to `bias` if there is one.
  bool accumulate = false;
  const T* bias = nullptr;
  const Finish<T>* finish = nullptr;

  /// Whether to fetch the columns of C that come after these.
  bool fetches_next = false;

  /// What to fetch meanwhile, if anything. Only a panel of the usual width does.
  PrefetchQueue* prefetch = nullptr;

  bool holds_pairs = false;  ///< A and B do: see pairs.hpp.
};

template <class T>
void multiply(const PanelProduct<T>& product);

}  // namespace spool::cpu
