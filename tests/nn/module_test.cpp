#include <cmath>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

struct Net : nn::Layer {
  nn::Sequential& body =
      child("body", nn::Sequential(nn::Conv2d(1, 2, 3, {.bias = false}), nn::BatchNorm2d(2)));
  nn::Linear& head = child("head", nn::Linear(2, 3));
  Parameter scale = parameter("scale", ones({}));

  Tensor forward(Tensor x) const override { return head(mean(body(std::move(x)), {2, 3})) * scale; }
};

struct Tied : nn::Module {
  nn::Linear& encoder = child("encoder", nn::Linear(2, 2, {.bias = false}));
  Parameter decoder = parameter("decoder", encoder.weight);
};

struct Holder : nn::Module {
  using Module::buffer;
  using Module::child;
  using Module::parameter;
};

std::string keys_of(const StateDict& state) {
  std::string keys;
  for (const auto& [key, value] : state) keys += key + " ";
  return keys;
}

bool same(const StateDict& a, const StateDict& b) {
  return keys_of(a) == keys_of(b) && std::ranges::all_of(a, [&](const auto& entry) {
           return error_of(entry.second, b.at(entry.first)) == 0;
         });
}

}  // namespace

TEST_CASE("a module names its parts as PyTorch does, and survives a move") {
  Net original;
  const Net net = std::move(original);
  CHECK(keys_of(net.state_dict()) ==
        "body.0.weight body.1.bias body.1.num_batches_tracked body.1.running_mean "
        "body.1.running_var body.1.weight head.bias head.weight scale ");
  CHECK(net.parameters().size() == 6);
  CHECK(net.buffers().size() == 3);
  CHECK(net.body.at<nn::BatchNorm2d>(-1).bias.name() == "body.1.bias");
  CHECK(net(randn({2, 1, 4, 4})).shape() == Shape(2, 3));
}

TEST_CASE("layers start as PyTorch's do: uniform within 1 / sqrt(fan in)") {
  manual_seed(0);
  const auto check = [](const Parameter& p, const Shape& shape, double fan_in) {
    CHECK(p.shape() == shape);
    CHECK(amax(abs(p)).item<double>() * std::sqrt(fan_in) == doctest::Approx(1).epsilon(0.02));
    CHECK(std::abs(mean(p).item<double>()) * std::sqrt(fan_in) < 0.1);
  };
  check(nn::Linear(50, 400).weight, {400, 50}, 50);
  check(nn::Linear(50, 400).bias, {400}, 50);
  check(nn::Conv2d(8, 40, {3, 5}, {.groups = 2}).weight, {40, 4, 3, 5}, 60);
  check(nn::ConvTranspose2d(40, 8, 2).weight, {40, 8, 2, 2}, 32);
}

TEST_CASE("each layer is its op, with its options") {
  const Tensor x = randn({2, 4, 6, 6});
  const nn::Conv2d conv(4, 2, 3, {.stride = 2, .padding = 3, .dilation = {1, 2}, .groups = 2});
  CHECK(error_of(conv(x), conv2d(x, conv.weight, conv.bias, {2, 3, {1, 2}, 2})) == 0);
  const nn::ConvTranspose2d up(
      4, 2, 3, {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2, .dilation = {2, 1}});
  CHECK(error_of(up(x), conv_transpose2d(x, up.weight, up.bias, {3, 1, 2, 2, {2, 1}})) == 0);
  const nn::Sequential chain(nn::MaxPool2d(3, {.stride = 1}), nn::Tanh(), nn::ReLU(), nn::Flatten(),
                             nn::Sigmoid(), nn::Softmax(0));
  CHECK(error_of(chain(x),
                 softmax(sigmoid(relu(tanh(max_pool2d(x, 3, {.stride = 1}))).flatten(1)), 0)) == 0);
  const nn::BatchNorm2d plain(4, {.eps = 0.5, .affine = false, .track_running_stats = false});
  CHECK(error_of(plain(x), batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = 0.5})) == 0);
  CHECK(plain.state_dict().empty());
}

TEST_CASE("a layer may have any signature") {
  struct Blend : nn::LayerOf<std::pair<Tensor, int>(const Tensor&, Tensor)> {
    [[nodiscard]] std::pair<Tensor, int> forward(const Tensor& a, Tensor b) const override {
      return {a + b, 2};
    }
  };
  const Blend blend;
  CHECK(blend(ones({}), ones({})).first.item<int>() == 2);
  REFUSES(ShapeError, "in      Blend", blend(ones({2}), ones({3})));
}

TEST_CASE("training follows the tape, unless frozen or pinned") {
  Net net;
  CHECK_FALSE(net.training());
  {
    const Tape tape({.training = false});
    CHECK_FALSE(net.training());
  }
  const optim::SGD sgd(net);
  Tape tape;
  CHECK(net.body[1].training());
  std::thread([&] { CHECK_FALSE(net.training()); }).join();
  net.body.freeze();
  CHECK_FALSE(net.body[1].training());
  CHECK(net.training());
  const Gradients gradients = tape.backward(sum(net(randn({2, 1, 4, 4}))));
  CHECK(gradients.parameters().size() == 3);
  CHECK_FALSE(net.training());
  net.body.unfreeze();
  net.set_mode(nn::Mode::train);
  CHECK(net.body[1].training());
  net.set_mode(nn::Mode::eval);
  const Tape another;
  CHECK_FALSE(net.body[1].training());
}

TEST_CASE("batch norm moves its statistics only in training, and never to NaN") {
  const nn::BatchNorm2d norm(2);
  const Tensor x = tensor<float>({1, NAN, 3, 0}, {2, 2, 1, 1});
  CHECK(error_of(norm(x), x) < 1e-5);
  CHECK(norm.num_batches_tracked.item<int>() == 0);
  const Tape tape({.training = true});
  REFUSES(ValueError, "at least 2 values for each channel", norm(ones({1, 2, 1, 1})));
  REFUSES(ShapeError, "must be [N, C, H, W]", norm(ones({4, 2})));
  REFUSES(ShapeError, "has 3 channels but the layer expects 2", norm(ones({4, 3, 1, 1})));
  CHECK(error_of(norm(x), Reals{-1, NAN, 1, NAN}) < 1e-5);
  CHECK(error_of(norm.running_mean, Reals{0.2, 0}) < 1e-7);
  CHECK(error_of(norm.running_var, Reals{1.1, 1}) < 1e-7);
  CHECK(norm.num_batches_tracked.item<int>() == 1);
}

TEST_CASE("a state_dict is a snapshot, and loading it copies a module") {
  const Net net;
  const StateDict before = net.state_dict();
  const Reals bias = reals(net.head.bias);
  optim::SGD sgd(net, {.lr = 1});
  Tape tape;
  sgd.step(tape.backward(sum(net(randn({2, 1, 4, 4})))));
  CHECK(reals(before.at("head.bias")) == bias);
  CHECK(reals(net.head.bias) != bias);

  Net copy;
  copy.to(accelerator());
  copy.to(DType::float64);
  const Shape layout = copy.body.at<nn::Conv2d>(0).weight.strides();
  StateDict state = net.state_dict();
  state["body.0.weight"] = state["body.0.weight"].contiguous();
  copy.load_state_dict(state);
  CHECK(same(copy.state_dict(), net.state_dict()));
  CHECK(copy.scale.device() == accelerator());
  CHECK(copy.scale.dtype() == DType::float64);
  CHECK(copy.body.at<nn::Conv2d>(0).weight.strides() == layout);
  CHECK(copy.state_dict().at("body.1.num_batches_tracked").dtype() == DType::int64);
}

TEST_CASE("loading is strict, and all or nothing") {
  Net net;
  const StateDict before = net.state_dict();
  const StateDict good = Net().state_dict();
  const auto with = [&](const std::string& key, const Tensor& value) {
    StateDict state = good;
    state[key] = value;
    return state;
  };
  REFUSES(ShapeError, "head.bias is [4] in the state but [3]",
          net.load_state_dict(with("head.bias", ones({4}))));
  REFUSES(ValueError, "the module has no extra", net.load_state_dict(with("extra", ones({}))));
  REFUSES(ValueError, "the state lacks scale", net.load_state_dict({}));
  REFUSES(DTypeError, "int64 cannot hold",
          net.load_state_dict(with("body.1.num_batches_tracked", full({}, 2.87))));
  REFUSES(DTypeError, "float32 cannot hold",
          net.load_state_dict(with("scale", full({}, 1e300, f64))));
  REFUSES(ValueError, "would skip nothing", net.load_state_dict(good, {.skip = {"haed."}}));
  StateDict wrapped;
  for (const auto& [key, value] : good) wrapped["module." + key] = value;
  REFUSES(ValueError, "the prefix \"module.\"", net.load_state_dict(wrapped));
  REFUSES(DeviceError, "not available", net.to(Device::cuda(99)));
  REFUSES(DTypeError, "cannot be int32", net.to(DType::int32));
  CHECK(same(net.state_dict(), before));

  net.load_state_dict(with("head.bias", ones({4})), {.skip = {"head."}});
  CHECK(error_of(net.head.weight, before.at("head.weight")) == 0);
  CHECK(error_of(net.state_dict().at("body.0.weight"), good.at("body.0.weight")) == 0);
}

TEST_CASE("a tied parameter is one cell with two keys and one update") {
  Holder outer;
  Tied& tied = outer.child("pair", Tied());
  CHECK(tied.decoder.name() == "pair.encoder.weight");
  CHECK(tied.parameters().size() == 1);
  REFUSES(ValueError, "are tied",
          tied.load_state_dict({{"decoder", ones({2, 2})}, {"encoder.weight", zeros({2, 2})}}));
  tied.load_state_dict({{"decoder", ones({2, 2})}, {"encoder.weight", ones({2, 2})}});
  tied.to(accelerator());
  optim::SGD sgd(tied, {.lr = 1});
  Tape tape;
  sgd.step(tape.backward(sum(tied.decoder + (2 * tied.encoder.weight))));
  CHECK(tied.decoder.is(tied.encoder.weight));
  CHECK(reals(tied.decoder) == Reals(4, -2));
}

TEST_CASE("a parameter takes only a value like its own, and never aliases borrowed memory") {
  std::vector<float> memory = {1, 2};
  const Parameter p("p", borrow(std::span(memory), {2}));
  memory[0] = 5;
  CHECK(reals(p) == Reals{1, 2});
  p.assign(borrow(std::span(memory), {2}));
  memory[0] = 7;
  REFUSES(ShapeError, "shape of p", p.assign(ones({3})));
  REFUSES(DTypeError, "dtype of p", p.assign(ones({2}, f64)));
  REFUSES(DeviceError, "device of p", p.assign(ones({2}, {.device = accelerator()})));
  CHECK(reals(p) == Reals{5, 2});
}

TEST_CASE("mistakes in building and moving a model") {
  struct Masked : nn::Layer {
    Tensor mask = ones({2});
    Tensor forward(Tensor x) const override { return x * mask; }
  };
  Holder holder;
  const Masked& masked = holder.child("masked", Masked());
  holder.to(Device::sim());
  const Tensor on_sim = ones({2}, {.device = Device::sim()});
  CHECK(has(REFUSES(DeviceError, "buffer()", masked(on_sim)), "masked (Masked)"));
  REFUSES(DeviceError, "move the model with .to(Device::sim(0))", nn::Linear(2, 2)(on_sim));
  REFUSES(ValueError, "already has something named", holder.buffer("masked", ones({})));
  REFUSES(ValueError, "contain a dot", holder.parameter("a.b", ones({})));
  REFUSES(DTypeError, "make it a buffer", holder.parameter("count", arange(2)));
  REFUSES(ValueError, "Linear: in_features is 0", nn::Linear(0, 2));
  REFUSES(ValueError, "do not split into 2 groups", nn::Conv2d(3, 4, 1, {.groups = 2}));
  const nn::ModuleList list(Tied{}, nn::ReLU());
  REFUSES(ValueError, "no module 2 in a list of 2", list[2]);
  REFUSES(ValueError, "module 0 is a Tied, not a Layer", list[0]);
}

TEST_CASE("many threads can evaluate one model") {
  const Net net;
  const Tensor x = randn({2, 1, 9, 9});
  const Tensor expected = net(x);
  std::vector<Tensor> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Tensor& result : results) {
    threads.emplace_back([&] {
      for (int i = 0; i < 50; ++i) result = net(x);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& result : results) CHECK(error_of(result, expected) == 0);
}

TEST_CASE("Unflatten splits one dim, and refuses sizes that do not make it up") {
  const Tensor x = pattern({2, 6, 5});
  CHECK(error_of(nn::Unflatten(-2, {-1, 3})(x), x.reshape({2, 2, 3, 5})) == 0);
  REFUSES(ShapeError, "Unflatten", nn::Unflatten(1, {4, 2})(x));
  REFUSES(ShapeError, "dim 3", nn::Unflatten(3, {1})(x));
}

TEST_SUITE_END();
