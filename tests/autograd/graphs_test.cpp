// Seeded random expression graphs, with views, broadcasting and shared values, against finite
// differences. SPOOL_TEST_ROUNDS=N runs N times as many.

#include <array>
#include <cstdlib>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

/// Builds the graph of one seed. Its choices depend on shapes alone, so every call builds the same.
class Graph {
 public:
  Graph(std::uint64_t seed, Tensors inputs) : state_(seed), values_(std::move(inputs)) {}

  Tensor build() {
    constexpr int ops = 12;
    constexpr std::int64_t most_elements = 100;
    for (int i = 0; i < ops; ++i) {
      const Tensor x = any_value();
      const Tensor y =
          (this->*choose(std::array{&Graph::viewed, &Graph::viewed, &Graph::combined,
                                    &Graph::combined, &Graph::mapped, &Graph::along_a_dim}))(
              x.dim() == 0 ? x.unsqueeze(0) : x);
      values_.push_back(y.numel() > most_elements || y.dim() > 4 ? mean(y, 0) : y);
    }
    Tensor total = zeros({}, {DType::float64, values_[0].device()});
    for (const Tensor& value : values_)
      total += mean(sin(value) * noise(value.shape(), below(99)).to(value.device()));
    return total;
  }

 private:
  std::int64_t below(std::int64_t count) {
    state_ = (state_ * 6364136223846793005U) + 1442695040888963407U;
    return static_cast<std::int64_t>(state_ >> 33U) % count;
  }

  template <class T, std::size_t Count>
  T choose(const std::array<T, Count>& choices) {
    return choices[below(Count)];
  }

  /// More often a late one, so that graphs are deep.
  Tensor any_value() {
    return values_[values_.size() - 1 - below(below(2) == 0 ? 2 : std::ssize(values_))];
  }

  Tensor viewed(const Tensor& x) {
    const std::int64_t dim = below(x.dim());
    const std::int64_t at = below(x.size(dim));
    switch (below(9)) {
      case 0: return x.transpose(dim, -1);
      case 1: return x.slice(dim, at, {}, 1 + below(2));
      case 2: return x.select(dim, at);
      case 3: return x.unsqueeze(dim);
      case 4: return x.flatten(dim);
      case 5: return x.reshape({x.size(dim), -1});
      case 6: return x.expand(stack({x, x}).shape());
      case 7: return x.dim() > 1 ? diagonal(x, 0, 0, -1) : flip(x, 0);
      default: return chunk(x, 2, dim).back();
    }
  }

  /// Another value, cut down until it broadcasts with `x`.
  Tensor partner_of(const Tensor& x) {
    Tensor y = any_value();
    for (std::int64_t back = 1; back <= std::min(x.dim(), y.dim()); ++back) {
      if (y.size(-back) != x.size(-back) && x.size(-back) != 1) y = y.slice(-back, -1);
    }
    while (y.dim() > x.dim()) y = y.select(0, 0);
    bool grows_x = false;
    for (std::int64_t back = 1; back <= y.dim(); ++back)
      grows_x = grows_x || y.size(-back) > x.size(-back);
    while (grows_x && y.dim() < x.dim()) y = y.unsqueeze(0);
    return y;
  }

  Tensor combined(const Tensor& x) {
    const Tensor y = partner_of(x);
    switch (below(7)) {
      case 0: return x + y;
      case 1: return y - x;
      case 2: return tanh(x * y);
      case 3: return x / (2 + cos(y));
      case 4: return lerp(x, y, sigmoid(x));
      case 5: return where(noise(x.shape(), 5).to(x.device()) > 0, x, y);
      default: return tanh(matmul(x.flatten().unsqueeze(1), y.reshape({1, -1})));
    }
  }

  Tensor mapped(const Tensor& x) {
    switch (below(5)) {
      case 0: return gelu(x);
      case 1: return softplus(-x);
      case 2: return log1p(square(x));
      case 3: return checkpoint([](const Tensor& t) { return atan(t) * cos(t); }, x);
      default: return erf(x);
    }
  }

  Tensor along_a_dim(const Tensor& x) {
    const std::int64_t dim = below(x.dim());
    const Tensor index = arange(3, {.device = x.device()}) * 2 % x.size(dim);
    switch (below(9)) {
      case 0: return mean(x, dim, {.keepdim = below(2) == 0});
      case 1: return logsumexp(x, dim);
      case 2: return softmax(x, dim);
      case 3: return prod(sin(x), dim);
      case 4: return cumsum(x, dim) / x.size(dim);
      case 5: return cat({roll(x, 1, dim), x.slice(dim, -1)}, dim);
      case 6: return index_select(x, dim, index);
      case 7: return layer_norm(x, x.size(-1), {}, {}, {.eps = 0.5});
      default: return slice_scatter(x, square(x.slice(dim, -1)) / 4, dim, 0, 1);
    }
  }

  std::uint64_t state_;
  Tensors values_;
};

}  // namespace

TEST_CASE("random graphs agree with finite differences, to the second order") {
  const char* factor = std::getenv("SPOOL_TEST_ROUNDS");
  const Device device = devices().front();
  const double rounds =
      (device == Device::cpu() ? 200 : 10) * (factor != nullptr ? std::stod(factor) : 1);
  for (int seed = 0; seed < rounds; ++seed) {
    INFO("seed ", seed);
    const Tensors inputs = {noise({2, 3}, seed).to(device), noise({3}, seed + 1).to(device),
                            noise({2, 1, 2}, seed + 2).to(device)};
    const auto graph = [&](const Tensors& x) { return Graph(seed, x).build(); };
    CHECK_NOTHROW(gradcheck(graph, inputs, {.atol = 1e-7, .rtol = 1e-6, .order = 2}));
  }
}

TEST_SUITE_END();
