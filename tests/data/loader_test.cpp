#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <thread>

#include <set>

#include "support.hpp"

TEST_SUITE_BEGIN("data");

namespace {

using data::DataLoader;

/// A source of whatever `make` returns.
template <class Make>
struct Source {
  std::size_t count;
  Make make;
  [[nodiscard]] std::size_t size() const { return count; }
  auto operator[](std::size_t i) const { return make(static_cast<int>(i)); }
};
template <class Make>
Source(int, Make) -> Source<Make>;

Integers counting(std::size_t count) {
  Integers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Integers epoch_of(DataLoader<std::int64_t>& loader) {
  Tensors batches = {zeros({0}, {DType::int64})};
  for (const Tensor& batch : loader) batches.push_back(batch);
  return integers(cat(batches));
}

}  // namespace

TEST_CASE("batches come in order, on their device, with or without a short last one") {
  const data::TensorDataset rows(arange(10).reshape({5, 2}), arange(5) * 0.5);
  for (const bool drop_last : {false, true}) {
    DataLoader loader(
        rows, {.batch_size = 2, .num_workers = 2, .drop_last = drop_last, .device = accelerator()});
    Tensors seen;
    for (const auto& [pairs, halves] : loader) {
      CHECK(pairs.device() == accelerator());
      CHECK(reals(halves * 4) == reals(pairs.select(1, 0)));
      seen.push_back(pairs);
    }
    CHECK(std::ssize(seen) == loader.size());
    CHECK(integers(cat(seen)) == counting(drop_last ? 8 : 10));
    CHECK(loader.epoch() == 1);
  }
}

TEST_CASE("a batch has the fields of its samples") {
  struct Labelled {
    Tensor image;
    int label;
  };
  struct Images {
    Tensor left;
    Tensor right;
    Tensor depth;
  };
  const Tensor t = ones({3});
  const auto first = [](auto sample) {
    return DataLoader(std::vector(2, sample), {.batch_size = 2}).next();
  };
  const auto [images, labels] = first(Labelled{t, 7});
  CHECK(images.shape() == Shape(2, 3));
  CHECK(integers(labels) == Integers{7, 7});
  CHECK(first(Images{t, t, t * 2}).depth.shape() == Shape(2, 3));
  CHECK(first(std::pair(t, t)).second.shape() == Shape(2, 3));
  CHECK(first(Tensors{t, t, t, t, t}).size() == 5);
  const auto numbers = first(std::tuple(true, std::uint8_t{1}, 1.0F, 1.0));
  const std::array dtypes = {DType::boolean, DType::int64, DType::float32, DType::float64};
  CHECK(std::ranges::equal(numbers, dtypes, {}, [](const Tensor& field) { return field.dtype(); }));

  const auto joined = [](const Tensors& parts) { return cat(parts); };
  CHECK(DataLoader(Tensors{t, ones({1})}, {.batch_size = 2, .collate_fn = joined}).next().numel() ==
        4);
}

TEST_CASE("each epoch is another permutation, decided by the seed") {
  DataLoader loader(counting(50), {.batch_size = 7, .shuffle = true, .seed = 1});
  const Integers first = epoch_of(loader);
  const Integers second = epoch_of(loader);
  CHECK(first != second);
  CHECK(std::ranges::is_permutation(first, counting(50)));
  CHECK(std::ranges::is_permutation(second, counting(50)));
  const auto order = [](std::optional<std::uint64_t> seed) {
    return integers(
        DataLoader(counting(50), {.batch_size = 50, .shuffle = true, .seed = seed}).next());
  };
  CHECK(order(1) == first);
  CHECK(order(2) != first);
  CHECK(order(2) != second);
  manual_seed(5);
  const Integers drawn = order(std::nullopt);
  CHECK(order(std::nullopt) != drawn);
  manual_seed(5);
  CHECK(order(std::nullopt) == drawn);
}

TEST_CASE("neither order nor random augmentation depends on the threads") {
  const Source source{23, [](int i) {
                        std::this_thread::sleep_for(std::chrono::microseconds(i * 37 % 5 * 200));
                        return i + rand({2});
                      }};
  const auto run = [&](int workers) {
    manual_seed(0);
    DataLoader loader(source, {.batch_size = 3, .shuffle = true, .num_workers = workers});
    Tensors seen;
    while (loader.epoch() < 2) seen.push_back(loader.next()), seen.push_back(rand({1}));
    return reals(flat(seen));
  };
  Reals alone = run(0);
  for (const int workers : {1, 2, 5}) CHECK(run(workers) == alone);
  std::ranges::sort(alone);
  CHECK(std::ranges::adjacent_find(alone) == alone.end());
}

TEST_CASE("worker threads run ahead, but only so far, and stop with the loader") {
  std::atomic<int> made = 0;
  {
    DataLoader loader(Source{100, [&](int) { return ++made; }},
                      {.num_workers = 2, .prefetch_factor = 3});
    static_cast<void>(loader.next());
    while (made < 7) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  CHECK(made == 7);
}

TEST_CASE("a worker thread's exception reaches the caller in its turn, with the sample's index") {
  const Source source{6, [](int i) {
                        if (i == 1) throw std::out_of_range("no such\nfile");
                        if (i == 5) throw 5;  // NOLINT(misc-throw-by-value-catch-by-reference)
                        return ones({2}) + ones({i == 3 ? 3 : 2});
                      }};
  for (const int workers : {0, 3}) {
    DataLoader loader(source, {.num_workers = workers});
    CHECK(loader.next().numel() == 2);
    try {
      static_cast<void>(loader.next());
      FAIL("nothing was thrown");
    } catch (const ValueError& error) {
      CHECK(std::string(error.what()).starts_with("DataLoader: sample 1: no such\\x0afile\n"));
      CHECK_THROWS_AS(std::rethrow_if_nested(error), std::out_of_range);
    }
    CHECK(loader.next().numel() == 2);
    REFUSES(ShapeError, "DataLoader: sample 3: add: shapes [2] and [3]", loader.next());
    CHECK(loader.next().numel() == 2);
    REFUSES(ValueError, "sample 5: it threw something", loader.next());
  }
}

TEST_CASE("a state saved inside a loop goes on in its epoch, and one saved after it does not") {
  const data::DataLoaderOptions options = {
      .batch_size = 4, .shuffle = true, .num_workers = 2, .seed = 3};
  DataLoader whole(counting(10), options);
  const Integers first = epoch_of(whole);
  const Integers second = epoch_of(whole);
  for (const std::size_t taken : {4, 8, 10}) {
    DataLoader loader(counting(10), options);
    StateDict inside;
    for (std::size_t seen = 0; const Tensor& batch : loader) {
      inside = loader.state_dict();
      seen += batch.numel();
      if (seen == taken) break;
    }
    DataLoader resumed(counting(10), {.batch_size = 3, .shuffle = true});
    resumed.load_state_dict(inside);
    CHECK(resumed.epoch() == 0);
    CHECK(epoch_of(resumed) == Integers(first.begin() + taken, first.end()));
    CHECK(epoch_of(resumed) == second);
    resumed.load_state_dict(loader.state_dict());
    CHECK(epoch_of(resumed) == second);
    CHECK(epoch_of(loader) == second);
  }
}

TEST_CASE("a loaded loader goes on as the saved one does, whatever was done with that") {
  using Loader = DataLoader<std::int64_t>;
  const auto leave_after = [](Loader& loader, int count) {
    for (auto batch = loader.begin(); --count > 0;) ++batch;
  };
  const std::vector<std::function<void(Loader&)>> histories = {
      [](Loader&) {},
      [](Loader& loader) { epoch_of(loader); },
      [&](Loader& loader) { leave_after(loader, 1); },
      [&](Loader& loader) { leave_after(loader, 3); },
      [&](Loader& loader) { leave_after(loader, 1), static_cast<void>(loader.next()); },
      [&](Loader& loader) { static_cast<void>(loader.next()), leave_after(loader, 1); },
      [](Loader& loader) {
        for (int i = 0; i < 3; ++i) static_cast<void>(loader.next());
      },
      [](Loader& loader) {
        CHECK_THROWS([&] {
          for (const Tensor& batch : loader) static_cast<void>(batch.size(9));
        }());
      }};
  for (const auto& history : histories) {
    for (const int shards : {1, 2}) {
      for (const bool by_next : {false, true}) {
        const auto make = [&](int workers) {
          return Loader(counting(11), {.batch_size = 4 / shards,
                                       .shuffle = true,
                                       .num_workers = workers,
                                       .shard = data::Shard{shards - 1, shards}});
        };
        const auto future = [&](Loader& loader) {
          std::vector<Integers> seen = {{loader.epoch()}};
          if (by_next) seen.push_back(integers(loader.next()));
          while (loader.epoch() < 3) seen.push_back(epoch_of(loader));
          return seen;
        };
        Loader live = make(2), between = make(0), resumed = make(1);
        history(live);
        between.load_state_dict(live.state_dict());
        resumed.load_state_dict(between.state_dict());
        CHECK(future(resumed) == future(live));
      }
    }
  }
}

TEST_CASE("a loop takes up what next began, even if a sample failed there") {
  DataLoader loader(
      Source{3, [](int i) { return i > 0 ? std::int64_t{i} : throw std::runtime_error("bad"); }});
  REFUSES(ValueError, "sample 0: bad", loader.next());
  CHECK(epoch_of(loader) == Integers{1, 2});
}

TEST_CASE("formats 1 and 2 of a loader's state load") {
  StateDict state = {{"format", full({}, 1)},  {"seed", full({}, 0)},
                     {"epoch", full({}, 4)},   {"position", full({}, 1)},
                     {"samples", full({}, 3)}, {"shuffle", full({}, false)}};
  DataLoader loader(counting(3));
  loader.load_state_dict(state);
  CHECK(epoch_of(loader) == Integers{1, 2});
  state["format"] = full({}, 2);
  state["left"] = full({}, true);
  loader.load_state_dict(state);
  CHECK(epoch_of(loader) == counting(3));
  state["format"] = full({}, 3);
  REFUSES(ValueError, "has format 3, but this Spool reads 1 to 2", loader.load_state_dict(state));
}

TEST_CASE("a source is copied unless it is referred to, and may refill borrowed memory") {
  Integers values = counting(2);
  DataLoader copied(values);
  DataLoader referred(std::cref(values));
  values.push_back(2);
  CHECK(epoch_of(copied) == counting(2));
  CHECK(epoch_of(referred) == counting(3));
  const Source reused{3, [&](int i) {
                        values[0] = i;
                        return borrow(std::span(values).first(1), {});
                      }};
  CHECK(integers(DataLoader(reused, {.batch_size = 3}).next()) == counting(3));
}

TEST_CASE("mistakes in loading data") {
  const auto batch_of = [](const Tensors& samples) {
    return DataLoader(samples, {.batch_size = 3, .num_workers = 1}).next();
  };
  REFUSES(ShapeError, "samples 0 and 2 differ in the shape of field 0",
          batch_of({ones({2}), ones({2}), ones({3})}));
  REFUSES(DTypeError, "differ in the dtype", batch_of({ones({2}), arange(2)}));
  REFUSES(ValueError, "field 0 of sample 1 is undefined", batch_of({ones({2}), Tensor()}));
  REFUSES(ValueError, "has no samples", batch_of({}));
  REFUSES(ValueError, "batch_size is 0", DataLoader(counting(2), {.batch_size = 0}));
  REFUSES(ValueError, "fill no batch of 3",
          DataLoader(counting(2), {.batch_size = 3, .drop_last = true}));
  REFUSES(ShapeError, "tensor 0 has 2 rows but tensor 1 has 3",
          data::TensorDataset(ones({2}), ones({3})));

  DataLoader loader(counting(4));
  auto outer = loader.begin();
  REFUSES(ValueError, "epoch of 4 ordered samples, but the loader has 5",
          DataLoader(counting(5)).load_state_dict(loader.state_dict()));
  CHECK(epoch_of(loader) == counting(4));
  REFUSES(ValueError, "restarted in the middle of this loop", ++outer);
}

TEST_CASE(
    "a source is not in training because its caller is, and a loop takes up what next began") {
  const nn::Dropout dropout;
  const Tape tape;
  CHECK(sum(DataLoader(Source{1, [&](int) { return dropout(ones({99})); }}).next()).item<int>() ==
        99);
  DataLoader loader(counting(3));
  static_cast<void>(loader.next());
  CHECK(epoch_of(loader) == Integers{1, 2});
}

TEST_CASE("shards split each batch of one loader evenly, whatever each rank's seed") {
  const Source numbers{11, [](int i) { return std::int64_t{i}; }};
  const auto shard = [&](int index, data::DataLoaderOptions options) {
    manual_seed(index);
    options.shard = {index, 3};
    return DataLoader(numbers, options);
  };
  const std::vector<Integers> expected = {{0, 3, 6, 9}, {1, 4, 7, 10}, {2, 5, 8}};
  DataLoader whole(numbers, {.batch_size = 6, .shuffle = true, .seed = 0});
  const Tensor first = whole.next();
  for (int i = 0; i < 3; ++i) {
    auto ordered = shard(i, {.batch_size = 3, .num_workers = i});
    CHECK(ordered.size() == 1);
    CHECK(epoch_of(ordered) == expected[i]);
    CHECK(shard(i, {.batch_size = 2, .drop_last = true}).size() == 1);

    auto shuffled = shard(i, {.batch_size = 2, .shuffle = true});
    CHECK(integers(shuffled.next()) == integers(first.slice(0, i, 6, 3)));
    // One state serves every shard, and any number of them.
    CHECK(reals(flat(shuffled.state_dict())) == reals(flat(whole.state_dict())));
  }
  REFUSES(ValueError, "shard.index is 3, but must be from 0 to 2", shard(3, {}));
  REFUSES(ValueError, "fill no batch of 12", shard(0, {.batch_size = 4, .drop_last = true}));
}

TEST_CASE("ordered shards give each sample once, and shuffled ones give every shard as many") {
  for (int count = 3; count < 15; ++count) {
    for (const bool shuffle : {false, true}) {
      Integers seen;
      std::set<std::int64_t> sizes;
      for (int i = 0; i < 3; ++i) {
        DataLoader loader(counting(count),
                          {.batch_size = 2, .shuffle = shuffle, .shard = data::Shard{i, 3}});
        std::int64_t batches = 0;
        for (const Tensor& batch : loader) {
          std::ranges::copy(integers(batch), std::back_inserter(seen));
          ++batches;
        }
        sizes.insert({batches, loader.size()});
      }
      CHECK(sizes.size() == 1);
      CHECK(std::ssize(seen) == (shuffle ? (count + 2) / 3 * 3 : count));
      CHECK(std::ssize(std::set(seen.begin(), seen.end())) == count);
    }
  }
  REFUSES(ValueError, "too few for 3 shards",
          DataLoader(counting(2), {.shard = data::Shard{0, 3}}));
}

TEST_SUITE_END();
