#include "support.hpp"

TEST_SUITE_BEGIN("inspect");

TEST_CASE("a graph has its constants, its integer ops and its parameters' names") {
  const nn::Sequential model(nn::Linear(3, 2), nn::ReLU());
  const Tensor offsets = tensor<std::int64_t>({10, 20});
  const auto f = [&](const Tensor& x) {
    const Tensor unused = exp(x);
    return (argmax(model(x), 1) * 2) + (offsets + 1);
  };
  const TracedGraph graph(f, {zeros({2, 3})});
  const std::string text = to_string(graph);
  INFO(text);
  CHECK(graph.size() == 9);
  for (const char* part :
       {"graph of 9 nodes", "%0  input", "parameter 0.weight", "linear(%0, ", "in 0", "relu(%3)",
        "Map{Relu}", "argmax(%4)", "Reduce{argmax, dims=[1]}", "mul(%5, 2)", "%7  constant",
        "int64[2]", "graph_test.cpp:", "returns %8"})
    CHECK_MESSAGE(has(text, part), std::string(part));
  CHECK_FALSE(has(text, "exp"));
  CHECK(has(graph.to_dot(), "n4 -> n5;"));
  CHECK(has(graph.to_dot(), "label=\"0 (Linear)\""));
  CHECK(graph.parameters().size() == 2);
  CHECK(fmt::format("{}", graph) == text);
}

TEST_CASE("a graph reads parameters anew, and is recorded and profiled as its function is") {
  nn::Sequential model(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::ReLU(), nn::Linear(4, 2));
  fill(model, devices().front());
  const Parameter scale("scale", ones({}, {DType::float64, devices().front()}));
  const auto f = [&](const Tensor& x) { return model(x) * scale.detach(); };
  const TracedGraph graph(f, {zeros({5, 3}, {DType::float64, devices().front()})});
  for (const Parameter& p : model.parameters()) p.assign(p * 2);
  scale.assign(scale * 3);
  const Tensor x = noise({5, 3}, 1).to(devices().front());
  CHECK(error_of(graph({x})[0], f(x)) == 0);

  Tape tape({.training = false});
  const Profiler profiler;
  const Tensor again = graph({x})[0];
  for (const char* name : {"linear", "batch_norm"}) {
    CHECK(has(to_string(tape), name));
    CHECK(has(to_string(profiler), name));
  }
  CHECK(error_of(flat(tape.grad(sum(again), model.parameters())),
                 flat(tape.grad(sum(f(x)), model.parameters()))) < 1e-13);
}

TEST_CASE("a graph holds no stand-in from outside it, and no snapshot") {
  const nn::Linear layer(1, 1, {.bias = false});
  layer.weight.assign(ones({1, 1}));
  const Tensor x = ones({1});
  const auto with = [&](double weight, const auto& f) {
    const nn::Substitute other(layer, {{"weight", full({1, 1}, weight)}});
    return f();
  };
  const TracedGraph graph = with(7, [&] { return TracedGraph(layer, {x}); });
  CHECK(reals(graph({x})[0]) == Reals{1});
  CHECK(reals(with(5, [&] { return graph({x})[0]; })) == Reals{5});
  REFUSES(ValueError, "takes a snapshot",
          TracedGraph([&](const Tensor& t) { return t * layer.state_dict().at("weight"); }, {x}));
}

TEST_CASE("a graph refuses tapes that would give its layers another mode") {
  nn::Sequential model(nn::Linear(2, 2), nn::Dropout());
  const Tensor x = ones({2});
  const TracedGraph evaluating(model, {x});
  const TracedGraph training = [&] {
    const Tape tape({.training = true});
    REFUSES(TapeError, "traced in evaluation mode", evaluating({x}));
    return TracedGraph(model, {x});
  }();
  REFUSES(TapeError, "traced in training mode", training({x}));
  model.freeze();
  const TracedGraph teacher(model, {x});
  const Tape tape({.training = true});
  CHECK(error_of(teacher({x})[0], model(x)) == 0);
}

TEST_CASE("each run of a graph draws again, and checks its values") {
  const TracedGraph noisy([](const Tensor& x) { return x + rand({3}); }, {zeros({3})});
  manual_seed(1);
  const Tensors draws = {noisy({zeros({3})})[0], noisy({zeros({3})})[0]};
  manual_seed(1);
  for (const Tensor& drawn : draws) CHECK(error_of(drawn, rand({3})) == 0);

  const TracedGraph hot([](const Tensor& i) { return one_hot(i, 2); },
                        {tensor<std::int64_t>({0, 1})});
  REFUSES(ValueError, "one_hot: labels[1] is 2", hot({tensor<std::int64_t>({0, 2})}));
  const TracedGraph slope(grad([](const Tensor& x) { return sqrt(sum(x * x)); }), {ones({2})});
  const CheckNumerics check;
  REFUSES(ValueError, "gradient[0] is NaN", slope({zeros({2})}));
}

TEST_CASE("a graph refuses what it could not repeat, and inputs that it was not traced for") {
  const Parameter w("w", ones({}));
  const Tensor x = ones({2});
  REFUSES(ValueError, "item: the traced function reads the values",
          TracedGraph([](const Tensor& t) { return t * sum(t).item<float>(); }, {x}));
  REFUSES(ValueError, "reads the values",
          TracedGraph([&](const Tensor& t) { return t * w.item<float>(); }, {x}));
  const auto assigns = [&](const Tensor& t) {
    w.assign(zeros({}));
    return t;
  };
  REFUSES(ValueError, "may not change w", TracedGraph(assigns, {x}));

  nn::Linear layer(2, 2);
  const TracedGraph graph(layer, {x});
  REFUSES(ShapeError, "inputs[0] is float32[3] on cpu, but was traced as float32[2]",
          graph({ones({3})}));
  REFUSES(DTypeError, "was traced as", graph({x.to(DType::float64)}));
  REFUSES(ValueError, "takes 1 tensor, but was given 2", graph({x, x}));
  layer.to(DType::float64);
  REFUSES(DTypeError, "is float64", graph({x}));
}

TEST_SUITE_END();
