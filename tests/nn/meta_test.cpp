#include "support.hpp"
#include "unet/unet.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

constexpr TensorOptions on_meta = {.device = Device::meta()};

}  // namespace

TEST_CASE("a training step far too large for the machine runs on meta, and its memory is counted") {
  unet::UNet net(3, 2, 8, 2);
  net.to(Device::parse("meta"));
  optim::Adam adam(net);
  const std::size_t before = meta::memory_stats().allocated_bytes;
  meta::reset_peak_memory_stats();
  {
    const Tensor images = randn({4096, 3, 4096, 4096}, on_meta);
    CHECK(meta::memory_stats().allocated_bytes - before == images.numel() * 4);
    Tape tape;
    const Tensor logits = net(images);
    CHECK(to_string(logits) == "float32[4096, 2, 4096, 4096] on meta");
    adam.step(tape.backward(cross_entropy(logits, randint(0, 2, {4096, 4096, 4096}, on_meta))));
  }
  CHECK(meta::memory_stats().peak_bytes > std::size_t{10} << 40U);
  CHECK(meta::memory_stats().allocated_bytes - before < 1 << 20);
}

TEST_CASE("meta makes the same checks, and refuses to give values") {
  nn::Conv2d conv(3, 4, 3);
  conv.to(Device::meta());
  REFUSES(DeviceError, "move the input with .to(Device::meta())", conv(ones({1, 3, 5, 5})));
  REFUSES(ShapeError, "input has 2 channels", conv(ones({1, 2, 5, 5}, on_meta)));
  const Tensor x = ones({1}, on_meta);
  REFUSES(DeviceError, "item: the tensor is on meta, so it has a shape but no values",
          x.item<float>());
  REFUSES(DeviceError, "no values", x.to(accelerator()));
  REFUSES(DeviceError, "no values", conv.to(Device::cpu()));
  REFUSES(DeviceError, "on meta", x.device_data<float>());
  const TempDir folder;
  REFUSES(DeviceError, "no values", io::save(folder / "net.safetensors", conv.state_dict()));
  CHECK(folder.file_count() == 0);
}

TEST_CASE("drawing on meta changes no later draw") {
  manual_seed(1);
  const Reals expected = reals(rand({3}));
  manual_seed(1);
  static_cast<void>(dropout(randn({3}, on_meta), {.training = true}));
  CHECK(reals(rand({3})) == expected);
}

TEST_SUITE_END();
