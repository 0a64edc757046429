// Ops fuse only within a module, so the same function outside one is the reference.

#include <cmath>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

struct Calling : nn::Layer {
  explicit Calling(std::function<Tensor(Tensor)> function) : function(std::move(function)) {}
  Tensor forward(Tensor x) const override { return function(std::move(x)); }

  std::function<Tensor(Tensor)> function;
};

Tensor floats(const Shape& shape, int salt, Device device = {}) {
  return noise(shape, salt).to(DType::float32).to(device);
}

Tensor channels_last(const Tensor& t) {
  return t.dim() == 4 ? t.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2})
                      : t.permute({0, 2, 3, 4, 1}).contiguous().permute({0, 4, 1, 2, 3});
}

Tensor convolved(const Tensor& x, const Tensor& w, const Tensor& bias, const ConvOptions& options) {
  return x.dim() == 5 ? conv3d(x, w, bias, options) : conv2d(x, w, bias, options);
}

Tensor normed(const Tensor& x, const Tensor& weight) {
  return batch_norm(x, {}, {}, weight, weight * 0.5, {.training = true});
}

/// Ways to write a norm and what follows it, some of which must not fuse.
const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>>& writings() {
  static const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> all = {
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w)); },
      [](const Tensor& x, const Tensor& w) { return relu(x + normed(x, w)); },
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w) + normed(square(x), w)); },
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w) + x + x) + normed(x, w); },
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w) + w.reshape({-1, 1, 1})); },
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w) + 1); },
      [](const Tensor& x, const Tensor& w) { return relu(normed(x, w).transpose(2, 3)); },
      [](const Tensor& x, const Tensor& w) { return relu(relu(normed(x, w)) + normed(sin(x), w)); },
      [](const Tensor& x, const Tensor& w) {
        const Tensor y = normed(x, w);
        return relu(y) * y;
      },
      [](const Tensor& x, const Tensor& w) {
        Tensor y = normed(x, w);
        const Tensor before = y.slice(0, 0, 1);
        return relu(std::move(y)) * before;
      },
      [](const Tensor& x, const Tensor& w) {
        Tensor y = normed(x, w);
        return std::move(y) +
               y;  // NOLINT(bugprone-use-after-move): both are read before either is taken.
      }};
  return all;
}

}  // namespace

TEST_CASE("a norm gives the same values and gradients whatever it is fused with") {
  for (const Device device : devices()) {
    // Channels last, as a convolution leaves them.
    const Tensor input = floats({3, 6, 6, 5}, 1, device).permute({0, 3, 1, 2});
    for (std::size_t i = 0; i < writings().size(); ++i) {
      const auto results = [&](bool in_module, bool twice) {
        Tape tape;
        const Tensor x = tape.watch(input);
        const Tensor w = tape.watch(floats({5}, 2, device));
        const Calling layer([&](const Tensor& t) { return writings()[i](t, w); });
        const Tensor y = in_module ? layer(x) : layer.function(x);
        Tensor loss = sum(sin(y));
        if (twice) loss = sum(square(tape.grad(loss, x)));
        const Gradients gradients = tape.backward(loss);
        return flat({y, gradients[x], gradients[w]});
      };
      CAPTURE(i);
      for (const bool twice : {false, true})
        CHECK(error_of(results(true, twice), results(false, twice)) < 1e-5);
    }
  }
}

TEST_CASE("the gradient between a norm and its ReLU is there for whoever asks") {
  const Tensor input = floats({40, 5}, 1);
  const auto between = [&](bool in_module) {
    Tape tape;
    const Tensor x = tape.watch(input);
    const Calling layer([&](const Tensor& t) { return relu(normed(t, ones({5}))); });
    Tensor seen;
    const Tensor loss = sum(cos(in_module ? layer(x) : layer.function(x)));
    static_cast<void>(tape.backward(loss, {.on_entry = [&](const auto& entry) {
                                      if (entry.op == std::string("batch_norm"))
                                        seen = entry.gradient;
                                    }}));
    return seen;
  };
  CHECK(error_of(between(true), between(false)) == 0);
}

TEST_CASE("a norm that is folded into its convolution follows each change of either") {
  manual_seed(0);
  nn::Sequential net(nn::Conv2d(16, 16, 3, {.padding = 1}), nn::BatchNorm2d(16), nn::ReLU());
  const auto& conv = net.at<nn::Conv2d>(0);
  const auto& norm = net.at<nn::BatchNorm2d>(1);
  const Tensor x = floats({2, 16, 12, 12}, 1);
  const auto check_twice = [&] {
    const Tensor expected = relu(
        batch_norm(conv2d(x, conv.weight.value() * 1, conv.bias, {.padding = 1}), norm.running_mean,
                   norm.running_var, norm.weight, norm.bias, {.training = false}));
    const Tensor first = net(x);
    CHECK(error_of(first, expected) < 1e-5);
    for (int again = 0; again < 2; ++again) CHECK(error_of(net(x), first) == 0);
  };
  optim::SGD sgd(net, {.lr = 0.1});
  for (int step = 0; step < 2; ++step) {
    check_twice();
    Tape tape;
    sgd.step(tape.backward(mean(square(net(x)))));
  }
  for (const double variance : {4.0, 0.0, 1e30}) {
    norm.running_var.assign(full({16}, variance));
    check_twice();
  }
  norm.weight.assign(full({16}, 1e20));
  check_twice();
}

TEST_CASE(
    "a convolution gives the same bits whatever it is fused with, and however often it runs") {
  struct Case {
    std::int64_t ins, outs, side, kernel, stride = 1, groups = 1;
  };
  // Kept panels with and without a narrow last one, a long sum, few rows, few columns, one column,
  // Winograd, mostly padding, groups, and depthwise.
  for (const Case c : {Case{300, 128, 11, 1},
                       {40, 600, 15, 1},
                       {32, 83, 15, 3, 2},
                       {4000, 64, 7, 1},
                       {64, 300, 5, 1},
                       {32, 24, 20, 1},
                       {16, 1, 9, 1},
                       {16, 20, 12, 3},
                       {64, 64, 28, 3},
                       {4, 20, 2, 5},
                       {12, 40, 9, 3, 1, 4},
                       {20, 20, 13, 3, 1, 20}}) {
    for (const auto& [dtype, count] :
         {std::pair(DType::float32, 2), {DType::float32, 16}, {DType::float64, 2}}) {
      INFO(c.ins, " to ", c.outs);
      const Threads threads(count);
      nn::Conv2d conv(c.ins, c.outs, c.kernel,
                      {.stride = c.stride, .padding = c.kernel / 2, .groups = c.groups});
      conv.to(dtype);
      Tensor x = noise({1, c.ins, c.side, c.side}, 1).to(dtype);
      const Tensor plain = conv(x);
      const Tensor y = where(plain > 0.7, NAN, sin(plain * 9));
      const std::vector<std::function<Tensor(Tensor)>> endings = {
          [](Tensor t) { return relu(std::move(t)); },
          [](Tensor t) { return clamp(std::move(t), -0.1, 0.2); },
          [&](Tensor t) { return y + std::move(t); },
          [&](Tensor t) { return relu(std::move(t) + y); },
          [&](Tensor t) { return relu(std::move(t)) + y; },
          [&](Tensor t) { return clamp(std::move(t) + y + y, std::nullopt, 0.1); },
          [&](Tensor t) { return relu(std::move(t) + conv(x)); },
          [&](Tensor t) { return relu(std::move(t) + y.contiguous()); },
          [&](Tensor t) { return relu(std::move(t) + y.slice(2, 0, 1)); }};
      for (const auto& ending : endings) {
        const Calling fused([&](const Tensor& input) { return ending(conv(input)); });
        CHECK(error_of(fused(x), ending(plain)) == 0);
      }
    }
  }
}

TEST_CASE("a norm's statistics have the same bits when the convolution before it measures them") {
  // Rows of tiles that end within a block of pixels, and ones that do not; volumes with large
  // slices and small ones; few tiles; and a convolution that is not Winograd's.
  for (const Shape& shape : {Shape{3, 16, 32, 64},
                             {2, 9, 61, 50},
                             {2, 16, 5, 30, 41},
                             {2, 16, 9, 12, 8},
                             {2, 16, 6, 6},
                             {2, 3, 40, 40}}) {
    for (int round = 0; round < 8; ++round) {
      INFO(fmt::format("{} in round {}", shape, round));
      const Threads threads(1 + (round % 3));
      const DType dtype = round == 3 ? DType::float64 : DType::float32;
      const ConvOptions options = {.padding = 1, .dilation = round == 4 ? 2 : 1};
      Shape filters = {20, shape[1], 3, 3};
      if (shape.size() == 5) filters.push_back(3);
      // The last rounds have the convolution written again, for an outlier or an overflow.
      const double rare = std::array{1e9, 3e38, double{NAN}}[std::max(round - 5, 0)];
      const Tensor plain = noise(shape, round).to(dtype);
      const Tensor input = round < 5 ? plain : where(plain == amax(plain), rare, plain);
      const auto results = [&](bool in_module) {
        Tape tape;
        const Tensor x = tape.watch(input);
        const Tensor w = tape.watch(noise(filters, 2).to(dtype));
        const Tensor bias = noise({20}, 3).to(dtype) * 100;
        const Calling layer(
            [&](const Tensor& t) { return normed(convolved(t, w, bias, options), bias); });
        const Tensor y = in_module ? layer(x) : layer.function(x);
        const Gradients gradients = tape.backward(y, {.seed = noise(y.shape(), 4).to(dtype)});
        return flat({y, gradients[x], gradients[w]});
      };
      CHECK(error_of(results(true), results(false)) == 0);
    }
  }
}

TEST_CASE("a convolution of a cat gives the same bits and gradients as of a tensor") {
  using Join = std::function<Tensor(const Tensors&, const std::function<Tensor(Tensor)>&)>;
  const std::vector<Join> writings = {
      [](const Tensors& parts, const auto& conv) { return conv(cat(parts, 1)); },
      [](const Tensors& parts, const auto& conv) { return relu(conv(cat(parts, 1))); },
      [](const Tensors& parts, const auto& conv) { return conv(cat(parts, 1).slice(-1, 1)); },
      [](const Tensors& parts, const auto& conv) { return conv(relu(cat(parts, 1))); },
      [](const Tensors& parts, const auto& conv) {
        const Tensor both = cat(parts, 1);
        return conv(both) * conv(both);
      },
      [](const Tensors& parts, const auto& conv) {  // It is written between the two passes.
        const Tensor both = cat(parts, 1);
        const Tensor y = conv(both) * 2;
        return y + mean(both);
      },
      [](Tensors parts, const auto& conv) {  // A part changes before it is read.
        parts[0] = parts[0] + 1;
        const Tensor both = cat(parts, 1);
        parts[0] += 1;
        return conv(both) + mean(parts[0]);
      },
      [](const Tensors& parts, const auto& conv) {  // A gradient is in other parts than its cat.
        const Tensor whole = cat({cat(parts, 1), parts[0]}, 1);
        return conv(cat({whole.slice(1, 0, 16), whole.slice(1, 16, -parts[0].size(1))}, 1));
      }};
  const std::vector<std::pair<Dims, Shape>> cases = {
      {{16, 16}, {2, 0, 40, 37}},   {{48, 32, 5}, {1, 0, 9, 14}}, {{20, 12}, {2, 0, 12, 12}},
      {{32, 16}, {2, 0, 3, 9, 14}}, {{16, 3}, {2, 0, 3, 4, 4}},   {{128, 144}, {1, 0, 6, 6}}};
  for (int round = 0; round < std::ssize(cases) * 3; ++round) {
    const Dims& widths = cases[round / 3].first;
    const Threads threads(1 + (round % 2));
    Shape shape = cases[round / 3].second;
    Tensors inputs;
    for (const std::int64_t width : widths) {
      shape[1] = width;
      const Tensor part = floats(shape, std::ssize(inputs));
      inputs.push_back(round % 3 == 0 ? part : channels_last(part));
    }
    if (round % 3 == 2) inputs[1] = where(inputs[1] == amax(inputs[1]), 1e9, inputs[1]);
    Shape filters = {widths[0] == 128 ? 256 : 24, cat(inputs, 1).size(1), 3, 3};
    if (shape.size() == 5) filters.push_back(3);
    for (std::size_t i = 0; i < writings.size(); ++i) {
      INFO(fmt::format("writing {} in round {}", i, round));
      const auto results = [&](bool in_module) {
        Tape tape;
        Tensors parts;
        for (const Tensor& input : inputs) parts.push_back(tape.watch(input));
        const Tensor w = tape.watch(floats(filters, 7));
        const Calling layer([&](const Tensor& /*unused*/) {
          return writings[i](parts,
                             [&](const Tensor& t) { return convolved(t, w, {}, {.padding = 1}); });
        });
        const Tensor y = in_module ? layer(w) : layer.function(w);
        const Gradients gradients = tape.backward(y, {.seed = floats(y.shape(), 4)});
        Tensors all = {y, gradients[w]};
        for (const Tensor& part : parts) all.push_back(gradients[part]);
        return flat(all);
      };
      CHECK(error_of(results(true), results(false)) == 0);
    }
  }
}

TEST_CASE("a cat that is convolved has second derivatives, and sees no later change of a part") {
  std::vector<float> memory = floats({2, 16, 9, 9}, 1).to_vector<float>();
  const Tensor first = tensor(memory, {2, 16, 9, 9});
  const auto second = [&](bool in_module) {
    Tape tape;
    const Tensor x = tape.watch(first);
    const Tensor w = tape.watch(floats({8, 32, 3, 3}, 2) / 10);
    const Calling layer([&](const Tensor& t) { return sin(conv2d(cat({t, cos(t)}, 1), w)); });
    const Tensor slope = tape.grad(sum(in_module ? layer(x) : layer.function(x)), x);
    const Gradients gradients = tape.backward(sum(square(slope)));
    return flat(Tensors{gradients[x], gradients[w]});
  };
  CHECK(error_of(second(true), second(false)) == 0);

  const Calling refilling([&](const Tensor& x) {
    const Tensor both = cat({first, x}, 1);
    std::ranges::fill(memory, 0.0F);
    return both;
  });
  CHECK(error_of(refilling(borrow(std::span<const float>(memory), first.shape())),
                 cat({first, first}, 1)) == 0);
}

TEST_CASE("a checkpoint keeps the bits of the gradients that go through a cat") {
  for (const std::int64_t width : {16, 3}) {
    const nn::Conv2d first(16, width, 1);
    const nn::Conv2d second(16 + width, 16, 3, {.padding = 1});
    const Calling net([&](const Tensor& x) { return second(cat({x, first(x)}, 1)); });
    const Tensor x = channels_last(floats({2, 16, 12, 12}, 1));
    const auto gradients = [&](bool checkpoints) {
      Tape tape;
      return tape.backward(sum(square(checkpoints ? checkpoint(net, x) : net(x))))
          .flatten(first.parameters());
    };
    CHECK(error_of(gradients(true), gradients(false)) == 0);
  }
}

TEST_CASE("a ReLU that is fused with a convolution hides no overflow") {
  const Tensor weight =
      tensor({-3e38F, -3e38F, 3e38F, 3e38F, 1e38F}, {1, 5, 1, 1}).expand({64, 5, 1, 1}) * 1;
  const Calling fused([&](const Tensor& x) { return relu(conv2d(x, weight)); });
  CHECK(error_of(fused(ones({1, 5, 8, 8})) / 1e38, ones({1, 64, 8, 8})) < 1e-6);
}

TEST_CASE("a norm is not folded into a convolution that has had something added") {
  const nn::Conv2d conv(4, 4, 1);
  const nn::BatchNorm2d norm(4);
  norm.running_var.assign(full({4}, 9.0));
  const Tensor x = conv(floats({1, 4, 6, 6}, 1));
  const Calling fused([&](const Tensor& t) { return norm(conv(t) + t); });
  CHECK(error_of(fused(x), (conv(x) + x) / 3) < 1e-5);
}

TEST_CASE(
    "a result that is not yet written can be read by several threads, and sees no later change") {
  std::vector<float> memory = floats({200, 4}, 1).to_vector<float>();
  const Tensor expected = normed(tensor(memory, {200, 4}), ones({4}));
  const Calling shared([&](const Tensor& x) {
    const Tensor y = normed(x, ones({4}));
    double theirs = 1;
    std::thread other([&] { theirs = error_of(y, expected); });
    CHECK(error_of(y, expected) == 0);
    other.join();
    CHECK(theirs == 0);
    return y;
  });
  static_cast<void>(shared(tensor(memory, {200, 4})));

  const Calling refilling([&](const Tensor& x) {
    const Tensor y = normed(x, ones({4}));
    std::ranges::fill(memory, 0.0F);
    return y;
  });
  CHECK(error_of(refilling(borrow(std::span<const float>(memory), {200, 4})), expected) == 0);
}

TEST_CASE("what a layer keeps or returns unread holds none of its inputs afterwards") {
  const Tensor weight = floats({1, 64, 1, 1}, 1);
  const std::vector<std::function<Tensor(const Tensor&)>> results = {
      [&](const Tensor& wide) { return conv2d(wide, weight); },
      [&](const Tensor& wide) { return normed(wide.slice(1, 0, 1), ones({1})); },
      [](const Tensor& wide) { return cat({wide.slice(1, 0, 1), wide.slice(1, 5, 6)}, 1); }};
  const Tensor x = floats({1, 64, 32, 32}, 2);
  for (const auto& result : results) {
    for (const bool has_tape : {false, true}) {
      const std::size_t before = cpu::memory_stats().allocated_bytes;
      Tensor kept;
      {
        std::optional<Tape> tape;
        if (has_tape) tape.emplace();
        static_cast<void>(Calling([&](const Tensor& t) {
          kept = result(t + 1);
          return t;
        })(x));
      }
      CHECK(cpu::memory_stats().allocated_bytes - before < x.numel() * sizeof(float) / 8);
      CHECK(error_of(kept, result(x + 1)) == 0);
    }
  }
}

TEST_CASE("other threads may read, take over or drop what is unwritten as a layer returns") {
  const Tensor x = floats({1, 16, 12, 12}, 1);
  const Tensor weight = floats({16, 16, 3, 3}, 2);
  const Tensor expected = relu(conv2d(x, weight));
  for (int round = 0; round < 100; ++round) {
    Tensor theirs;
    std::vector<std::thread> others;
    static_cast<void>(Calling([&](const Tensor& t) {
      others.emplace_back([&, y = conv2d(t, weight)]() mutable { theirs = relu(std::move(y)); });
      others.emplace_back([y = conv2d(t, weight)]() mutable { y = {}; });
      return t;
    })(x));
    for (std::thread& other : others) other.join();
    CHECK(error_of(theirs, expected) == 0);
  }
}

TEST_CASE("layers that would fuse are traced all the same") {
  const nn::Sequential net(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3), nn::ReLU());
  const Tensor x = floats({4, 1, 2, 9, 9}, 1);
  int calls = 0;
  const Tensor mapped = vmap([&](const Tensor& one) {
    ++calls;
    return net(one);
  })(x);
  CHECK(calls == 1);
  CHECK(error_of(mapped.squeeze(1), net(x.squeeze(1))) < 1e-5);
}

TEST_CASE("a checkpoint of a frozen convolution and norm gives the same when it is run again") {
  nn::Sequential net(nn::Conv2d(8, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Conv2d(8, 4, 3));
  for (const int i : {0, 1}) net[i].freeze();
  const Tensor x = floats({2, 8, 12, 12}, 1);
  const auto gradient = [&](bool keeps_less) {
    Tape tape({.training = true});
    return tape.backward(
        sum(keeps_less ? checkpoint(net, x) : net(x)))[net.at<nn::Conv2d>(3).weight];
  };
  CHECK(error_of(gradient(true), gradient(false)) == 0);
}
