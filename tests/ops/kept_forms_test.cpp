// A weight that is used again keeps the forms that kernels make of it.

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

TEST_CASE("a weight's transformed filters are not used once its memory has other values") {
  // Many tiles, few, and one strip of them.
  for (const auto& [channels, side] : {std::pair{16, 40}, {32, 9}, {256, 7}}) {
    const Tensor x = noise({1, channels, side, side}, 1).to(DType::float32);
    Tensor weight = nn::Conv2d(channels, channels, 3).weight.value() * 1;
    const Tensor first = conv2d(x, weight, {}, {.padding = 1});
    const Tensor exact =
        conv2d(x.to(DType::float64), weight.to(DType::float64).contiguous(), {}, {.padding = 1});
    CHECK(error_of(first, exact) < 1e-4);
    for (int again = 0; again < 2; ++again)
      CHECK(error_of(conv2d(x, weight, {}, {.padding = 1}), first) == 0);
    weight *= 2;
    CHECK(error_of(conv2d(x, weight, {}, {.padding = 1}), first * 2) == 0);
  }
}

TEST_CASE("a snapshot does not keep the forms that a model made of its weights") {
  const auto held = [] { return cpu::memory_stats().allocated_bytes; };
  const auto before = held();
  std::vector<StateDict> snapshots;
  {
    nn::Sequential net(nn::Conv2d(64, 64, 3), nn::BatchNorm2d(64));
    const Tensor x = noise({2, 64, 20, 20}, 1).to(DType::float32);
    optim::SGD sgd(net, {.lr = 0.1});
    const auto validate = [&](DType dtype) {
      const Autocast autocast(dtype);
      for (int again = 0; again < 4; ++again) static_cast<void>(net(x));
      snapshots.push_back(net.state_dict());
    };
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      validate(dtype);
      Tape tape;
      sgd.step(tape.backward(mean(sin(net(x)))));
    }
    validate(DType::float32);
    net.load_state_dict(nn::Sequential(nn::Conv2d(64, 64, 3), nn::BatchNorm2d(64)).state_dict());
    validate(DType::float32);
    net.at<nn::Conv2d>(0).weight.assign(noise({64, 64, 3, 3}, 2).to(DType::float32));
    validate(DType::float32);
  }
  CHECK(held() - before < 6 * 64 * 64 * 9 * 4);
}
