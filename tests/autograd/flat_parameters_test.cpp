#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

TEST_CASE("an outside optimiser steps a model through flat vectors, as SGD would") {
  for (const Device device : devices()) {
    const auto make = [] {
      return nn::Sequential(nn::Conv2d(2, 3, 2), nn::Flatten(), nn::Linear(3, 1));
    };
    nn::Sequential outside = make();
    nn::Sequential inside = make();
    const auto gradients_of = [&](nn::Sequential& net) {
      fill(net, device);
      Tape tape;
      return tape.backward(sum(square(net(noise({2, 2, 2, 2}, 1).to(device)))));
    };
    optim::SGD sgd(inside, {.lr = 0.5});
    sgd.step(gradients_of(inside));

    const std::vector<Parameter> parameters = outside.parameters();
    const Reals slope = reals(gradients_of(outside).flatten(parameters));
    Reals point = reals(parameters_to_vector(parameters));
    CHECK(Reals(point.begin(), point.begin() + 24) == reals(parameters.front()));
    for (std::size_t i = 0; i < point.size(); ++i) point[i] -= 0.5 * slope[i];
    vector_to_parameters(borrow(std::span(point), {point.size()}).to(device), parameters);
    point.assign(point.size(), 0);
    CHECK(error_of(flat(outside.state_dict()), flat(inside.state_dict())) < 1e-15);

    REFUSES(ShapeError, "must be [31]",
            vector_to_parameters(zeros({30}, {.device = device}), parameters));
    REFUSES(DTypeError, "floating-point",
            vector_to_parameters(arange(31, {.device = device}), parameters));
    REFUSES(DeviceError, "0.weight",
            vector_to_parameters(zeros({31}, {.device = other_than(device)}), parameters));
    CHECK(error_of(flat(outside.state_dict()), flat(inside.state_dict())) < 1e-15);
  }
}

TEST_SUITE_END();
