#include "cpu/products/gemm.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "cpu/moves/walk.hpp"
#include "cpu/products/folded_panel.hpp"
#include "cpu/products/pack.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/slide.hpp"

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
    std::int64_t offset = begin * inner.stride;
    for (std::int64_t i = 0; i < count; ++i, offset += inner.stride) out[i] = offset;
    return;
  }
  std::array<std::int64_t, 4> at{};
  std::int64_t start = 0;  // Of the innermost loop.
  for (int d = 0; d < depth_ && begin > 0; ++d) {
    at[d] = begin % loops_[d].size;
    begin /= loops_[d].size;
    if (d > 0) start += at[d] * loops_[d].stride;
  }
  for (std::int64_t first = at[0]; count > 0; first = 0) {
    const std::int64_t run = std::min(count, inner.size - first);
    for (std::int64_t i = 0; i < run; ++i) out[i] = start + ((first + i) * inner.stride);
    out += run;
    count -= run;
    for (int d = 1; d < depth_; ++d) {
      start += loops_[d].stride;
      if (++at[d] < loops_[d].size) break;
      start -= at[d] * loops_[d].stride;
      at[d] = 0;
    }
  }
}

namespace {

// A block of A (row_block x depth_block) passes over one panel of B (depth_block x panel_width) at
// a time, and all the panels of a column block stay in L2.
constexpr std::int64_t depth_block = registers == 32 ? 256 : 192;
/// For no more rows of A than this, copying B takes longer than reading it where it lies.
constexpr std::int64_t few_rows = 6 * tile_rows;
/// A larger B is then taken so few rows at a time that the processor foresees each.
constexpr std::int64_t cached_size = 128L * 1024;
constexpr std::int64_t streams = 32;
/// A smaller B is soon packed.
constexpr std::int64_t least_kept = 16L * 1024;
/// Folding B takes longer than it saves with fewer rows.
constexpr std::int64_t least_rows_to_fold = 12;
constexpr std::int64_t row_block = 96;
constexpr std::int64_t column_block = 512;
/// Rows of C this long are written in pieces too far apart for the processor to foresee.
template <class T>
constexpr std::int64_t wide_c = 1024 / sizeof(T);

/// One thread's part of a product.
template <class T>
class Part {
 public:
  Part(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows,
       const Finish<T>* finish, PrefetchQueue* prefetch = nullptr)
      : a_(a), b_(b), bias_(bias), c_(c), c_rows_(c_rows), finish_(finish), prefetch_(prefetch) {}

  void run(Interval rows, Interval columns, Interval depth) {
    const std::int64_t height = rows.size();
    const std::int64_t length = depth.size();
    const std::int64_t breadth = columns.size();
    if (std::is_same_v<T, float> && !a_.holds_pairs && length >= 16 &&
        height >= least_rows_to_fold && height * length >= 512)
      folding_ = Folding::choose(b_.columns.size(), a_.rows.run(), a_.columns.run());
    const bool is_plain = length > 0 && b_.rows.is_even() && b_.columns.run() == b_.columns.size();
    const bool is_large = is_plain && breadth > panel_width<T> && length * breadth > cached_size;
    reads_in_place_ = is_plain && (height <= few_rows || folding_.folds());
    is_streamed_ = is_large && reads_in_place_;
    fetches_b_ = is_large && !reads_in_place_ && prefetch_ == nullptr;
    // Even blocks, so that the last is not a sliver. A depth of 0 still has one, to write the bias.
    const std::int64_t blocks = ceil_div(length, is_streamed_ ? streams : depth_block);
    const std::int64_t step = blocks == 0 ? 0 : round_up(ceil_div(length, blocks), 16);
    // With one block of rows, each panel is used once, so all can be in one place.
    keeps_panels_ = height > row_block;
    const std::int64_t width =
        std::min(keeps_panels_ ? column_block : widest_packets * lanes<T>, breadth);
    const std::int64_t room = step * round_up(width, lanes<T>);
    Block<T> nearby;  // A small product would notice the allocator.
    std::optional<Scratch<T>> allocated;
    panels_ = room <= block_size ? nearby.data() : allocated.emplace(room).data();
    if (folding_.folds()) folded_.emplace(folding_.room(step));
    for (std::int64_t column = columns.begin; column < columns.end; column += column_block) {
      const Interval band = {column, std::min(column + column_block, columns.end)};
      b_.columns.offsets(band.begin, band.size(), b_columns_.data());
      std::int64_t k = depth.begin;
      do {
        const std::int64_t count = std::min(step, depth.end - k);
        multiply_band(rows, band, {k, k + count}, depth);
        k += count;
      } while (k < depth.end);
    }
  }

 private:
  void multiply_band(Interval rows, Interval band, Interval block, Interval whole) {
    const std::int64_t k = block.begin;
    const std::int64_t depth = block.size();
    const bool accumulate = k != whole.begin;
    const bool is_kept = b_.panels != nullptr && !reads_in_place_ && !folding_.folds();
    a_.columns.offsets(k, depth, a_columns_.data());
    b_.rows.offsets(k, depth, b_rows_.data());
    b_rows_are_a_run_ = is_run(b_rows_.data(), depth);
    const std::int64_t width = band.size();
    for (std::int64_t row = rows.begin; row < rows.end; row += row_block) {
      PanelProduct<T> p = {.rows = std::min(row_block, rows.end - row),
                           .depth = depth,
                           .a = a_.data,
                           .a_rows = a_rows_.data(),
                           .a_columns = a_columns_.data(),
                           .c_rows = c_offsets_.data(),
                           .accumulate = accumulate,
                           .finish = block.end == whole.end ? finish_ : nullptr,
                           .fetches_next = !accumulate && b_.columns.size() >= wide_c<T>,
                           .prefetch = prefetch_,
                           .holds_pairs = a_.holds_pairs};
      a_.rows.offsets(row, p.rows, a_rows_.data());
      c_rows_.offsets(row, p.rows, c_offsets_.data());
      if (width >= 4 * panel_width<T>) gather_if_far_apart(p);
      for (std::int64_t column = 0; column < width; column += p.width) {
        p.width = next_panel<T>(width - column);
        // With three packets, 8 rows are one tile, which reads B once.
        if (is_streamed_ && p.rows > tile_rows && p.rows <= 8)
          p.width = std::min(p.width, 3 * lanes<T>);
        p.c = c_ + band.begin + column;
        p.bias = bias_ != nullptr ? bias_ + band.begin + column : nullptr;
        is_kept ? point_at_kept(p, band, column, block, row == rows.begin)
                : point_at_panel(p, band, column, row == rows.begin);
        multiply_panel(p, row == rows.begin);
      }
    }
  }

  [[nodiscard]] const T* kept_panel(std::int64_t column, std::int64_t k) const {
    const std::int64_t width = std::min(panel_width<T>, b_.columns.size() - column);
    return b_.panels + (column * b_.rows.size()) + (k * round_up(width, lanes<T>));
  }

  /// A panel `is_new` to the first block of rows, which also fetches the one that is read after it.
  void point_at_kept(PanelProduct<T>& p, Interval band, std::int64_t column, Interval block,
                     bool is_new) {
    const std::int64_t own = band.begin + column;
    p.width = std::min(panel_width<T>, band.end - own);
    p.b = kept_panel(own, block.begin);
    p.b_stride = round_up(p.width, lanes<T>);
    if (!is_new) return;
    const T* next = kept_panel(block.end < b_.rows.size() ? band.begin : own, block.end);
    if (own + p.width < band.end) next = kept_panel(own + p.width, block.begin);
    next_panel_.clear();
    next_panel_.add(next, p.depth * panel_width<T>);
    p.prefetch = &next_panel_;
  }

  /// The same where B is read in place, or packed now.
  void point_at_panel(PanelProduct<T>& p, Interval band, std::int64_t column, bool is_new) {
    if (reads_in_place_) {
      p.b = b_.data + b_rows_[0] + b_columns_[column];
      p.b_stride = b_.rows.stride();
      return;
    }
    T* const panel = panels_ + (keeps_panels_ ? column * p.depth : 0);
    p.b = panel;
    p.b_stride = round_up(p.width, lanes<T>);
    if (!is_new) return;
    pack(b_.data, b_rows_.data(), p.depth, b_rows_are_a_run_, &b_columns_[column], p.width, panel);
    if (fetches_b_) p.prefetch = panel_at(band.begin + column + p.width, p.depth);
  }

  /// The panel of B at this column, to fetch.
  PrefetchQueue* panel_at(std::int64_t column, std::int64_t depth) {
    next_panel_.clear();
    next_panel_.add(b_.data, b_rows_[0] + column, depth, b_.rows.stride(), panel_width<T>);
    return &next_panel_;
  }

  void multiply_panel(const PanelProduct<T>& p, bool is_new) {
    if constexpr (std::is_same_v<T, float>) {
      if (folded_) {
        if (is_new) fold_panel(p, folding_, folded_->data());
        multiply_folded(p, folding_, folded_->data());
        for (std::int64_t r = 0; p.finish != nullptr && r < p.rows; ++r)
          p.finish->apply(p.c + p.c_rows[r], p.width);
        return;
      }
    }
    multiply(p);
  }

  /// A block of a transposed A is short runs far apart, which would crowd a few sets of the cache.
  void gather_if_far_apart(PanelProduct<T>& p) {
    constexpr std::int64_t stride = row_block + 16;
    if (p.depth < 32 || p.a_columns[1] - p.a_columns[0] < 2 * stride || !is_run(p.a_rows, p.rows))
      return;
    if (!gathered_) gathered_.emplace(depth_block * stride);
    if (!gathered_columns_) gathered_columns_.emplace(depth_block, stride);
    for (std::int64_t k = 0; k < p.depth; ++k) {
      const T* const from = p.a + p.a_rows[0] + p.a_columns[k];
      T* const to = gathered_->data() + (k * stride);
      for_each_packet<T>(p.rows,
                         [=](std::int64_t i, auto count) { store(to + i, load(from + i, count)); });
    }
    std::iota(a_rows_.begin(), a_rows_.end(), 0);
    p.a = gathered_->data();
    p.a_columns = gathered_columns_->data();
  }

  const Matrix<T>& a_;
  const Matrix<T>& b_;
  const T* bias_;
  T* c_;
  const Axis& c_rows_;
  const Finish<T>* finish_;
  PrefetchQueue* prefetch_;
  PrefetchQueue next_panel_;
  T* panels_ = nullptr;
  bool reads_in_place_ = false;
  bool is_streamed_ = false;
  bool fetches_b_ = false;
  bool keeps_panels_ = false;
  bool b_rows_are_a_run_ = false;
  Folding folding_;
  std::optional<Scratch<float>> folded_;
  std::optional<Scratch<T>> gathered_;
  std::optional<Offsets> gathered_columns_;
  std::array<std::int64_t, row_block> a_rows_;
  std::array<std::int64_t, depth_block> a_columns_;
  std::array<std::int64_t, depth_block> b_rows_;
  std::array<std::int64_t, column_block> b_columns_;
  std::array<std::int64_t, row_block> c_offsets_;
};

/// For a small result of a long sum, such as a weight's gradient: each thread sums a part.
template <class T>
void split_depth(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows,
                 const Finish<T>* finish, std::int64_t parts) {
  const std::int64_t m = a.rows.size();
  const std::int64_t n = b.columns.size();
  const std::int64_t depth = a.columns.size();
  const Scratch<T> partial(parts * m * n);
  const Axis partial_rows(m, n);
  const auto start = [&](std::int64_t part) {
    return std::min(round_up(part_begin(depth, parts, part), largest_fold), depth);
  };
  parallel_for(parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = begin; part < end; ++part) {
      Part<T>(a, b, part == 0 ? bias : nullptr, &partial[part * m * n], partial_rows, nullptr)
          .run({0, m}, {0, n}, {start(part), start(part + 1)});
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
    if (finish != nullptr) finish->apply(c + offset, n);
  }
}

}  // namespace

template <class T>
KeptPanels<T>::KeptPanels(const Matrix<T>& b)
    : memory(b.rows.size() * round_up(b.columns.size(), lanes<T>)) {
  const std::int64_t depth = b.rows.size();
  const Scratch<std::int64_t> rows(depth);
  b.rows.offsets(0, depth, rows.data());
  const bool rows_are_a_run = is_run(rows.data(), depth);
  std::array<std::int64_t, panel_width<T>> columns;
  for (std::int64_t column = 0; column < b.columns.size(); column += panel_width<T>) {
    const std::int64_t width = std::min(panel_width<T>, b.columns.size() - column);
    b.columns.offsets(column, width, columns.data());
    pack(b.data, rows.data(), depth, rows_are_a_run, columns.data(), width,
         &memory[column * depth]);
  }
}

template <class T>
bool KeptPanels<T>::are_for(std::int64_t rows, const Matrix<T>& b) {
  return rows > few_rows && b.columns.size() >= panel_width<T> &&
         b.rows.size() * b.columns.size() >= least_kept;
}

template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, const T* bias, T* c, const Axis& c_rows,
          PrefetchQueue* prefetch, const Finish<T>* finish) {
  const std::int64_t m = a.rows.size();
  const std::int64_t n = b.columns.size();
  const std::int64_t depth = a.columns.size();
  if (m == 0 || n == 0) return;
  const std::int64_t padded_n = round_up(n, lanes<T>);
  if (prefetch != nullptr || m * padded_n <= products_per_thread / std::max<std::int64_t>(depth, 1))
    return Part<T>(a, b, bias, c, c_rows, finish, prefetch).run({0, m}, {0, n}, {0, depth});
  const std::int64_t depth_parts =
      depth < 8 * std::max(m, n)
          ? 1
          : std::min(available_threads(), depth / grain_for(m * padded_n, products_per_thread));
  if (depth_parts > 1) return split_depth(a, b, bias, c, c_rows, finish, depth_parts);
  // Threads divide the longer side, and the other too if that has too few units.
  const detail::Pair unit = {std::lcm(tile_rows, largest_fold),
                             b.panels != nullptr ? panel_width<T> : 2 * lanes<T>};
  const detail::Pair units = {ceil_div(m, unit[0]), ceil_div(n, unit[1])};
  const std::int64_t threads = std::clamp<std::int64_t>(
      m * padded_n / grain_for(depth, products_per_thread), 1, available_threads());
  const std::size_t first = m >= 2 * n || n <= 2 * lanes<T> ? 0 : 1;
  detail::Pair parts{};
  parts[first] = std::min(units[first], threads);
  parts[1 - first] = std::min(units[1 - first], threads / parts[first]);
  const auto share = [&](std::size_t side, std::int64_t part, std::int64_t size) {
    return Interval{part_begin(units[side], parts[side], part) * unit[side],
                    std::min(part_begin(units[side], parts[side], part + 1) * unit[side], size)};
  };
  parallel_for(parts[0] * parts[1], 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task)
      Part<T>(a, b, bias, c, c_rows, finish)
          .run(share(0, task / parts[1], m), share(1, task % parts[1], n), {0, depth});
  });
}

template void gemm(const Matrix<float>&, const Matrix<float>&, const float*, float*, const Axis&,
                   PrefetchQueue*, const Finish<float>*);
template void gemm(const Matrix<double>&, const Matrix<double>&, const double*, double*,
                   const Axis&, PrefetchQueue*, const Finish<double>*);
template struct KeptPanels<float>;
template struct KeptPanels<double>;

}  // namespace spool::cpu
