// A U-Net learns to find discs in noise. For your own images there is `segment`.

#include "unet.hpp"

using namespace spool;

namespace {

/// Noisy images [count, 1, 32, 32] of one disc each, and their masks [count, 32, 32].
std::pair<Tensor, Tensor> discs(std::int64_t count) {
  const auto from_center = [&] {
    return arange(32).reshape({1, 32, 1}) - (32 * rand({count, 1, 1}));
  };
  const Tensor masks = square(from_center()) + square(from_center().transpose(1, 2)) < 64;
  return {masks.unsqueeze(1) + randn({count, 1, 32, 32}), masks};
}

}  // namespace

int main() {
  const unet::UNet net(1, 2, 8, 2);
  optim::Adam adam(net, {.lr = 3e-3});
  for (int step = 0; step < 150; ++step) {
    const auto [images, masks] = discs(16);
    Tape tape;
    const Tensor logits = net(images);
    const Tensor labels = masks.to(DType::int64);
    adam.step(tape.backward(cross_entropy(logits, labels) + dice_loss(softmax(logits, 1), labels)));
  }
  const auto [images, masks] = discs(64);
  const Tensor confusion = metrics::confusion_matrix(net(images), masks, 2);
  fmt::print("Mean IoU on new images: {:.3f}\n", metrics::mean_iou(confusion));
}
