// Attention, one head and one block of queries at a time, so that the weights never leave the
// cache. The gradient computes them again.
//
// Scores are kept as [key, query]. The lanes then run across queries, and the softmax needs no sum
// across lanes. Under a causal mask, a block skips the keys that none of its queries sees.
//
// Products are plain ones at first. Where a result is not finite, they are made again as absorbing
// ones, which add in the same order, so a hidden NaN changes no bit.

#include <limits>

#include "core/exact_weights.hpp"
#include "cpu/moves/patch.hpp"
#include "cpu/moves/strided.hpp"
#include "cpu/products/panel.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet_math.hpp"

namespace spool::cpu {

namespace {

/// Makes the product of two factors absorbing, if that is asked for.
template <bool Absorbs, class P>
P factor(P value, P other) {
  return Absorbs ? (other == 0 ? P{} : value) : value;
}

/// A score plus a mask's shift. It is minus infinity if that hides it, and NaN if it is not finite
/// for any other reason.
template <class T>
Packet<T> shifted(Packet<T> score, Packet<T> shift) {
  score += shift;
  return shift == -std::numeric_limits<T>::infinity() ? shift : score + (score * 0);
}

/// One query of one head, as `ExactWeights` takes it.
template <class T>
struct QueryRow {
  QueryRow(const Attention& a, std::int64_t head, std::int64_t row)
      : queries(matrix_at<const T>(a.query, head)),
        keys(matrix_at<const T>(a.key, head)),
        mask(a.mask.defined() ? matrix_at<const T>(a.mask, head) : Strided<const T>{}),
        row(row),
        seen(std::min(keys.rows, row + a.diagonal + 1)) {}

  [[nodiscard]] double query(std::int64_t i) const { return queries.at(row, i); }
  [[nodiscard]] double key(std::int64_t position, std::int64_t i) const {
    return keys.at(position, i);
  }
  [[nodiscard]] double shift(std::int64_t position) const {
    if (position >= seen) return -HUGE_VAL;
    return mask.data != nullptr ? mask.at(row, position) : 0;
  }

  /// Writes the first `count` weights, `stride` apart.
  void weigh_exactly(double scale, T* to, std::int64_t count, std::int64_t stride) const {
    const ExactWeights<QueryRow> weight(*this, seen, keys.columns, scale);
    for (std::int64_t i = 0; i < count; ++i) to[i * stride] = static_cast<T>(weight(i));
  }

  Strided<const T> queries, keys, mask;
  std::int64_t row;
  std::int64_t seen;
};

/// Turns one query's products with the keys into its weights. `shifts` is room for as many.
template <class T>
[[gnu::flatten]] void weigh_row(const QueryRow<T>& r, double scale, T* scores, T* shifts) {
  const Packet<T> hidden = broadcast(-std::numeric_limits<T>::infinity());
  const bool is_masked = r.mask.data != nullptr;
  const T* mask = is_masked ? &r.mask.at(r.row, 0) : nullptr;
  if (is_masked && r.mask.column_stride != 1) {
    for (std::int64_t i = 0; i < r.seen; ++i) shifts[i] = r.mask.at(r.row, i);
    mask = shifts;
  }
  Packet<T> larger = hidden;
  for_each_packet<T>(r.seen, [&](std::int64_t i, auto count) {
    const Packet<T> score = shifted<T>(load(scores + i, count) * static_cast<T>(scale),
                                       is_masked ? load(mask + i, count) : Packet<T>{});
    store(scores + i, score, count);
    larger = Eigen::internal::pmax(larger, first_lanes<T>(score, r.seen - i, hidden));
  });
  const T largest = std::max(Eigen::internal::predux_max(larger), std::numeric_limits<T>::lowest());
  const T total =
      Eigen::internal::predux(sum_of_packets<T>(0, r.seen, [&](std::int64_t i, auto count) {
        const Packet<T> power = Math<Packet<T>>::exp(load(scores + i, count) - largest);
        store(scores + i, power, count);
        return power;
      }));
  if (std::isnan(total)) {
    r.weigh_exactly(scale, scores, r.keys.rows, 1);
    return;
  }
  const T share = total == 0 ? 0 : 1 / total;
  for (std::int64_t i = 0; i < r.seen; ++i) scores[i] *= share;
  std::fill(scores + r.seen, scores + r.keys.rows, T{0});
}

/// A matrix whose rows are padded to whole packets.
template <class T>
class PaddedMatrix {
 public:
  /// With a `lent_stride` it has no memory, and `show` points it at rows that far apart.
  PaddedMatrix(std::int64_t rows, std::int64_t columns, std::int64_t lent_stride = 0)
      : columns_(columns),
        stride_(lent_stride != 0 ? lent_stride : round_up(columns, lanes<T>)),
        is_lent_(lent_stride != 0),
        memory_(is_lent_ ? 0 : rows * stride_),
        rows_(rows, stride_),
        across_(columns, 1) {
    if (!is_lent_) std::fill_n(data_, rows * stride_, T{0});
  }

  [[nodiscard]] T* row(std::int64_t r) const { return data_ + (r * stride_); }

  /// Becomes all of a matrix, which is then only read.
  void show(Strided<T> matrix) {
    if (is_lent_) {
      data_ = matrix.data;
    } else {
      read({matrix.data, matrix.rows, matrix.columns, matrix.row_stride, matrix.column_stride}, 0,
           matrix.rows);
    }
  }

  /// Copies `count` rows from `first` on into the corner, as rows or as columns.
  void read(Strided<const T> from, std::int64_t first, std::int64_t count,
            bool transposed = false) const {
    if (transposed) {
      copy_({&from.at(first, 0), from.column_stride, from.row_stride}, {row(0), stride_, 1},
            from.columns, count);
    } else {
      copy_({&from.at(first, 0), from.row_stride, from.column_stride}, {row(0), stride_, 1}, count,
            from.columns);
    }
  }

  void write(Strided<T> to, std::int64_t first, std::int64_t count) const {
    copy_({row(0), stride_, 1}, {&to.at(first, 0), to.row_stride, to.column_stride}, count,
          to.columns);
  }

  struct Product {
    std::int64_t rows;
    std::int64_t depth;
    bool transposed = false;  ///< Whether `a` is.
    bool accumulate = false;
    std::int64_t columns = std::numeric_limits<std::int64_t>::max();
  };

  [[nodiscard]] bool is_finite(std::int64_t rows) const {
    Packet<T> odd{};
    for (const T* at = row(0); at < row(rows); at += lanes<T>)
      odd = Eigen::internal::por(odd, load(at) - load(at));
    return Eigen::internal::predux(odd) == 0;
  }

  /// Becomes `a * b`, or adds that.
  template <bool Absorbs = false>
  void set(const PaddedMatrix& a, const PaddedMatrix& b, const Product& product) const {
    const std::int64_t width = round_up(std::min(columns_, product.columns), lanes<T>);
    if constexpr (Absorbs) return set_absorbing(a, b, product, width);
    for (std::int64_t column = 0; column < width; column += panel_width<T>) {
      multiply<T>({product.rows, product.depth, std::min(panel_width<T>, width - column), a.row(0),
                   (product.transposed ? a.across_ : a.rows_).data(),
                   (product.transposed ? a.rows_ : a.across_).data(), b.row(0) + column, b.stride_,
                   row(0) + column, rows_.data(), product.accumulate});
    }
  }

 private:
  void set_absorbing(const PaddedMatrix& a, const PaddedMatrix& b, const Product& product,
                     std::int64_t width) const {
    for (std::int64_t r = 0; r < product.rows; ++r) {
      for (std::int64_t column = 0; column < width; column += lanes<T>) {
        Packet<T> sum{};
        for (std::int64_t k = 0; k < product.depth; ++k) {
          const Packet<T> left = broadcast(product.transposed ? a.row(k)[r] : a.row(r)[k]);
          const Packet<T> right = load(b.row(k) + column);
          sum += factor<true>(left, right) * factor<true>(right, left);
        }
        store(row(r) + column, product.accumulate ? sum + load(row(r) + column) : sum);
      }
    }
  }

  std::int64_t columns_;
  std::int64_t stride_;
  bool is_lent_;
  Scratch<T> memory_;
  T* data_ = memory_.data();
  Offsets rows_;
  Offsets across_;
  PatchCopy copy_ = patch_copy(dtype_of<T>, dtype_of<T>);
};

/// Some queries of one head, and how many keys they see.
struct Queries {
  std::int64_t first;
  std::int64_t count;
  std::int64_t keys;
};

/// One thread's working memory, for the part that both passes share.
template <class T>
class Head {
 public:
  Head(const Attention& attention, std::int64_t block)
      : keys(padded(attention.key, attention.query.shape()[-2] <= 2 * block)),
        values(padded(attention.value, attention.query.shape()[-2] <= 2 * block)),
        weights(attention.key.shape()[-2], block),
        attention_(attention),
        block_(block),
        queries_(attention.query.shape()[-1], block),
        mask_(attention.mask.defined() ? attention.key.shape()[-2] : 0, block) {}

  /// Finds the weights of block number `block` of a head.
  Queries weigh(std::int64_t head, std::int64_t block) {
    const Strided<const T> query = matrix_at<const T>(attention_.query, head);
    const std::int64_t all_keys = attention_.key.shape()[-2];
    if (std::exchange(head_, head) != head) {
      keys.show(matrix_at<T>(attention_.key, head));
      values.show(matrix_at<T>(attention_.value, head));
    }
    const std::int64_t first = block * block_;
    const std::int64_t count = std::min(block_, query.rows - first);
    const Queries part = {first, count, std::min(all_keys, first + count + attention_.diagonal)};
    queries_.read(query, first, count, true);
    if (attention_.mask.defined())
      mask_.read(matrix_at<const T>(attention_.mask, head), first, count, true);
    weights.set(keys, queries_, {.rows = part.keys, .depth = query.columns, .columns = count});
    for (std::int64_t lane = 0; lane < count; lane += lanes<T>) {
      const Packet<T> totals = softmax(part, lane);
      if (!std::isnan(Eigen::internal::predux(totals))) continue;
      for (std::int64_t i = lane; i < std::min(lane + lanes<T>, count); ++i) {
        if (!std::isnan(totals[i - lane])) continue;
        QueryRow<T>(attention_, head, first + i)
            .weigh_exactly(attention_.scale, weights.row(0) + i, part.keys, block_);
      }
    }
    return part;
  }

  PaddedMatrix<T> keys;
  PaddedMatrix<T> values;
  const PaddedMatrix<T> weights;

 private:
  /// Rows of whole packets are read where they lie, if that is done too seldom to repay a copy.
  static PaddedMatrix<T> padded(const Tensor& t, bool is_seldom_read) {
    const bool lends = is_seldom_read && t.strides()[-1] == 1 && t.shape()[-1] % lanes<T> == 0;
    return {t.shape()[-2], t.shape()[-1], lends ? t.strides()[-2] : 0};
  }

  /// Returns each query's sum of powers, which is NaN if a score that it sees is not finite.
  [[nodiscard, gnu::flatten]] Packet<T> softmax(Queries part, std::int64_t lane) const {
    const Packet<T> hidden = broadcast(-std::numeric_limits<T>::infinity());
    const Packet<T> numbers = Eigen::internal::plset<Packet<T>>(0);
    const auto scale = static_cast<T>(attention_.scale);
    const std::int64_t seen_by_all = part.first + lane + attention_.diagonal;
    const std::int64_t stride = block_;
    T* const scores = weights.row(0) + lane;
    const T* const mask = attention_.mask.defined() ? mask_.row(0) + lane : nullptr;

    Packet<T> largest = hidden;
    for (std::int64_t key = 0; key < part.keys; ++key) {
      Packet<T> score = load(scores + (key * stride)) * scale;
      score =
          mask != nullptr ? shifted<T>(score, load(mask + (key * stride))) : score + (score * 0);
      if (key > seen_by_all) score = numbers < static_cast<T>(key - seen_by_all) ? hidden : score;
      store(scores + (key * stride), score);
      largest = Eigen::internal::pmax(largest, score);
    }
    largest = largest == hidden ? Packet<T>{} : largest;
    Packet<T> total{};
    for (T* at = scores; at < scores + (part.keys * stride); at += stride) {
      const Packet<T> power = Math<Packet<T>>::exp(load(at) - largest);
      store(at, power);
      total += power;
    }
    const Packet<T> share = total == T{0} ? total : 1 / total;
    for (T* at = scores; at < scores + (part.keys * stride); at += stride)
      store(at, load(at) * share);
    return total;
  }

  const Attention& attention_;
  std::int64_t block_;
  std::int64_t head_ = -1;
  const PaddedMatrix<T> queries_;  ///< [feature, query]
  const PaddedMatrix<T> mask_;     ///< [key, query]
};

/// How the work divides.
template <class T>
struct Plan {
  explicit Plan(const Attention& attention)
      : queries(attention.query.shape()[-2]),
        keys(attention.key.shape()[-2]),
        features(attention.query.shape()[-1]),
        value_features(attention.value.shape()[-1]) {
    heads = attention.query.numel() / (queries * features);
  }

  [[nodiscard]] std::int64_t grain(std::int64_t blocks_each) const {
    return grain_for(blocks_each * block * keys * (features + value_features), products_per_thread);
  }

  std::int64_t queries, keys, features, value_features, heads;
  /// A wider block makes longer sums for the keys' gradients, and a narrower one skips more.
  std::int64_t block = (keys > 128 ? 4 : 2) * lanes<T>;
  std::int64_t blocks = ceil_div(queries, block);
};

/// Turns the weights' gradient into that of the products of queries and keys.
template <bool Absorbs, class T>
void through_softmax(const PaddedMatrix<T>& weights, const PaddedMatrix<T>& gradient, Queries part,
                     std::int64_t stride, T scale) {
  const auto times = [](Packet<T> a, Packet<T> b) {
    return factor<Absorbs>(a, b) * factor<Absorbs>(b, a);
  };
  for (std::int64_t lane = 0; lane < part.count; lane += lanes<T>) {
    const T* const p = weights.row(0) + lane;
    T* const g = gradient.row(0) + lane;
    Packet<T> along{};
    for (std::int64_t at = 0; at < part.keys * stride; at += stride)
      along += times(load(p + at), load(g + at));
    for (std::int64_t at = 0; at < part.keys * stride; at += stride)
      store(g + at, times(load(p + at), load(g + at) - along) * scale);
  }
}

template <class T>
void gradient_of_heads(const Attention& attention, const Tensor& g, const AttentionGradients& out,
                       const Plan<T>& plan, std::int64_t begin, std::int64_t end) {
  Head<T> head(attention, plan.block);
  const PaddedMatrix<T> queries(plan.block, plan.features);
  const PaddedMatrix<T> dy(plan.block, plan.value_features);
  const PaddedMatrix<T> dy_transposed(plan.value_features, plan.block);
  const PaddedMatrix<T> dscores(plan.keys, plan.block);
  const PaddedMatrix<T> dqueries(plan.block, plan.features);
  const PaddedMatrix<T> dkeys(plan.keys, plan.features);
  const PaddedMatrix<T> dvalues(plan.keys, plan.value_features);
  // Returns whether the results are finite.
  const auto run_head = [&]<bool Absorbs>(std::int64_t h, std::bool_constant<Absorbs>) {
    bool is_finite = true;
    // The last block sees every key, so it starts the sums.
    for (std::int64_t block = plan.blocks - 1; block >= 0; --block) {
      const Queries part = head.weigh(h, block);
      const bool accumulate = block + 1 < plan.blocks;
      queries.read(matrix_at<const T>(attention.query, h), part.first, part.count);
      dy.read(matrix_at<const T>(g, h), part.first, part.count);
      dy_transposed.read(matrix_at<const T>(g, h), part.first, part.count, true);
      dvalues.template set<Absorbs>(
          head.weights, dy, {.rows = part.keys, .depth = part.count, .accumulate = accumulate});
      dscores.template set<Absorbs>(
          head.values, dy_transposed,
          {.rows = part.keys, .depth = plan.value_features, .columns = part.count});
      through_softmax<Absorbs>(head.weights, dscores, part, plan.block,
                               static_cast<T>(attention.scale));
      dkeys.template set<Absorbs>(
          dscores, queries, {.rows = part.keys, .depth = part.count, .accumulate = accumulate});
      dqueries.template set<Absorbs>(dscores, head.keys,
                                     {.rows = part.count, .depth = part.keys, .transposed = true});
      dqueries.write(matrix_at<T>(out.query, h), part.first, part.count);
      is_finite = is_finite && dqueries.is_finite(part.count);
    }
    dkeys.write(matrix_at<T>(out.key, h), 0, plan.keys);
    dvalues.write(matrix_at<T>(out.value, h), 0, plan.keys);
    // A query that is not finite shows in the first key's gradient, and all else in the queries'.
    return is_finite && dkeys.is_finite(1);
  };
  for (std::int64_t h = begin; h < end; ++h) {
    if (!run_head(h, std::false_type())) run_head(h, std::true_type());
  }
}

Attention all_widened(const Attention& a) {
  return {widened(a.query), widened(a.key), widened(a.value), a.mask, a.scale, a.diagonal};
}

}  // namespace

template <>
void compute(const kernel::Attention& call) {
  const Attention attention = all_widened(call.attention);
  produce(call.out, [&]<class T>(T, const Tensor& out) {
    const Plan<T> plan(attention);
    parallel_for(plan.heads * plan.blocks, plan.grain(1),
                 [&](std::int64_t begin, std::int64_t end) {
                   Head<T> head(attention, plan.block);
                   const PaddedMatrix<T> mixed(plan.block, plan.value_features);
                   for (std::int64_t task = begin; task < end; ++task) {
                     const Queries part = head.weigh(task / plan.blocks, task % plan.blocks);
                     const typename PaddedMatrix<T>::Product mixing = {
                         .rows = part.count, .depth = part.keys, .transposed = true};
                     mixed.set(head.weights, head.values, mixing);
                     if (!mixed.is_finite(part.count))
                       mixed.template set<true>(head.weights, head.values, mixing);
                     mixed.write(matrix_at<T>(out, task / plan.blocks), part.first, part.count);
                   }
                 });
  });
}

template <>
void compute(const kernel::AttentionGradient& call) {
  const Attention attention = all_widened(call.attention);
  const Tensor g = widened(call.g);
  const AttentionGradients& own = call.gradients;
  const AttentionGradients out = {wide_for(own.query), wide_for(own.key), wide_for(own.value)};
  with_real(g.dtype(), [&]<class T>(T) {
    const Plan<T> plan(attention);
    parallel_for(plan.heads, plan.grain(plan.blocks), [&](std::int64_t begin, std::int64_t end) {
      gradient_of_heads(attention, g, out, plan, begin, end);
    });
  });
  round_into(out.query, own.query);
  round_into(out.key, own.key);
  round_into(out.value, own.value);
}

template <>
void compute(const kernel::AttentionWeights& call) {
  const auto& [attention, out] = call;
  launch(kernel::Matmul{attention.query, flipped(attention.key), {}, out, Mending::none});
  with_real(out.dtype(), [&]<class T>(T) {
    const std::int64_t queries = out.shape()[-2];
    const std::int64_t keys = out.shape()[-1];
    parallel_for(out.numel() / keys, grain_for(4 * keys),
                 [&](std::int64_t begin, std::int64_t end) {
                   const Scratch<T> shifts(keys);
                   for (std::int64_t row = begin; row < end; ++row) {
                     weigh_row(QueryRow<T>(attention, row / queries, row % queries),
                               attention.scale, address<T>(out) + (row * keys), shifts.data());
                   }
                 });
  });
}

}  // namespace spool::cpu
