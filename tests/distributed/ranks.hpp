#pragma once

// These tests run in every rank of one job at once.

#include <spool/distributed.hpp>

#include "support.hpp"

using distributed::Group;
using distributed::GroupError;
using distributed::ReduceOp;

/// A mistake in a test should not take half an hour to show.
constexpr distributed::GroupOptions patient = {.timeout = std::chrono::minutes(2)};

/// The devices under test, with this rank's own GPU.
inline std::vector<Device> devices_of(const Group& group) {
  return accelerator().type() == Device::Type::cuda ? std::vector{group.device()} : devices();
}

/// It has weights that are not row-major, a buffer, and a layer that it does not use.
struct SmallNet : nn::Layer {
  explicit SmallNet(std::int64_t classes = 3) : head(child("head", nn::Linear(4, classes))) {}

  nn::Conv2d& conv = child("conv", nn::Conv2d(2, 4, 3, {.padding = 1}));
  nn::GroupNorm& norm = child("norm", nn::GroupNorm(2, 4));
  nn::Linear& head;
  Parameter shift = buffer("shift", randn({1}));

  Tensor forward(Tensor x) const override {
    return head(mean(relu(norm(conv(x + shift))), {2, 3}));
  }
};

inline Gradients gradients_of(const SmallNet& net, const Tensor& images, const Tensor& labels) {
  Tape tape;
  return tape.backward(cross_entropy(net(images), labels));
}

/// `x`, whose backward rule calls `hook`.
inline Tensor with_hook(const Tensor& x, const std::function<void()>& hook) {
  const auto backward = [hook](const Tensors& gradients) {
    hook();
    return gradients;
  };
  return custom_op("hook", {x}, [&](const Tensors& in) { return CustomResult{in, backward}; })[0];
}
