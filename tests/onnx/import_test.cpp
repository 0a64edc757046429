#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include <cmath>
#include <filesystem>
#include <random>

#include "onnx/exchange.hpp"

TEST_SUITE_BEGIN("onnx");

namespace {

using spool::onnx::load;
using spool::onnx::Model;

/// A file from a graph in protobuf's text, which takes the float32 "x" and gives "y".
std::string written(const TempDir& dir, const std::string& graph, int opset = 18,
                    const std::string& name = "model.onnx") {
  ::onnx::ModelProto model;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(
      fmt::format("opset_import {{ version: {} }} graph {{ {} input {{ name: 'x' {type} }} output "
                  "{{ name: 'y' {type} }} }}",
                  opset, graph, fmt::arg("type", "type { tensor_type { elem_type: 1 } }")),
      &model));
  write_file(dir / name, model.SerializeAsString());
  return dir / name;
}

std::string node(const std::string& op, const std::string& inputs, const std::string& output,
                 const std::string& rest = "") {
  return fmt::format("node {{ op_type: '{}' input: [{}] output: '{}' {} }} ", op, inputs, output,
                     rest);
}

std::string floats(const std::string& name, const std::string& dims, const std::string& values) {
  return fmt::format("initializer {{ name: '{}' data_type: 1 dims: [{}] float_data: [{}] }} ", name,
                     dims, values);
}

std::string external(const std::string& location, const std::string& rest = "", int count = 2) {
  return node("Add", "'x', 'w'", "y") +
         fmt::format(
             "initializer {{ name: 'w' data_type: 1 dims: {} data_location: EXTERNAL "
             "external_data {{ key: 'location' value: '{}' }} {} }}",
             count, location, rest);
}

}  // namespace

TEST_CASE("an imported model trains as the module that it came from does, on any device") {
  for (const Device device : devices()) {
    const TempDir dir;
    nn::Sequential net(nn::Conv2d(2, 4, 3), nn::GroupNorm(2, 4), nn::GELU(), nn::MaxPool2d(2),
                       nn::Flatten(), nn::Linear(16, 3));
    net.to(device);
    const Tensor x = randn({5, 2, 6, 6}, {.device = device});
    const Tensor labels = randint(0, 3, {5}, {.device = device});
    spool::onnx::save(dir / "net.onnx", net, {x});
    Model model = load(dir / "net.onnx", {device});
    optim::SGD own(net, {.lr = 0.1});
    optim::SGD imported(model, {.lr = 0.1});
    const Tensor before = net(x);
    for (int step = 0; step < 3; ++step) {
      {
        Tape tape;
        own.step(tape.backward(cross_entropy(net(x), labels)));
      }
      Tape tape;
      imported.step(tape.backward(cross_entropy(model({x})[0], labels)));
    }
    CHECK(error_of(net(x), before) > 0.01);
    CHECK(error_of(flat(model.state_dict()), flat(net.state_dict())) < 1e-4);
    const Tensor other = randn({9, 2, 6, 6}, {.device = device});
    exchange::check_export("again", [&](const Tensors& in) { return model(in); }, {x}, {},
                           {{{other}, {net(other)}}});
  }
}

TEST_CASE("options, masks and plain numbers are not trained, and copies are trained apart") {
  const TempDir dir;
  const Model model = load(
      written(dir, floats("scales", "3", "1, 1, 2") + floats("mask", "2", "0, -inf") +
                       floats("half", "", "0.5") + floats("a.bias", "2", "0, 0") +
                       floats("a.bias.odd", "2", "1, 2") + node("Identity", "'a.bias'", "b.bias") +
                       node("Resize", "'x', '', 'scales'", "r") +
                       node("Sum", "'r', 'mask', 'half', 'a.bias', 'b.bias', 'a.bias.odd'", "y")));
  std::vector<std::string> names;
  for (const auto& [name, parameter] : model.named_parameters()) names.push_back(name);
  std::ranges::sort(names);
  CHECK(names == std::vector<std::string>{"a.bias", "a_bias_odd", "b.bias"});
  CHECK(reals(model({ones({1, 1, 1})})[0]) == Reals{2.5, -HUGE_VAL});
}

TEST_CASE("an op means what it did in the file's opset, and nodes may be in any order") {
  const TempDir dir;
  const std::string graph =
      node("Softmax", "'t'", "y", "attribute { name: 'axis' type: INT i: 1 }") +
      node("Neg", "'x'", "t");
  CHECK(error_of(load(written(dir, graph, 11))({zeros({1, 2, 2})})[0], Reals(4, 0.25)) < 1e-6);
  CHECK(error_of(load(written(dir, graph, 13))({zeros({1, 2, 2})})[0], Reals(4, 0.5)) < 1e-6);
  REFUSES(FileError, "has opset 99", load(written(dir, graph, 99)));
}

TEST_CASE("all that Spool lacks is named in one error") {
  const TempDir dir;
  const std::string text = REFUSES(
      FileError, "needs what Spool lacks",
      load(written(dir,
                   node("Det", "'x'", "a") + node("Det", "'a'", "b") +
                       node("Gelu", "'b'", "c", "domain: 'com.example'") +
                       node("Pad", "'c'", "d", "attribute { name: 'mode' type: STRING s: 'odd' }") +
                       node("Cast", "'d'", "e", "attribute { name: 'to' type: INT i: 3 }") +
                       node("Relu", "'e'", "y", "attribute { name: 'new' }"))));
  CHECK(has(text, ": Det, Pad (mode=odd), Relu (new), com.example.Gelu, tensors of INT8\n"));
}

TEST_CASE("a wrong input is refused by its name, and a failing node by its own") {
  const TempDir dir;
  spool::onnx::save(dir / "net.onnx", nn::Linear(3, 2), {zeros({1, 3})});
  const Model model = load(dir / "net.onnx");
  REFUSES(ValueError, "given 0 inputs, but takes 1: input", model({}));
  REFUSES(ShapeError, "takes float32[any, 3]", model({zeros({3})}));
  REFUSES(DTypeError, "is float64[1, 3]", model({zeros({1, 3}, f64)}));
  REFUSES(DeviceError, "the model is on cpu", model({zeros({1, 3}, {.device = Device::sim()})}));
  const Model product = load(written(dir, node("MatMul", "'x', 'x'", "y", "name: 'square'")));
  REFUSES(ShapeError, "square", product({zeros({2, 3})}));
}

TEST_CASE("external data is read only from the model's folder") {
  const TempDir dir;
  const std::array values = {7.0F, 1.0F, 2.0F};
  const std::string bytes(reinterpret_cast<const char*>(values.data()), sizeof(values));
  for (const char* place : {"in/w.bin", "in/below/w.bin", "outside.bin"})
    write_file(dir / place, bytes);
  std::filesystem::create_symlink(dir / "outside.bin", dir / "in/link.bin");
  const auto loaded = [&](const std::string& graph) {
    return load(written(dir, graph, 18, "in/model.onnx"));
  };
  CHECK(reals(loaded(external("w.bin", "external_data { key: 'offset' value: '4' }"))(
            {zeros({2})})[0]) == Reals{1, 2});
  CHECK(reals(loaded(external("below/w.bin"))({zeros({2})})[0]) == Reals{7, 1});
  for (const std::string& location :
       {std::string("../outside.bin"), dir / "outside.bin", std::string("link.bin"), std::string()})
    REFUSES(FileError, "not within its folder", loaded(external(location)));
  REFUSES(FileError, "needs its data file \"gone.bin\"", loaded(external("gone.bin")));
  REFUSES(FileError, "is cut short", loaded(external("w.bin", "", 2'000'000'000)));
  REFUSES(FileError, "not a count of bytes",
          loaded(external("w.bin", "external_data { key: 'offset' value: '-4' }")));
  REFUSES(FileError, "whose data is not",
          loaded(external("w.bin", "external_data { key: 'length' value: '12' }")));
}

TEST_CASE("a file that is cyclic, or lies, is refused under a cap on memory") {
  const TempDir dir;
  const std::map<std::string, std::string> graphs = {
      {"has a cycle", node("Add", "'x', 'a'", "y") + node("Neg", "'y'", "a")},
      {"that nothing makes", node("Neg", "'a'", "y")},
      {"two values named", node("Neg", "'x'", "y") + node("Abs", "'x'", "y")},
      {"lacks an input", node("Add", "'x'", "y")},
      {"whose data is not", floats("y", "100000, 100000", "1")},
      {"impossible shape", floats("y", "-1", "1")}};
  // A graph of 8 million empty nodes.
  std::string swollen = "\x3A\x80\x80\x80\x08";
  while (swollen.size() < (1 << 24) + 5) swollen.append({'\x0A', '\0'});
  write_file(dir / "swollen.onnx", swollen);
  write_file(dir / "empty.onnx", "");
  const MemoryCap cap(std::size_t{1} << 29);
  for (const auto& each : graphs) REFUSES(FileError, each.first, load(written(dir, each.second)));
  REFUSES(FileError, "more parts than", load(dir / "swollen.onnx"));
  REFUSES(FileError, "is empty", load(dir / "empty.onnx"));
  REFUSES(FileError, "is not an ONNX model", load(fixture("format_1.safetensors")));
}

TEST_CASE("a damaged file gives a model or an error of Spool's, and so does running that") {
  const TempDir dir;
  const nn::Sequential net(nn::Conv2d(1, 2, 2), nn::MaxPool2d(2), nn::GELU(), nn::Flatten(),
                           nn::LayerNorm(2));
  const Tensor x = randn({1, 1, 3, 3});
  spool::onnx::save(dir / "net.onnx", net, {x});
  const std::string whole = read_file(dir / "net.onnx");
  for (std::size_t length = 0; length < whole.size(); length += 7) {
    write_file(dir / "cut.onnx", whole.substr(0, length));
    CHECK_THROWS_AS(static_cast<void>(load(dir / "cut.onnx")), FileError);
  }
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random() % (round % 2 == 0 ? 256 : 8));
    write_file(dir / "changed.onnx", bytes);
    try {
      static_cast<void>(load(dir / "changed.onnx")({x}));
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("what is newer than ONNX's packaged cases follows its schema") {
  const TempDir dir;
  const auto run = [&](const std::string& graph, const Tensor& x) {
    return load(written(dir, graph, 29))({x})[0];
  };
  const std::string product = floats("w", "2, 1", "1, 10") +
                              node("Gemm", "'x', 'w'", "y", "attribute { name: 'transA' i: 1 }");
  const Tensor x = arange(8).to(DType::float32).reshape({2, 2, 2});
  CHECK(reals(run(product, x)) == std::vector<double>{20, 31, 64, 75});
  CHECK(reals(run(product, tensor({2.0F, 3.0F}))) == std::vector<double>{32});
  CHECK(error_of(run(node("Log1p", "'x'", "y"), x), log(x + 1)) < 1e-6);
  CHECK(error_of(run(node("Expm1", "'x'", "y"), x), exp(x) - 1) < 1e-6);
  const std::string over_all = "attribute { name: 'axes' type: INTS }";
  CHECK(error_of(run(node("MeanVarianceNormalization", "'x'", "y", over_all), x),
                 (x - 3.5) / std::sqrt(5.25)) < 1e-6);
}

TEST_CASE("a model trains as in PyTorch, whatever its exporter has merged, copied or folded") {
  const StateDict step = io::load(fixture("onnx/step.safetensors"));
  for (const std::string name : {"traced", "folded", "unfolded"}) {
    INFO(name);
    const Model model = load(fixture("onnx/" + name + ".onnx"));
    std::int64_t count = 0;
    for (const Parameter& parameter : model.parameters()) count += parameter.numel();
    CHECK(count == 224);
    optim::SGD sgd(model, {.lr = 0.05});
    {
      Tape tape;
      sgd.step(tape.backward(sum(sin(model({step.at("tokens")})[0]))));
    }
    CHECK(error_of(model({step.at("tokens")})[0], step.at("after")) < 1e-4);
  }
}

TEST_CASE("a model that is saved again keeps its names, dynamic dims and metadata") {
  const TempDir dir;
  const auto f = [](const Tensor& a, const Tensor& b) { return a + sum(b, 0); };
  const Tensors x = {randn({2, 3}), randn({4, 3})};
  spool::onnx::save(dir / "a.onnx", f, x,
                    {.dynamic = {{"rows", 0, 1}, {"columns", 1}},
                     .input_names = {"a", "b"},
                     .output_names = {"c"},
                     .metadata = {{"k", "v"}}});
  spool::onnx::save(dir / "b.onnx", load(dir / "a.onnx"), x);
  const Model model = load(dir / "b.onnx");
  CHECK(model.inputs()[0].shape == Shape(2, -1));
  CHECK(model.inputs()[1].dim_names == std::vector<std::string>{"rows", "columns"});
  CHECK(model.inputs()[1].name == "b");
  CHECK(model.outputs()[0].name == "c");
  CHECK(model.metadata().at("k") == "v");
}

TEST_SUITE_END();
