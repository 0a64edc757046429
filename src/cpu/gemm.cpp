#include "cpu/gemm.hpp"

#include <algorithm>
#include <optional>

#include "cpu/memory.hpp"
#include "cpu/panel.hpp"
#include "cpu/parallel.hpp"
#include "cpu/walk.hpp"

namespace spool::cpu {

Axis::Axis(std::initializer_list<Loop> loops) {
  for (const Loop* loop = loops.end(); loop != loops.begin();) {
    --loop;
    size_ *= loop->size;
    if (loop->size == 1) continue;
    if (depth_ > 0 && loop->stride == loops_[depth_ - 1].stride * loops_[depth_ - 1].size) {
      loops_[depth_ - 1].size *= loop->size;
    } else {
      loops_[depth_++] = *loop;
    }
  }
  if (depth_ == 0) loops_[depth_++] = {1, 0};
}

void Axis::offsets(std::int64_t begin, std::int64_t count, std::int64_t* out) const {
  const Loop inner = loops_[0];
  if (depth_ == 1) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = (begin + i) * inner.stride;
    return;
  }
  for (std::int64_t done = 0; done < count;) {
    std::int64_t start = 0;
    std::int64_t rest = begin + done;
    const std::int64_t run = std::min(count - done, inner.size - (rest % inner.size));
    for (int d = 0; d < depth_; ++d) {
      start += rest % loops_[d].size * loops_[d].stride;
      rest /= loops_[d].size;
    }
    for (std::int64_t i = 0; i < run; ++i) out[done + i] = start + (i * inner.stride);
    done += run;
  }
}

namespace {

// One panel of B (depth_block x panel_width) stays in L1 while a block of A (row_block x
// depth_block) passes over it, and all the panels of a column block stay in L2.
constexpr std::int64_t depth_block = 192;
constexpr std::int64_t row_block = 96;
constexpr std::int64_t column_block = 512;

struct Span {
  std::int64_t begin;
  std::int64_t end;
};

bool is_run(const std::int64_t* offsets, std::int64_t count) {
  std::int64_t differences = 0;
  for (std::int64_t i = 0; i < count; ++i) differences |= offsets[i] - offsets[0] - i;
  return differences == 0;
}

/// Copies a matrix of at most one packet's width to rows that are `stride` apart, padded with
/// zeros.
template <class T>
void pack(const T* data, const std::int64_t* rows, std::int64_t depth, const std::int64_t* columns,
          std::int64_t width, T* out, std::int64_t stride) {
  std::int64_t k = 0;
  if (is_run(columns, width)) {
    for (; k < depth; ++k) store(out + (k * stride), load(data + rows[k] + columns[0], width));
  }
  for (; k + lanes<T> <= depth && is_run(rows + k, lanes<T>); k += lanes<T>) {
    Square<T> square;
    for (int j = 0; j < lanes<T>; ++j)
      square.packet[j] = j < width ? load(data + rows[k] + columns[j]) : Packet<T>{};
    Eigen::internal::ptranspose(square);
    for (int i = 0; i < lanes<T>; ++i) store(out + ((k + i) * stride), square.packet[i]);
  }
  for (; k < depth; ++k) {
    store(out + (k * stride), Packet<T>{});
    for (std::int64_t j = 0; j < width; ++j) out[(k * stride) + j] = data[rows[k] + columns[j]];
  }
}

/// One thread's part of a product.
template <class T>
class Part {
 public:
  Part(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows)
      : a_(a), b_(b), bias_(bias), c_(c), c_rows_(c_rows) {}

  void run(Span rows, Span columns, Span depth) {
    // Even blocks, so that the last is not a sliver. A depth of 0 still has one, to write the bias.
    const std::int64_t length = depth.end - depth.begin;
    const std::int64_t blocks = std::max<std::int64_t>(ceil_div(length, depth_block), 1);
    const std::int64_t step = std::min(depth_block, round_up(ceil_div(length, blocks), lanes<T>));
    const std::int64_t room =
        step * round_up(std::min(column_block, columns.end - columns.begin), panel_width<T>);
    Block<T> nearby;  // A small product would notice the allocator.
    std::optional<Scratch<T>> allocated;
    T* const panels = room <= block_size ? nearby.data() : allocated.emplace(room).data();
    for (std::int64_t column = columns.begin; column < columns.end; column += column_block) {
      const Span band = {column, std::min(column + column_block, columns.end)};
      std::int64_t k = depth.begin;
      do {
        const std::int64_t count = std::min(step, depth.end - k);
        pack_b(band, k, count, panels);
        multiply_rows(rows, band, k, count, panels, k != depth.begin);
        k += count;
      } while (k < depth.end);
    }
  }

 private:
  static std::int64_t stride_of(std::int64_t width) {
    return round_up(std::min(width, panel_width<T>), lanes<T>);
  }

  void pack_b(Span band, std::int64_t k, std::int64_t depth, T* panels) {
    const std::int64_t width = band.end - band.begin;
    b_.rows.offsets(k, depth, depth_offsets_.data());
    b_.columns.offsets(band.begin, width, column_offsets_.data());
    for (std::int64_t j = 0; j < width; j += lanes<T>) {
      const std::int64_t panel = j - (j % panel_width<T>);
      pack(b_.data, depth_offsets_.data(), depth, &column_offsets_[j],
           std::min(lanes<T>, width - j), panels + (panel * depth) + (j - panel),
           stride_of(width - panel));
    }
  }

  void multiply_rows(Span rows, Span band, std::int64_t k, std::int64_t depth, const T* panels,
                     bool accumulate) {
    a_.columns.offsets(k, depth, depth_offsets_.data());
    PanelProduct<T> p = {.depth = depth,
                         .a = a_.data,
                         .a_rows = a_offsets_.data(),
                         .a_columns = depth_offsets_.data(),
                         .c_rows = c_offsets_.data(),
                         .accumulate = accumulate};
    for (std::int64_t row = rows.begin; row < rows.end; row += row_block) {
      p.rows = std::min(row_block, rows.end - row);
      a_.rows.offsets(row, p.rows, a_offsets_.data());
      c_rows_.offsets(row, p.rows, c_offsets_.data());
      for (std::int64_t column = band.begin; column < band.end; column += panel_width<T>) {
        p.width = std::min(panel_width<T>, band.end - column);
        p.b = panels + ((column - band.begin) * depth);
        p.b_stride = stride_of(p.width);
        p.c = c_ + column;
        p.bias = bias_ != nullptr ? bias_ + column : nullptr;
        multiply(p);
      }
    }
  }

  const Matrix<T>& a_;
  const Matrix<T>& b_;
  const T* bias_;
  T* c_;
  const Axis& c_rows_;
  std::array<std::int64_t, row_block> a_offsets_;
  std::array<std::int64_t, row_block> c_offsets_;
  std::array<std::int64_t, depth_block> depth_offsets_;
  std::array<std::int64_t, column_block> column_offsets_;
};

/// For a small result of a long sum, such as a weight's gradient: each thread sums a part.
template <class T>
void split_depth(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows,
                 std::int64_t parts) {
  const std::int64_t m = a.rows.size();
  const std::int64_t n = b.columns.size();
  const std::int64_t depth = a.columns.size();
  const Scratch<T> partial(parts * m * n);
  const Axis partial_rows(m, n);
  parallel_for(parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = begin; part < end; ++part) {
      Part<T>(a, b, part == 0 ? bias : nullptr, &partial[part * m * n], partial_rows)
          .run({0, m}, {0, n},
               {part_begin(depth, parts, part), part_begin(depth, parts, part + 1)});
    }
  });
  for (std::int64_t row = 0; row < m; ++row) {
    std::int64_t offset = 0;
    c_rows.offsets(row, 1, &offset);
    for_each_packet<T>(n, [&](std::int64_t j, auto count) {
      Packet<T> sum{};
      for (std::int64_t part = 0; part < parts; ++part)
        sum += load(&partial[(((part * m) + row) * n) + j], count);
      store(c + offset + j, sum, count);
    });
  }
}

}  // namespace

template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows) {
  const std::int64_t m = a.rows.size();
  const std::int64_t n = b.columns.size();
  const std::int64_t depth = a.columns.size();
  if (m == 0 || n == 0) return;
  const std::int64_t padded_n = round_up(n, lanes<T>);
  if (m * padded_n <= products_per_thread / std::max<std::int64_t>(depth, 1))
    return Part<T>(a, b, bias, c, c_rows).run({0, m}, {0, n}, {0, depth});
  const std::int64_t depth_parts =
      depth < 8 * std::max(m, n)
          ? 1
          : std::min(available_threads(), depth / grain_for(m * padded_n, products_per_thread));
  if (depth_parts > 1) {
    split_depth(a, b, bias, c, c_rows, depth_parts);
  } else if (m >= 2 * n || n <= panel_width<T>) {
    parallel_for(ceil_div(m, tile_rows),
                 grain_for(tile_rows * padded_n * depth, products_per_thread),
                 [&](std::int64_t begin, std::int64_t end) {
                   Part<T>(a, b, bias, c, c_rows)
                       .run({begin * tile_rows, std::min(end * tile_rows, m)}, {0, n}, {0, depth});
                 });
  } else {
    constexpr std::int64_t width = panel_width<T>;
    parallel_for(ceil_div(n, width), grain_for(m * width * depth, products_per_thread),
                 [&](std::int64_t begin, std::int64_t end) {
                   Part<T>(a, b, bias, c, c_rows)
                       .run({0, m}, {begin * width, std::min(end * width, n)}, {0, depth});
                 });
  }
}

template void gemm(const Matrix<float>&, const Matrix<float>&, const float*, float*, const Axis&);
template void gemm(const Matrix<double>&, const Matrix<double>&, const double*, double*,
                   const Axis&);

}  // namespace spool::cpu
