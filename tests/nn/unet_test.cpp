// The same run as `unet` in fixtures/make_training.py.

#include "unet/unet.hpp"

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

TEST_CASE("the U-Net has PyTorch's keys and shapes") {
  io::Metadata shapes;
  for (const auto& [key, value] : unet::UNet(3, 3, 16, 4).state_dict())
    shapes[key] = to_string(value.shape());
  CHECK(shapes == io::load_metadata(fixture("training.safetensors")));
}

TEST_CASE("five float64 U-Net steps give PyTorch's losses") {
  const StateDict pytorch = io::load(fixture("training.safetensors"));
  for (const Device device : devices()) {
    unet::UNet net(3, 3, 16, 4);
    fill(net, device);
    optim::Adam adam(net, {.lr = 2e-3});
    optim::CosineAnnealingLR schedule(adam, 5);
    for (int step = 0; step < 5; ++step) {
      const Tensor labels =
          ((noise({2, 32, 48}, 200 + step) * 1.5) + 1.5).to(DType::int64).to(device);
      Tape tape;
      const Tensor logits = net(noise({2, 3, 32, 48}, 100 + step).to(device));
      const Tensor loss = cross_entropy(logits, labels) + dice_loss(softmax(logits, 1), labels);
      adam.step(tape.backward(loss));
      schedule.step();
      CHECK(std::abs(loss.item<double>() - reals(pytorch.at("unet/losses"))[step]) < 1e-8);
    }
    // Evaluation also depends on the running statistics.
    CHECK(error_of(net(noise({1, 3, 16, 16}, 300).to(device)), pytorch.at("unet/logits")) < 1e-8);
  }
}

TEST_SUITE_END();
