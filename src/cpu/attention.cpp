// Attention, one head and one block of queries at a time, so that the weights never leave the
// cache. The gradient computes them again.
//
// Scores are kept as [key, query]. The lanes then run across queries, and the softmax needs no sum
// across lanes. Under a causal mask, a block skips the keys that none of its queries sees.

#include <limits>

#include "cpu/cpu_backend.hpp"
#include "cpu/memory.hpp"
#include "cpu/packet_math.hpp"
#include "cpu/panel.hpp"
#include "cpu/parallel.hpp"
#include "cpu/patch.hpp"
#include "cpu/strided.hpp"

namespace spool::cpu {

namespace {

/// A matrix whose rows are padded to whole packets.
template <class T>
class Sheet {
 public:
  /// With a `lent_stride` it has no memory, and `show` points it at rows that far apart.
  Sheet(std::int64_t rows, std::int64_t columns, std::int64_t lent_stride = 0)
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

  /// Becomes `a * b`, or adds that.
  void set(const Sheet& a, const Sheet& b, const Product& product) const {
    const std::int64_t width = round_up(std::min(columns_, product.columns), lanes<T>);
    for (std::int64_t column = 0; column < width; column += panel_width<T>) {
      multiply<T>({product.rows, product.depth, std::min(panel_width<T>, width - column), a.row(0),
                   (product.transposed ? a.across_ : a.rows_).data(),
                   (product.transposed ? a.rows_ : a.across_).data(), b.row(0) + column, b.stride_,
                   row(0) + column, rows_.data(), product.accumulate});
    }
  }

 private:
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
      : keys(sheet_for(attention.key, attention.query.shape()[-2] <= 2 * block)),
        values(sheet_for(attention.value, attention.query.shape()[-2] <= 2 * block)),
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
    for (std::int64_t lane = 0; lane < count; lane += lanes<T>) softmax(part, lane);
    return part;
  }

  Sheet<T> keys;
  Sheet<T> values;
  const Sheet<T> weights;

 private:
  /// Rows of whole packets are read where they lie, if that is done too seldom to repay a copy.
  static Sheet<T> sheet_for(const Tensor& t, bool is_seldom_read) {
    const bool lends = is_seldom_read && t.strides()[-1] == 1 && t.shape()[-1] % lanes<T> == 0;
    return {t.shape()[-2], t.shape()[-1], lends ? t.strides()[-2] : 0};
  }

  [[gnu::flatten]] void softmax(Queries part, std::int64_t lane) const {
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
      if (mask != nullptr) {
        const Packet<T> shift = load(mask + (key * stride));
        score = shift == hidden ? hidden : score + shift;
      }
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
  }

  const Attention& attention_;
  std::int64_t block_;
  std::int64_t head_ = -1;
  const Sheet<T> queries_;  ///< [feature, query]
  const Sheet<T> mask_;     ///< [key, query]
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
template <class T>
void through_softmax(const Sheet<T>& weights, const Sheet<T>& gradient, Queries part,
                     std::int64_t stride, T scale) {
  for (std::int64_t lane = 0; lane < part.count; lane += lanes<T>) {
    const T* const p = weights.row(0) + lane;
    T* const g = gradient.row(0) + lane;
    Packet<T> along{};
    for (std::int64_t at = 0; at < part.keys * stride; at += stride)
      along += load(p + at) * load(g + at);
    for (std::int64_t at = 0; at < part.keys * stride; at += stride)
      store(g + at, load(p + at) * (load(g + at) - along) * scale);
  }
}

template <class T>
void gradient_of_heads(const Attention& attention, const Tensor& g, const AttentionGradients& out,
                       const Plan<T>& plan, std::int64_t begin, std::int64_t end) {
  Head<T> head(attention, plan.block);
  const Sheet<T> queries(plan.block, plan.features);
  const Sheet<T> dy(plan.block, plan.value_features);
  const Sheet<T> dy_transposed(plan.value_features, plan.block);
  const Sheet<T> dscores(plan.keys, plan.block);
  const Sheet<T> dqueries(plan.block, plan.features);
  const Sheet<T> dkeys(plan.keys, plan.features);
  const Sheet<T> dvalues(plan.keys, plan.value_features);
  for (std::int64_t h = begin; h < end; ++h) {
    // The last block sees every key, so it starts the sums.
    for (std::int64_t block = plan.blocks - 1; block >= 0; --block) {
      const Queries part = head.weigh(h, block);
      const bool accumulate = block + 1 < plan.blocks;
      queries.read(matrix_at<const T>(attention.query, h), part.first, part.count);
      dy.read(matrix_at<const T>(g, h), part.first, part.count);
      dy_transposed.read(matrix_at<const T>(g, h), part.first, part.count, true);
      dvalues.set(head.weights, dy,
                  {.rows = part.keys, .depth = part.count, .accumulate = accumulate});
      dscores.set(head.values, dy_transposed,
                  {.rows = part.keys, .depth = plan.value_features, .columns = part.count});
      through_softmax(head.weights, dscores, part, plan.block, static_cast<T>(attention.scale));
      dkeys.set(dscores, queries,
                {.rows = part.keys, .depth = part.count, .accumulate = accumulate});
      dqueries.set(dscores, head.keys,
                   {.rows = part.count, .depth = part.keys, .transposed = true});
      dqueries.write(matrix_at<T>(out.query, h), part.first, part.count);
    }
    dkeys.write(matrix_at<T>(out.key, h), 0, plan.keys);
    dvalues.write(matrix_at<T>(out.value, h), 0, plan.keys);
  }
}

}  // namespace

void CpuBackend::attention(const Attention& attention, const Tensor& out) {
  with_real(out.dtype(), [&]<class T>(T) {
    const Plan<T> plan(attention);
    parallel_for(plan.heads * plan.blocks, plan.grain(1),
                 [&](std::int64_t begin, std::int64_t end) {
                   Head<T> head(attention, plan.block);
                   const Sheet<T> mixed(plan.block, plan.value_features);
                   for (std::int64_t task = begin; task < end; ++task) {
                     const Queries part = head.weigh(task / plan.blocks, task % plan.blocks);
                     mixed.set(head.weights, head.values,
                               {.rows = part.count, .depth = part.keys, .transposed = true});
                     mixed.write(matrix_at<T>(out, task / plan.blocks), part.first, part.count);
                   }
                 });
  });
}

void CpuBackend::attention_gradient(const Attention& attention, const Tensor& g,
                                    const AttentionGradients& out) {
  with_real(g.dtype(), [&]<class T>(T) {
    const Plan<T> plan(attention);
    parallel_for(plan.heads, plan.grain(plan.blocks), [&](std::int64_t begin, std::int64_t end) {
      gradient_of_heads(attention, g, out, plan, begin, end);
    });
  });
}

}  // namespace spool::cpu
