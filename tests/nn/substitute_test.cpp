#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

TEST_CASE("stand-ins get the gradients, nest, and leave the module as it was") {
  const nn::Linear layer(1, 1);
  const StateDict before = layer.state_dict();
  const Tensor x = full({1}, 3.0);
  Tape tape;
  const Tensor w = tape.watch(full({1, 1}, 2.0));
  Tensor loss;
  {
    const nn::Substitute outer(layer, {{"weight", w}});
    loss = layer(x);
    const nn::Substitute inner(layer, {{"bias", ones({1})}});
    CHECK(layer(x).item<double>() == 7);
    CHECK(error_of(layer.state_dict().at("weight"), before.at("weight")) == 0);
    std::thread([&] { CHECK(error_of(layer.weight, before.at("weight")) == 0); }).join();
  }
  const Gradients gradients = tape.backward(loss);
  CHECK(gradients[w].item<double>() == 3);
  CHECK(gradients[layer.bias].item<double>() == 1);
  CHECK(!gradients.contains(layer.weight));
  CHECK(error_of(layer.weight, before.at("weight")) == 0);
}

TEST_CASE("a norm updates the buffers that stand in") {
  const nn::BatchNorm1d norm(1);
  const Tape tape({.training = true});
  {
    const nn::Substitute substitute(norm, norm.state_dict());
    static_cast<void>(norm(tensor<float>({9, 11}, {2, 1})));
    CHECK(norm.running_mean.item<double>() == doctest::Approx(1));
    CHECK(norm.num_batches_tracked.item<int>() == 1);
  }
  CHECK(norm.running_mean.item<double>() == 0);
  CHECK(norm.num_batches_tracked.item<int>() == 0);
}

TEST_CASE("a checkpoint remembers the stand-ins that it ran with") {
  const nn::Sequential net(nn::Linear(2, 2), nn::Tanh(), nn::Linear(2, 1));
  const auto gradient = [&](int way) {
    Tape tape;
    const StateDict fast = {{"2.weight", net.parameters()[2] * 3}};
    const auto call = [&](const Tensor& x) {
      const nn::Substitute substitute(net, fast);
      return way == 1 ? checkpoint(net, x) : net(x);
    };
    const Tensor loss = way == 2 ? checkpoint(call, ones({2})) : call(ones({2}));
    return reals(tape.backward(loss).flatten(net.parameters()));
  };
  CHECK(gradient(1) == gradient(0));
  CHECK(gradient(2) == gradient(0));

  Tape tape;
  const Tensor inner = checkpoint(net, ones({2}));
  const nn::Substitute later(net, {{"2.bias", zeros({1})}});
  CHECK(tape.backward(inner)[net.parameters()[3]].item<double>() == 1);
}

TEST_CASE("substitutions may end in any order") {
  const nn::Linear layer(1, 1, {.bias = false});
  const auto own = layer.weight.item<double>();
  auto first = std::make_unique<nn::Substitute>(layer, StateDict{{"weight", full({1, 1}, 2.0)}});
  auto second = std::make_unique<nn::Substitute>(layer, StateDict{{"weight", full({1, 1}, 3.0)}});
  first.reset();
  CHECK(layer.weight.item<double>() == 3);
  second.reset();
  CHECK(layer.weight.item<double>() == own);
}

TEST_CASE("a state that does not fit is refused") {
  nn::Sequential net(nn::Linear(2, 2));
  net.append(nn::Linear(net.parameters()[0]));
  REFUSES(ValueError, "the module has no weight", nn::Substitute(net, {{"weight", ones({2, 2})}}));
  REFUSES(ShapeError, "0.bias is [3] in the state", nn::Substitute(net, {{"0.bias", ones({3})}}));
  REFUSES(ValueError, "are tied",
          nn::Substitute(net, {{"0.weight", ones({2, 2})}, {"1.weight", zeros({2, 2})}}));
  const nn::Substitute both(net, {{"1.weight", 2 * eye(2)}, {"0.bias", zeros({2})}});
  CHECK(reals(net(ones({2}))) == Reals{4, 4});
}

TEST_SUITE_END();
