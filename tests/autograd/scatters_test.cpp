// Small updates and lookups of a large tensor cost only as much as they touch.

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

/// Updates `x` from `values` [count, 2] at the rows `index` [count].
using Update = std::function<Tensor(Tensor x, const Tensor& index, const Tensor& values)>;

Tensor for_both_columns(const Tensor& index) {
  return index.unsqueeze(1).expand({index.size(0), 2});
}

const std::vector<Update> updates = {
    [](Tensor x, const Tensor& i, const Tensor& v) { return index_add(std::move(x), 0, i, v); },
    [](Tensor x, const Tensor& i, const Tensor& v) {
      return scatter_add(std::move(x), 0, for_both_columns(i).contiguous(), v);
    },
    [](Tensor x, const Tensor& i, const Tensor& v) {
      return scatter(std::move(x), 0, for_both_columns(i), v);
    },
    [](Tensor x, const Tensor& i, const Tensor& v) {
      return scatter(std::move(x), 0, i.unsqueeze(1), v);
    }};

/// The bytes of all the tensors that `action` makes.
double bytes_made(const std::function<void()>& action) {
  Profiler profiler;
  action();
  profiler.stop();
  double bytes = 0;
  for (const Profiler::Row& row : profiler.by_op())
    bytes += static_cast<double>(row.allocated_bytes);
  return bytes;
}

constexpr std::int64_t rows = 20'000;
constexpr std::int64_t steps = 20;

}  // namespace

TEST_CASE("updating an rvalue step by step makes no copy of it, forward or backward") {
  const Device device = devices().front();
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const Update& update : updates) {
      Tape tape;
      const Tensor values = tape.watch(ones({3, 2}, {dtype, device}));
      const Tensor index = arange(3, {.device = device});
      Tensor x = zeros({rows, 2}, {dtype, device});
      const auto made = bytes_made([&] {
        for (std::int64_t t = 0; t < steps; ++t) {
          const Tensor next = values * index_select(x, 0, index + t);
          x = update(std::move(x), index + t + 1, next);
        }
      });
      CHECK(made < rows * 4);
      const Tensor total = sum(x);
      CHECK(bytes_made([&] { static_cast<void>(tape.backward(total)); }) < 3 * rows * 8);
    }
  }
}

TEST_CASE("lookups at many steps share one buffer for their gradient") {
  const Device device = devices().front();
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> lookups = {
      [](const Tensor& x, const Tensor& i) { return embedding(i, x, {.padding_idx = 9}); },
      [](const Tensor& x, const Tensor& i) { return index_select(x, 0, i); },
      [](const Tensor& x, const Tensor& i) { return gather(x, 0, i.unsqueeze(1)); }};
  for (const auto& look_up : lookups) {
    Tape tape;
    const Tensor table = tape.watch(zeros({rows, 2}, {.device = device}));
    Tensor total = zeros({}, {.device = device});
    for (std::int64_t t = 0; t < steps; ++t)
      total += sum(look_up(table, tensor<std::int64_t>({0, 1 + (t % 2), 0}).to(device)));
    Tensor gradient;
    CHECK(bytes_made([&] { gradient = tape.backward(total)[table]; }) < 1.2 * rows * 8);
    CHECK(reals(gradient.select(1, 0).slice(0, 0, 4)) ==
          Reals{2 * steps, steps / 2.0, steps / 2.0, 0});
  }
}

TEST_CASE("the gradients of many lookups in 16 bits add up in float32") {
  const Device device = devices().front();
  Tape tape;
  const Tensor table = tape.watch(zeros({20, 1}, {DType::bfloat16, device}));
  Tensors parts(300);
  for (Tensor& part : parts) part = embedding(arange(1, {.device = device}), table);
  CHECK(sum(tape.backward(sum(cat(parts)))[table]).item<double>() == 300);
}

TEST_CASE(
    "an update in place gives the bits of one that copies, and changes nothing that is held") {
  const Device device = devices().front();
  for (const DType dtype :
       {DType::float64, DType::float32, DType::float16, DType::int32, DType::uint8}) {
    // Positions repeat: a few times, or so often that they are added in wider totals.
    for (const std::int64_t count : {5, 40, 200}) {
      const Tensor index = (arange(count) % 3 * 7).to(device);
      const Tensor values = abs(noise({count, 2}, 1) * 2).to(dtype).to(device);
      const auto start = [&] { return abs(noise({2000, 2}, 2) * 2).to(dtype).to(device); };
      for (const Update& update : updates) {
        const Tensor held = start();
        CHECK(reals(update(start(), index, values)) == reals(update(held, index, values)));
        CHECK(reals(held) == reals(start()));
      }
    }
  }
  Tensor x = tensor<float>({1, 2, 3}).to(device);
  const Tensor& same = x;
  CHECK(reals(scatter_add(std::move(x), 0, tensor<int>({1, 2, 0}).to(device), same)) ==
        Reals{4, 3, 5});
}

TEST_CASE("of several values for one position of a large tensor, the last alone has a gradient") {
  const Device device = devices().front();
  Tape tape;
  const Tensor x = tape.watch(zeros({100}, {.device = device}));
  const Tensor values = tape.watch(ones({4}, {.device = device}));
  const Tensor y = scatter(x * 1, 0, tensor<int>({7, 2, 7, 5}).to(device), values);
  const Gradients gradients = tape.backward(sum(y * arange(100, {.device = device})));
  CHECK(reals(gradients[values]) == Reals{0, 2, 7, 5});
  CHECK(reals(gradients[x].slice(0, 0, 9)) == Reals{0, 1, 0, 3, 4, 0, 6, 0, 8});
}

TEST_CASE("under Autocast the scatters promote, as cat does") {
  const Device device = devices().front();
  std::vector<Update> all = updates;
  all.emplace_back([](Tensor x, const Tensor&, const Tensor& v) {
    return slice_scatter(std::move(x), v, 0, 1);
  });
  const Tensor index = arange(1, 2, {.device = device});
  for (const Update& update : all) {
    for (const auto& [of_x, of_values] :
         {std::pair(DType::float32, DType::float16), std::pair(DType::float16, DType::float32),
          std::pair(DType::bfloat16, DType::float16)}) {
      Tape tape;
      const Tensor x = tape.watch(zeros({2, 2}, {of_x, device}));
      const Tensor values = tape.watch(full({1, 2}, 1.0 / 3, {of_values, device}));
      REFUSES(DTypeError, "convert s", update(x, index, values));
      const Autocast autocast(DType::float16);
      REFUSES(DTypeError, "convert s", update(x, index, values.to(DType::int32)));
      const Tensor y = update(x, index, values);
      CHECK(y.dtype() == DType::float32);
      CHECK(reals(y)[2] == reals(values)[0]);
      const Gradients gradients = tape.backward(sum(y));
      CHECK(gradients[values].dtype() == of_values);
      CHECK(reals(gradients[values])[0] == 1);
      CHECK(reals(gradients[x])[0] == 1);
    }
  }
}

TEST_SUITE_END();
