// The same cases as in fixtures/make_layers.py.

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

using Call = std::function<Tensors(const Tensors&)>;

void check_against_pytorch(const std::string& name, nn::Module& layer,
                           const std::vector<Shape>& shapes, const Call& call) {
  static const StateDict expected = io::load(fixture("layers.safetensors"));
  static const io::Metadata keys = io::load_metadata(fixture("layers.safetensors"));
  INFO(name);
  std::string own_keys;
  for (const auto& [key, value] : layer.state_dict())
    own_keys += fmt::format("{}{} ", key, value.shape());
  CHECK(own_keys == keys.at(name));

  const Device device = accelerator();
  fill(layer, device);
  Tape tape({.training = true});
  Tensors inputs;
  for (const Shape& shape : shapes)
    inputs.push_back(tape.watch(noise(shape, 100 + std::ssize(inputs)).to(device)));
  const Tensor out = flat(call(inputs));
  CHECK(error_of(out, expected.at(name + "/train")) < 1e-13);
  const Tensor loss = sum(out * noise(out.shape(), 99).to(device)) + (0 * sum(inputs[0]));
  const Gradients gradients = tape.backward(loss);
  Tensors found;
  for (const Tensor& input : inputs) found.push_back(gradients[input]);
  for (const auto& [key, parameter] : by_name(layer.named_parameters()))
    found.push_back(gradients[parameter]);
  CHECK(error_of(flat(found), expected.at(name + "/gradients")) < 1e-12);

  found = call(inputs);
  for (const auto& [key, buffer] : by_name(layer.named_buffers())) found.push_back(buffer);
  CHECK(error_of(flat(found), expected.at(name + "/eval")) < 1e-13);
}

void check_layer(const std::string& name, nn::Layer&& layer, const Shape& shape) {
  check_against_pytorch(name, layer, {shape},
                        [&](const Tensors& x) { return Tensors{layer(x[0])}; });
}

/// True for some keys, but never the first.
Tensor hidden(const Shape& shape) {
  return (noise(shape, 50) > 0.3 && arange(shape[-1]) > 0).to(accelerator());
}

Tensors all_of(const nn::Attended& r) {
  return r.weights.defined() ? Tensors{r.output, r.weights} : Tensors{r.output};
}
Tensors all_of(const nn::LSTMOutput& r) { return {r.output, r.state.h, r.state.c}; }
Tensors all_of(const nn::GRUOutput& r) { return {r.output, r.state}; }
Tensors all_of(const nn::LSTMState& r) { return {r.h, r.c}; }
Tensors all_of(const Tensor& r) { return {r}; }

}  // namespace

/// `call` is an expression in the layer `f` and the inputs `x`.
#define CHECK_CALL(name, layer, call, ...)                                                         \
  {                                                                                                \
    auto f = layer;                                                                                \
    check_against_pytorch(name, f, {__VA_ARGS__}, [&](const Tensors& x) { return all_of(call); }); \
  }

// clang-format off
TEST_CASE("linear, convolution, pooling and activation layers are PyTorch's") {
  using namespace nn;
  check_layer("Linear", Linear(3, 2), {2, 2, 3});
  CHECK_CALL("Embedding", Embedding(4, 3, {.padding_idx = -1}), f(((x[0] * 2) + 2).to(DType::int64)), Shape(9))
  check_layer("Conv1d", Conv1d(2, 4, 3, {.stride = 2, .padding = 1, .groups = 2, .padding_mode = PadMode::replicate}), {2, 2, 7});
  check_layer("Conv2d", Conv2d(2, 3, {2, 3}, {.padding = {1, 2}, .bias = false, .padding_mode = PadMode::reflect}), {1, 2, 3, 4});
  check_layer("Conv3d", Conv3d(2, 2, 2, {.dilation = {1, 2, 1}}), {1, 2, 3, 4, 3});
  check_layer("ConvTranspose1d", ConvTranspose1d(2, 3, 3, {.stride = 2, .padding = 1, .output_padding = 1}), {2, 2, 4});
  check_layer("ConvTranspose2d", ConvTranspose2d(2, 4, 2, {.stride = 2, .groups = 2}), {1, 2, 2, 3});
  check_layer("ConvTranspose3d", ConvTranspose3d(2, 1, 2, {.bias = false}), {1, 2, 2, 2, 2});
  check_layer("pools 1d", Sequential(MaxPool1d(2, {.stride = 1}), AvgPool1d(3, {.stride = 2, .padding = 1}), AdaptiveAvgPool1d(3)), {1, 2, 11});
  check_layer("pools 2d", Sequential(MaxPool2d(2, {.ceil_mode = true}), AvgPool2d(2, {.stride = 1}), AdaptiveAvgPool2d({1, 2})), {1, 2, 5, 7});
  check_layer("pools 3d", Sequential(MaxPool3d(2, {.stride = 1}), AvgPool3d(2), AdaptiveAvgPool3d(1)), {1, 2, 3, 5, 3});
  check_layer("Upsample", Sequential(Upsample({.scale_factor = 2, .mode = InterpolationMode::bilinear}), Flatten(), Identity()), {2, 1, 2, 3});
  for (const bool is_bare : {false, true}) {
    check_layer("activations", Sequential(is_bare ? LeakyReLU(0.2) : LeakyReLU({.negative_slope = 0.2}), ELU({.alpha = 0.5}),
        GELU({.approximate = GeluApproximation::tanh}), SELU(), SiLU(), Tanh(), Softplus({.beta = 2}),
        LogSigmoid(), Sigmoid(), ReLU(), Softmax(0), LogSoftmax(1)), {3, 4});
  }
}

TEST_CASE("norm layers are PyTorch's") {
  using namespace nn;
  check_layer("BatchNorm1d", BatchNorm1d(3, {.eps = 0.01, .momentum = 0.3}), {4, 3});
  check_layer("BatchNorm1d of sequences", BatchNorm1d(3, {.affine = false}), {2, 3, 4});
  check_layer("BatchNorm2d", BatchNorm2d(2, {.track_running_stats = false}), {2, 2, 2, 3});
  check_layer("BatchNorm3d", BatchNorm3d(2), {1, 2, 2, 2, 3});
  check_layer("InstanceNorm1d", InstanceNorm1d(2), {2, 5});
  check_layer("InstanceNorm2d", InstanceNorm2d(2, {.affine = true, .track_running_stats = true}), {2, 2, 2, 3});
  check_layer("InstanceNorm3d", InstanceNorm3d(2, {.eps = 0.01}), {1, 2, 2, 2, 3});
  check_layer("GroupNorm", GroupNorm(2, 4, {.eps = 0.01}), {2, 4, 3});
  check_layer("LayerNorm", LayerNorm({2, 3}, {.eps = 0.01}), {2, 2, 3});
  check_layer("LayerNorm without bias", LayerNorm(3, {.bias = false}), {2, 3});
  check_layer("RMSNorm", RMSNorm(3), {2, 3});
}

TEST_CASE("attention layers are PyTorch's") {
  using namespace nn;
  CHECK_CALL("MultiheadAttention", MultiheadAttention(4, 2), f(x[0], x[0], x[0]), {3, 2, 4})
  CHECK_CALL("MultiheadAttention masked", MultiheadAttention(4, 2, {.batch_first = true}),
      f(x[0], x[1], x[1], {.key_padding_mask = hidden({2, 5}), .attn_mask = hidden({4, 3, 5}), .average_attn_weights = false}), {2, 3, 4}, {2, 5, 4})
  CHECK_CALL("MultiheadAttention of other widths", MultiheadAttention(4, 2, {.bias = false, .kdim = 3, .vdim = 2}),
      f(x[0], x[1], x[2], {.need_weights = false, .attn_mask = x[3]}), {3, 4}, {5, 3}, {5, 2}, {3, 5})
  check_layer("TransformerEncoderLayer", TransformerEncoderLayer(4, 2, {.dim_feedforward = 6, .dropout = 0}), {3, 2, 4});
  CHECK_CALL("TransformerEncoderLayer masked", TransformerEncoderLayer(4, 2, {6, 0, Activation::gelu, 0.01, true, true, false}),
      f(x[0], {.src_key_padding_mask = hidden({2, 3}), .is_causal = true}), {2, 3, 4})
}

TEST_CASE("recurrent layers are PyTorch's") {
  using namespace nn;
  CHECK_CALL("LSTM", LSTM(3, 2), f(x[0]), {4, 2, 3})
  CHECK_CALL("LSTM deep", LSTM(3, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}), f(x[0], {x[1], x[2]}), {2, 3, 3}, {4, 2, 2}, {4, 2, 2})
  CHECK_CALL("LSTM of one sequence", LSTM(3, 2, {.bias = false, .batch_first = true}), f(x[0]), {4, 3})
  CHECK_CALL("GRU", GRU(3, 2), f(x[0]), {4, 2, 3})
  CHECK_CALL("GRU deep", GRU(3, 2, {.num_layers = 2, .bidirectional = true}), f(x[0], x[1]), {3, 1, 3}, {4, 1, 2})
  CHECK_CALL("LSTMCell", LSTMCell(3, 2), f(x[0], f(x[0])), {2, 3})
  CHECK_CALL("GRUCell", GRUCell(3, 2), f(x[0], f(x[0])), Shape(3))
}
// clang-format on

TEST_CASE("dropout acts only in training, in every layer that has it") {
  const Tensor x = ones({4, 8, 3, 3});
  const nn::Dropout elements(0.25);
  const nn::Dropout2d channels(0.5);
  const nn::TransformerEncoderLayer encoder(4, 2, {.dim_feedforward = 4});
  const nn::MultiheadAttention attention(4, 2, {.dropout = 0.5});
  const nn::GRU gru(4, 4, {.num_layers = 2, .dropout = 0.5});
  const Tensor s = noise({5, 2, 4}, 1).to(DType::float32);
  const std::vector<std::function<Tensor()>> calls = {
      [&] { return elements(x); }, [&] { return channels(x); }, [&] { return encoder(s); },
      [&] { return attention(s, s, s).output; }, [&] { return gru(s).output; }};
  for (const auto& call : calls) CHECK(reals(call()) == reals(call()));
  const Tape tape({.training = true});
  for (const auto& call : calls) CHECK(reals(call()) != reals(call()));
  const Tensor y = channels(x);
  CHECK(reals(amax(y, {2, 3})) == reals(amin(y, {2, 3})));
  CHECK(amax(y).item<double>() == 2);
}

TEST_CASE("a state that is left on the host, or is of the wrong shape, is refused by name") {
  nn::LSTM lstm(3, 2, {.batch_first = true});
  nn::GRUCell cell(3, 2);
  lstm.to(accelerator());
  cell.to(accelerator());
  const Tensor x = ones({4, 5, 3}, {.device = accelerator()});
  const nn::LSTMState state = lstm(x).state;
  CHECK(state.c.device() == accelerator());
  REFUSES(DeviceError, "but hidden state is on cpu", lstm(x, state.to(Device::cpu())));
  REFUSES(DeviceError, "move the cell state with", lstm(x, {state.h, zeros({1, 4, 2})}));
  REFUSES(DeviceError, "GRUCell: input is on cpu but weight", cell(zeros({4, 3})));
  REFUSES(ShapeError, "is [4, 1, 2], but must be [1, 4, 2]",
          lstm(x, {state.h.transpose(0, 1), state.c}));
  REFUSES(ShapeError, "the hidden state is [2], but must be [4, 2]",
          cell(x.select(1, 0), cell(x.select(0, 0).select(0, 0))));
  REFUSES(ValueError, "only one of h and c", lstm(x, {state.h}));
  REFUSES(DTypeError, "cell state is float64", lstm(x, {state.h, state.c.to(DType::float64)}));
  REFUSES(ShapeError, "5 features but the layer expects 3", lstm(x.transpose(1, 2)));
  REFUSES(ShapeError, "the sequence is empty", lstm(x.slice(1, 0, 0)));
  CHECK(lstm(x.slice(0, 0, 0)).output.shape() == Shape(0, 5, 2));
}

TEST_CASE("mistakes in calling attention") {
  const nn::MultiheadAttention attention(4, 2);
  const Tensor x = ones({2, 3, 4});
  REFUSES(ShapeError, "batch_first", attention(x, x, x, {.key_padding_mask = zeros({2, 3}) > 0}));
  REFUSES(DTypeError, "true hides a key",
          attention(x, x, x, {.attn_mask = ones({2, 2}, {DType::int64})}));
  REFUSES(ShapeError, "value is [1, 3, 4], but must be [2, 3, 4]", attention(x, x, x.slice(0, 1)));
  REFUSES(ShapeError, "query is [2, 4, 3]", attention(x.transpose(1, 2), x, x));
  REFUSES(ShapeError, "different ranks", attention(x, x.select(0, 0), x));
  const auto [output, weights] = attention(x, x, x, {.key_padding_mask = ones({3, 2}) > 0});
  CHECK(reals(output) == Reals(24, 0));
  CHECK(reals(weights) == Reals(12, 0));
}

TEST_CASE("a layer's bad arguments are refused where it is made") {
  const int line = __LINE__ + 1;
  const std::string text =
      REFUSES(ValueError, "Conv3d: groups is 0", nn::Conv3d(1, 1, 1, {.groups = 0}));
  CHECK((has(text, fmt::format(":{}", line)) || has(text, fmt::format(":{}", line + 1))));
  REFUSES(ValueError, "BatchNorm1d: momentum is 2", nn::BatchNorm1d(1, {.momentum = 2}));
  REFUSES(ValueError, "InstanceNorm2d: num_features is 0", nn::InstanceNorm2d(0));
  REFUSES(ValueError, "the groups come first", nn::GroupNorm(8, 2));
  REFUSES(ValueError, "LayerNorm: a size", nn::LayerNorm({2, 0}));
  REFUSES(ValueError, "RMSNorm: eps is -1", nn::RMSNorm(2, {.eps = -1}));
  REFUSES(ValueError, "padding_idx is 4", nn::Embedding(4, 2, {.padding_idx = 4}));
  REFUSES(ValueError, "Dropout: p is 50", nn::Dropout(50));
  REFUSES(ValueError, "5 features do not split into 2 heads", nn::TransformerEncoderLayer(5, 2));
  REFUSES(ValueError, "LSTM: num_layers is 0", nn::LSTM(1, 1, {.num_layers = 0}));
  REFUSES(ValueError, "GRUCell: hidden_size is 0", nn::GRUCell(1, 0));
  REFUSES(ShapeError, "must be a matrix", nn::Linear(nn::Linear(2, 2).bias));
}

TEST_CASE("built-in layers tie, and a file may hold a tied weight once") {
  nn::Sequential net(nn::Embedding(5, 3, {.padding_idx = 1}));
  const Parameter& table = net.at<nn::Embedding>(0).weight;
  CHECK(reals(table.select(0, 1)) == Reals(3, 0));
  const nn::Linear& head = net.append(nn::Linear(table));
  CHECK(head.weight.is(table));
  CHECK(net.parameters().size() == 1);
  CHECK(net.state_dict().size() == 2);
  for (const char* key : {"0.weight", "1.weight"}) {
    const Tensor value = randn({5, 3});
    net.load_state_dict({{key, value}});
    CHECK(error_of(net(tensor<int>({2})), linear(value.slice(0, 2, 3), value)) == 0);
  }
  REFUSES(ValueError, "the state lacks 0.weight, 1.weight", net.load_state_dict({}));
}

TEST_CASE("one parameter can be frozen") {
  const nn::Linear layer(2, 1);
  layer.bias.freeze();
  optim::SGD sgd(layer, {.lr = 1});
  const StateDict before = layer.state_dict();
  Tape tape;
  sgd.step(tape.backward(sum(layer(ones({1, 2})))));
  CHECK(error_of(layer.bias, before.at("bias")) == 0);
  CHECK(error_of(layer.weight, before.at("weight") - 1) == 0);
  layer.bias.unfreeze();
  CHECK(layer.bias.trainable());
}

TEST_SUITE_END();
