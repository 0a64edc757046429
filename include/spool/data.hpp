#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "spool/detail/function.hpp"
#include "spool/detail/sample.hpp"
#include "spool/operand.hpp"
#include "spool/state_dict.hpp"

#pragma GCC visibility push(default)
namespace spool::data {

/// One of `count` equal parts of the data, for one rank of a data-parallel job.
struct Shard {
  int index = 0;  ///< Which part, from 0.
  int count = 1;  ///< How many there are.
};

/// The options of `DataLoader`.
struct DataLoaderOptions {
  std::int64_t batch_size = 1;  ///< The samples in a batch.
  /// Gives each epoch an order of its own.
  bool shuffle = false;
  /// Threads that make batches ahead of time. With 0, the caller makes each when it asks.
  int num_workers = 0;
  /// Joins one field of a batch's samples, on a worker. By default it stacks them.
  std::function<Tensor(const Tensors&)> collate_fn = nullptr;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  /// Decides the order and the samples' random draws. By default drawn from `default_generator()`,
  /// or 0 with a `shard`, since all shards need the same.
  std::optional<std::uint64_t> seed = std::nullopt;
  /// How many batches each worker may be ahead.
  int prefetch_factor = 2;
  /// Where batches are delivered. By default, where the samples are.
  std::optional<Device> device = std::nullopt;
  /// Gives this shard's `batch_size` samples of each batch of `count * batch_size`. All shards get
  /// as many batches. With `shuffle`, a last one that does not divide is filled up with the epoch's
  /// first samples. Without, each sample comes once: shares of the last batch may differ by one,
  /// and a rest of fewer than `count` samples joins the batch before it.
  std::optional<Shard> shard = std::nullopt;
};

/// The part of `DataLoader` that does not depend on the type of a sample.
class DataLoaderBase {
 public:
  /// Takes over the workers and the position.
  DataLoaderBase(DataLoaderBase&&) noexcept;
  /// Stops its own workers, and takes over those of the other.
  DataLoaderBase& operator=(DataLoaderBase&&) & noexcept;
  DataLoaderBase(const DataLoaderBase&) = delete;
  DataLoaderBase& operator=(const DataLoaderBase&) = delete;
  ~DataLoaderBase();

  /// The number of batches in an epoch.
  [[nodiscard]] std::int64_t size() const;
  /// The number of epochs that have ended. One ends when a batch after its last is asked for.
  [[nodiscard]] std::int64_t epoch() const;

  /// A snapshot of the seed, the epoch, and the position after the last batch that was delivered.
  [[nodiscard]] StateDict state_dict() const;
  /// Restores a snapshot, to go on as that loader would have. The next loop gives the rest of the
  /// epoch, unless the snapshot was taken after a loop had been left half-way.
  void load_state_dict(const StateDict& state, Location where = Location::current());

 private:
  template <class Sample>
  friend class DataLoader;
  struct State;
  /// Stands for one loop, which lasts as long as its iterators hold this.
  using Loop = std::shared_ptr<const void>;

  DataLoaderBase(std::function<std::int64_t()> count, std::function<Tensors(std::size_t)> fetch,
                 const DataLoaderOptions& options, Location where);
  [[nodiscard]] State& state() const;
  Loop start_loop(Location where);
  /// Empty at the end of the epoch.
  Tensors continue_loop(const Loop& loop, Location where);
  Tensors next_fields(Location where);

  std::unique_ptr<State> state_;
};

/// Batches from anything with a `size()` and a const `operator[]`. A sample is a tensor or a
/// number, or several in a pair, tuple, array, `Tensors`, or struct of up to four fields. A batch
/// has the same fields: `for (const auto& [images, labels] : loader)`.
///
/// While a sample is made, `default_generator()` is one of its own, from the seed, the epoch and
/// its index. So random augmentation, like the order, does not depend on the number of workers. An
/// exception reaches the caller in its batch's turn, as an `Error` with the sample's index and the
/// original nested in it, and that batch is then behind.
template <class Sample>
class DataLoader : public DataLoaderBase {
 public:
  /// `Sample`, or if that has numbers in it, a `std::array` of tensors.
  using Batch = decltype(detail::batch_from<Sample>({}));

  /// The source is copied or moved in, or referred to if it can be neither or is given as
  /// `std::cref`. Workers call it at the same time. Its size is read when an epoch begins.
  template <class Source>
    requires(!std::is_base_of_v<DataLoaderBase, std::decay_t<Source>>)
  explicit DataLoader(Source&& source, const DataLoaderOptions& options = {},
                      Location where = Location::current())
      : DataLoader(where, detail::keep_function(std::forward<Source>(source)), options) {}

  /// The next batch, going on from one epoch into another.
  [[nodiscard]] Batch next(Location where = Location::current()) {
    return detail::batch_from<Sample>(next_fields(where));
  }

  /// Goes through one epoch.
  class Iterator {
   public:
    /// The current batch.
    Batch& operator*() { return batch_; }
    /// Waits for the next batch.
    Iterator& operator++() {
      Tensors fields = loader_->continue_loop(loop_, where_);
      is_done_ = fields.empty();
      if (!is_done_) batch_ = detail::batch_from<Sample>(std::move(fields));
      return *this;
    }
    /// Whether the epoch has ended.
    bool operator==(std::default_sentinel_t /*end*/) const { return is_done_; }

   private:
    friend DataLoader;
    Iterator(DataLoader& loader, Location where)
        : loader_(&loader), loop_(loader.start_loop(where)), where_(where) {
      ++*this;
    }

    DataLoader* loader_;
    Loop loop_;
    Location where_;
    Batch batch_ = {};
    bool is_done_ = false;
  };

  /// Begins an epoch. One that an earlier loop left half-way is ended first, but one that was
  /// saved inside a loop, or that `next` began, is taken up.
  [[nodiscard]] Iterator begin(Location where = Location::current()) { return {*this, where}; }
  /// The end of an epoch.
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  template <class Source>
  DataLoader(Location where, const std::shared_ptr<Source>& source,
             const DataLoaderOptions& options)
      : DataLoaderBase(
            [source] { return static_cast<std::int64_t>(detail::unwrapped(*source).size()); },
            [source](std::size_t i) {
              return detail::fields_of<Sample>(detail::unwrapped(*source)[i]);
            },
            options, where) {}
};

template <class Source>
DataLoader(Source&&, const DataLoaderOptions& = {}, Location = Location::current())
    -> DataLoader<detail::SampleOf<Source>>;

}  // namespace spool::data

namespace spool::detail {
void require_same_length(const Tensors& tensors, Location where);
}

namespace spool::data {

/// A source whose sample `i` is row `i` of each of several tensors.
template <std::size_t Count>
class TensorDataset {
 public:
  /// The tensors must have one size in dim 0.
  template <class... Others>
    requires(sizeof...(Others) + 1 == Count)
  explicit TensorDataset(const TensorArg& first, const Others&... others)
      : tensors_{*first.tensor, others...} {
    detail::require_same_length({tensors_.begin(), tensors_.end()}, first.where);
  }

  /// The number of samples.
  [[nodiscard]] std::int64_t size() const { return tensors_.front().size(0); }
  /// Views of row `i`.
  [[nodiscard]] std::array<Tensor, Count> operator[](detail::Subscript i) const {
    std::array<Tensor, Count> rows = tensors_;
    for (Tensor& row : rows) row = row.select(0, i.index, i.where);
    return rows;
  }

 private:
  std::array<Tensor, Count> tensors_;
};

template <class... Each>
TensorDataset(const Each&...) -> TensorDataset<sizeof...(Each)>;

}  // namespace spool::data
#pragma GCC visibility pop
