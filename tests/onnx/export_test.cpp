#include <cmath>

#include "onnx/exchange.hpp"
#include "unet/unet.hpp"

TEST_SUITE_BEGIN("onnx");

namespace {

const onnx::SaveOptions both_dynamic = {.dynamic = {{"rows", 0}, {"columns", 1}}};

/// Checks a function of a matrix at sizes that `save` does not try.
void check_matrices(const std::string& name, const std::function<Tensor(Tensor)>& f) {
  std::vector<exchange::Trial> trials;
  for (const Shape& shape :
       {Shape(4, 6), Shape(1, 1), Shape(139, 3), Shape(2, 301), Shape(151, 167)}) {
    const Tensor x = randn(shape);
    trials.push_back({{x}, {f(x)}});
  }
  exchange::check_export(
      name, [&](const Tensors& x) { return Tensors{f(x[0])}; }, trials[0].inputs, both_dynamic,
      trials);
}

double real_size(const Tensor& x, std::int64_t dim) { return static_cast<double>(x.size(dim)); }

/// Checks that `f` is refused, with its own line, and that no file is left.
template <class Kind>
void check_refused(const std::string& part, const std::function<Tensor(Tensor)>& f,
                   Location own = Location::current()) {
  const TempDir dir;
  const std::string text =
      REFUSES(Kind, part, onnx::save(dir / "net.onnx", f, {randn({4, 6})}, both_dynamic));
  CHECK_MESSAGE(has(text, fmt::format("export_test.cpp:{}", own.line())), text);
  CHECK(dir.file_count() == 0);
}

struct Reader : nn::Layer {
  nn::Embedding& token = child("token", nn::Embedding(11, 8));
  nn::TransformerEncoderLayer& block = child(
      "block", nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16, .batch_first = true}));
  nn::LSTM& lstm =
      child("lstm", nn::LSTM(8, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true}));
  nn::GRU& gru = child("gru", nn::GRU(8, 8, {.batch_first = true}));
  nn::Linear& head = child("head", nn::Linear(token.weight));

  Tensor forward(Tensor x) const override { return head(gru(lstm(block(token(x))).output).output); }
};

}  // namespace

TEST_CASE("a U-Net is exported with its batch and its sides dynamic, from any device") {
  for (const Device device : devices()) {
    unet::UNet net(3, 2, 4, 2);
    for (const Parameter& buffer : net.buffers()) {
      if (is_floating_point(buffer.dtype())) buffer.assign(rand(buffer.shape()) + 0.5);
    }
    net.to(device);
    const TensorOptions here = {.device = device};
    exchange::check_export(
        "unet", net,
        {randn({2, 3, 16, 16}, here), randn({1, 3, 140, 12}, here), randn({3, 3, 4, 36}, here)},
        {.dynamic = {{"batch", 0}, {"height", 2}, {"width", 3}}});
  }
}

TEST_CASE("attention and recurrent layers are exported with their length dynamic") {
  exchange::check_export("reader", Reader(),
                         {randint(0, 11, {2, 5}), randint(0, 11, {1, 1}), randint(0, 11, {3, 139})},
                         {.dynamic = {{"batch", 0}, {"length", 1}}});
}

TEST_CASE("parameters keep their names, ties and kinds, and the file is of evaluation mode") {
  const TempDir dir;
  nn::Sequential net(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.5), nn::Linear(4, 1));
  const Tensor x = randn({5, 3});
  const Tensor expected = net(x);
  {
    const Tape training({.training = true});
    onnx::save(dir / "net.onnx", net, {x}, {.metadata = {{"author", "ünï"}}});
  }
  const onnx::Model model = onnx::load(dir / "net.onnx");
  CHECK(error_of(model({x})[0], expected) < 1e-6);
  CHECK(model.metadata().at("author") == "ünï");
  CHECK(model.inputs()[0].shape == Shape(-1, 3));
  CHECK(model.parameters().size() == net.parameters().size());
  CHECK(net.load_state_dict(model.state_dict(), {.strict = false}).missing ==
        std::vector<std::string>{"1.num_batches_tracked"});

  onnx::save(dir / "tied.onnx", Reader(), {randint(0, 11, {2, 5})});
  CHECK(onnx::load(dir / "tied.onnx").parameters().size() == Reader().parameters().size());
}

TEST_CASE("several inputs and outputs have their names, and one tensor can be several outputs") {
  const TempDir dir;
  const auto f = [](const Tensor& a, const Tensor& b) {
    return Tensors{a, a, matmul(a, b), ones({2})};
  };
  const Tensors x = {randn({2, 3}), randn({3, 4})};
  REFUSES(ShapeError, "is 2 in example 0, but 3 in example 1", onnx::save(dir / "f.onnx", f, x));
  REFUSES(ValueError, "there are 4 outputs",
          onnx::save(dir / "f.onnx", f, x, {.dynamic = {}, .output_names = {"y"}}));
  REFUSES(ValueError, "given twice",
          onnx::save(dir / "f.onnx", f, x, {.dynamic = {}, .input_names = {"a", "a"}}));
  REFUSES(ShapeError, "no example has the dim 2",
          onnx::save(dir / "f.onnx", f, x, {.dynamic = {{"n", 2}}}));
  onnx::save(dir / "f.onnx", f, x, {.dynamic = {{"n", 0, 0}}, .input_names = {"a", "b"}});
  const onnx::Model model = onnx::load(dir / "f.onnx");
  CHECK(model.inputs()[1].name == "b");
  CHECK(model.outputs()[3].name == "output_3");
  const Tensor a = randn({7, 3});
  CHECK(error_of(flat(model({a, x[1]})), flat(f(a, x[1]))) < 1e-6);
}

TEST_CASE("what a function computes from sizes is right at other sizes") {
  check_matrices("over size", [](const Tensor& x) { return sum(x, 0) / x.size(0); });
  check_matrices("over root", [](const Tensor& x) { return x / std::sqrt(real_size(x, 1)); });
  check_matrices("times share",
                 [](const Tensor& x) { return x * (1 / static_cast<float>(x.numel())); });
  check_matrices("over log", [](const Tensor& x) { return x / std::log(real_size(x, 0) + 1); });
  check_matrices("halves", [](const Tensor& x) { return x.slice(1, x.size(1) / 2) * 2; });
  check_matrices("positions", [](const Tensor& x) {
    return x + arange(x.size(1)) + linspace(-1, 1, x.size(0)).unsqueeze(1);
  });
  check_matrices("identity",
                 [](const Tensor& x) { return matmul(x, x.transpose(0, 1)) + eye(x.size(0)); });
  check_matrices("causal", [](const Tensor& x) { return tril(ones({x.size(1), x.size(1)})); });
  check_matrices("to a multiple",
                 [](const Tensor& x) { return pad(x, {0, (8 - (x.size(1) % 8)) % 8}); });
  check_matrices("its shape", [](const Tensor& x) { return tensor({x.size(1), 7 * x.size(0)}); });
  check_matrices("a gradient", grad([](const Tensor& x) { return mean(tanh(x) * x); }));
  check_matrices("far tail", [](const Tensor& x) { return log(erfc(clamp(3 * x, -8, 8))); });
  check_matrices("mapped", vmap([](const Tensor& row) { return softmax(row, 0) * sum(row); }));
}

TEST_CASE("a function that no one graph can follow is refused, with its line") {
  // clang-format off
  check_refused<ShapeError>("needs it to be 4", [](const Tensor& x) { return x.reshape({4, 6}); });
  check_refused<ShapeError>("needs it to be 6", [](const Tensor& x) { return x + ones({6}); });
  check_refused<ValueError>("another path", [](const Tensor& x) { return x.size(0) > 3000 ? exp(x) : sin(x); });
  check_refused<ValueError>("another path", [](const Tensor& x) { return x.size(1) == 37 ? exp(x) : sin(x); });
  check_refused<ValueError>("another path", [](const Tensor& x) { return x.size(0) > 900 && x.size(1) > 900 ? exp(x) : sin(x); });
  check_refused<ValueError>("another path", [](const Tensor& x) { return x.size(0) > 200 && x.size(1) < 4 ? exp(x) : sin(x); });
  check_refused<ValueError>("no formula", [](const Tensor& x) { return x / std::max<std::int64_t>(1, (x.size(0) / 128) * (x.size(1) / 128)); });
  check_refused<ValueError>("another path", [](const Tensor& x) { return stack(unbind(x)); });
  check_refused<ValueError>("no formula", [](const Tensor& x) { return x * std::sin(real_size(x, 0)); });
  check_refused<ValueError>("no formula", [](const Tensor& x) { return x * std::min(real_size(x, 0), 5000.0); });
  check_refused<ValueError>("filled in", [](const Tensor& x) { return x + tensor(reals(square(arange(x.size(1))))); });
  check_refused<ValueError>("value", [](const Tensor& x) { return x * sum(x).item<double>(); });
  check_refused<ValueError>("value", [](const Tensor& x) { return x.size(0) > 50 ? x * sum(x).item<double>() : x; });
  // clang-format on
}

TEST_CASE("a custom op is refused") {
  const auto doubled = [](const Tensor& x) {
    return custom_op("doubled", {x}, [](const Tensors& in) {
      return CustomResult{{in[0] * 2}, [](const Tensors& g) { return Tensors{g[0] * 2}; }};
    })[0];
  };
  const TempDir dir;
  REFUSES(ValueError, "custom", onnx::save(dir / "f.onnx", doubled, {randn({2})}));
}

TEST_CASE("16-bit and 64-bit models keep their dtypes") {
  for (const DType dtype : {DType::float16, DType::float64}) {
    nn::Sequential net(nn::Linear(3, 4), nn::Tanh(), nn::LayerNorm(4));
    net.to(dtype);
    exchange::check_export(to_string(dtype), net, {randn({2, 3}, {dtype}), randn({5, 3}, {dtype})});
  }
}

TEST_CASE("random numbers are drawn anew, at the size of the input") {
  const TempDir dir;
  const auto f = [](const Tensor& x) { return Tensors{x + randn(x.shape()), x + rand(x.shape())}; };
  onnx::save(dir / "f.onnx", f, {zeros({2, 100})});
  const onnx::Model model = onnx::load(dir / "f.onnx");
  const Tensors y = model({zeros({300, 100})});
  CHECK(std::abs(mean(square(y[0])).item<double>() - 1) < 0.05);
  CHECK(std::abs(mean(y[1]).item<double>() - 0.5) < 0.02);
  CHECK(error_of(model({zeros({300, 100})})[0], y[0]) > 0.1);
}

TEST_SUITE_END();
