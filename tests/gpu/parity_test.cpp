// A GPU against the CPU, where the op table's small cases do not reach.

#include <cmath>

#include "cuda/probes.hpp"
#include "support.hpp"
#include "unet/unet.hpp"

TEST_SUITE_BEGIN("gpu");

namespace {

constexpr Device gpu = Device::cuda();

constexpr std::array all_dtypes = {DType::boolean, DType::uint8,    DType::int32,   DType::int64,
                                   DType::float16, DType::bfloat16, DType::float32, DType::float64};

/// The difference between `f` on the GPU and on the CPU, from the same seed.
double difference(const std::function<Tensor(Device)>& f) {
  manual_seed(5);
  const Tensor expected = f(Device::cpu());
  manual_seed(5);
  const Tensor actual = f(gpu);
  return actual.dtype() == expected.dtype() && actual.device() == gpu ? error_of(actual, expected)
                                                                      : HUGE_VAL;
}

/// Five steps' losses, and then the trained net's logits.
Tensor train_unet(Device device, DType dtype) {
  unet::UNet net(3, 3, 8, 3);
  net.to(dtype);
  net.to(device);
  optim::SGD sgd(net, {.lr = 0.02, .momentum = 0.9});
  std::vector<Tensor> results;
  for (int step = 0; step < 5; ++step) {
    const Tensor labels = randint(0, 3, {2, 24, 32}, {.device = device});
    Tape tape;
    const Tensor logits = net(rand({2, 3, 24, 32}, {dtype, device}));
    const Tensor loss = cross_entropy(logits, labels) + dice_loss(softmax(logits, 1), labels);
    sgd.step(tape.backward(loss));
    results.push_back(loss.reshape({1}));
  }
  results.push_back(net(rand({1, 3, 8, 8}, {dtype, device})).flatten());
  return cat(results);
}

/// All three passes, with channels enough for tensor cores.
Tensor wide_convolution(Device device, DType dtype) {
  const auto centred = [&](const Shape& shape) { return rand(shape, {dtype, device}) - 0.5; };
  Tape tape;
  const Tensor x = tape.watch(centred({2, 64, 16, 16}));
  const Tensor w = tape.watch(centred({64, 64, 3, 3}));
  const Tensor y = conv2d(x, w, {.padding = 1});
  const Gradients g = tape.backward(y, {.seed = centred(y.shape())});
  return cat({y.flatten(), g[x].flatten(), g[w].flatten()});
}

/// Runs `check` on each path of convolution.
void with_and_without_cudnn(const std::function<void()>& check) {
  const bool before = cuda::cudnn_enabled();
  for (const bool cudnn : {true, false}) {
    INFO("cuDNN: ", cudnn);
    cuda::set_cudnn_enabled(cudnn);
    check();
  }
  cuda::set_cudnn_enabled(before);
}

}  // namespace

TEST_CASE("five U-Net steps match the CPU's, and one seed gives the same bits") {
  with_and_without_cudnn([] {
    CHECK(difference([](Device d) { return train_unet(d, DType::float64); }) < 1e-10);
    // In float32 a value near a ReLU's kink may fall on either side.
    CHECK(difference([](Device d) { return train_unet(d, DType::float32); }) < 2e-3);
    manual_seed(1);
    const Reals first = reals(train_unet(gpu, DType::float32));
    manual_seed(1);
    CHECK(reals(train_unet(gpu, DType::float32)) == first);
  });
}

TEST_CASE("float32 is not TF32, unless that is allowed") {
  const auto convolved = [](Device d) { return wide_convolution(d, DType::float32); };
  const auto multiplied = [](Device d) {
    const Tensor a = rand({256, 256}, {.device = d}) - 0.5;
    return matmul(a, a);
  };
  REQUIRE_FALSE(cuda::allow_tf32());
  for (const bool tf32 : {true, false}) {
    cuda::set_allow_tf32(tf32);
    with_and_without_cudnn([&] { CHECK(difference(convolved) < (tf32 ? 5e-3 : 2e-5)); });
    CHECK(difference(multiplied) < (tf32 ? 5e-3 : 1e-5));
  }
}

TEST_CASE("an ordinary convolution uses cuDNN in all three passes, and repeats its bits") {
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::float32, 2e-5), std::pair(DType::float16, 4e-3),
        std::pair(DType::bfloat16, 3e-2)}) {
    INFO(to_string(dtype));
    const auto convolved = [type = dtype](Device d) { return wide_convolution(d, type); };
    const std::int64_t before = cuda::passes_without_cudnn;
    CHECK(difference(convolved) < tolerance);
    // GPUs before the A100 have no bfloat16.
    if (dtype != DType::bfloat16)
      CHECK(cuda::passes_without_cudnn - before == (cuda::cudnn_enabled() ? 0 : 3));
    manual_seed(1);
    const Reals first = reals(convolved(gpu));
    manual_seed(1);
    CHECK((reals(convolved(gpu)) == first));
  }
}

TEST_CASE("every dtype converts to every other as on the CPU") {
  const Tensor values =
      tensor<double>({0,   -0.0, 1,    -1,   0.1,   2.5,   -2.5, 255,      256,       300.7, 65504,
                      1e5, 3e9,  -3e9, 1e19, -1e19, 1e300, NAN,  INFINITY, -INFINITY, 1e-7});
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      INFO(fmt::format("{} to {}", from, to));
      CHECK(difference([&](Device d) { return values.to(from).to(d).to(to); }) == 0);
    }
  }
}

TEST_CASE("ops on every dtype give the CPU's results") {
  using Call = Tensor (*)(const Tensor&, const Tensor&);
  const std::vector<Call> calls = {
      [](const Tensor& a, const Tensor& b) { return (a + b) * b; },
      [](const Tensor& a, const Tensor& b) { return where(a < b, a, maximum(a, b)); },
      [](const Tensor& a, const Tensor& b) { return logical_or(a == 0.1, b > 1); },
      [](const Tensor& a, const Tensor& b) {
        return cat({flip(a, 1), pad(b, {1, 2}, {.value = 1})}, 1);
      },
      [](const Tensor& a, const Tensor&) { return sum(a, 0); },
      [](const Tensor& a, const Tensor&) { return amax(a, 1); },
      [](const Tensor& a, const Tensor&) { return argmin(a); },
      [](const Tensor& a, const Tensor& b) { return gather(a, 1, b.to(DType::int32)); },
      [](const Tensor& a, const Tensor&) { return full({7}, 1, {a.dtype(), a.device()}); }};
  for (const DType dtype : all_dtypes) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      INFO(fmt::format("call {} in {}", i, dtype));
      CHECK(difference([&](Device d) {
              const Tensor a = randint(0, dtype == DType::boolean ? 2 : 9, {6, 13}, {dtype, d});
              return calls[i](a, flip(a, 0));
            }) == 0);
    }
  }
  const auto huge = [](Device d) { return arange(3, {.device = d}) + INT64_MAX - 1; };
  CHECK(integers(amax(huge(gpu) * 3)) == integers(amax(huge(Device::cpu()) * 3)));
}

TEST_CASE("a seed gives the CPU's draws") {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    CHECK(difference([&](Device d) { return rand({1001}, {dtype, d}); }) == 0);
    CHECK(difference([&](Device d) { return arange(-3, 50, 0.25, {dtype, d}); }) == 0);
  }
  CHECK(difference([](Device d) { return randn({1001}, {DType::float64, d}); }) < 1e-14);
  CHECK(difference([](Device d) { return randint(-5, 1LL << 50, {1001}, {.device = d}); }) == 0);
}

TEST_CASE("tensors larger than one grid") {
  constexpr std::int64_t size = 4'300'003;
  const Tensor counted = arange(size, {.device = gpu});
  CHECK(sum(counted + 1).item<std::int64_t>() == size * (size + 1) / 2);
  CHECK(argmax(counted).item<std::int64_t>() == size - 1);
  const Tensor pairs = counted.slice(0, 1).reshape({-1, 2});
  CHECK(sum(amin(pairs, 1)).item<std::int64_t>() == (size / 2) * (size / 2));
  const Tensor logits = zeros({1, 1}, {.device = gpu}).expand(pairs.shape());
  CHECK(cross_entropy(logits, pairs.select(1, 0) > 9).item<double>() ==
        doctest::Approx(std::log(2)));
  CHECK(has(REFUSES(ValueError, "labels[4000000] is 4000000", one_hot(counted, 4'000'000)),
            "300003 of"));
}

TEST_CASE("dense tensors, which are read in packs, give what those with odd starts do") {
  using Call = Tensor (*)(const Tensor&, const Tensor&);
  const std::vector<Call> calls = {
      [](const Tensor& x, const Tensor& w) {
        return gelu(x * w) + where(x > 0, x, x.to(DType::float32) * 2);
      },
      [](const Tensor& x, const Tensor&) { return tanh(x.flatten().slice(0, 0, 5003)); },
      [](const Tensor& x, const Tensor&) {
        return cat({sum(x, {0, 1, 2}), mean(x, -1).flatten(), sum(x).flatten()});
      },
      [](const Tensor& x, const Tensor&) {
        return cat({amax(x, 1).flatten(), amin(x, -1).flatten()});
      },
      [](const Tensor& x, const Tensor&) {
        return cat({gather(x, 3, argmax(x, 3, {.keepdim = true})).flatten(),
                    gather(x, 1, argmin(x, 1, {.keepdim = true})).flatten()});
      },
      [](const Tensor& x, const Tensor& w) { return layer_norm(x, 32, w, w); },
      [](const Tensor& x, const Tensor& w) { return rms_norm(x, 32, w); },
      [](const Tensor& x, const Tensor& w) { return group_norm(x.permute({0, 3, 1, 2}), 2, w, w); },
      [](const Tensor& x, const Tensor& w) { return group_norm(x.reshape({6, 32, -1}), 8, w, w); },
      [](const Tensor& x, const Tensor& w) {
        return batch_norm(x.permute({0, 3, 1, 2}), {}, {}, w, w, {.training = true});
      },
      [](const Tensor& x, const Tensor&) {
        return max_pool2d(x.permute({0, 3, 1, 2}), 3, {.stride = 2, .padding = 1});
      },
      [](const Tensor& x, const Tensor&) { return avg_pool2d(x.permute({0, 3, 1, 2}), 5); },
      [](const Tensor& x, const Tensor&) {
        return cat({softmax(x, -1).flatten(), log_softmax(x.reshape({-1, 21}), -1).flatten(),
                    softmax(x.reshape({-1, 3}), 1).flatten()});
      },
      [](const Tensor& x, const Tensor&) {
        return cross_entropy(x.reshape({-1, 21}),
                             arange(x.numel() / 21, {.device = x.device()}) % 21,
                             {.reduction = Reduction::none});
      }};
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::float32, 2e-5), std::pair(DType::float16, 4e-3),
        std::pair(DType::bfloat16, 3e-2)}) {
    for (std::size_t i = 0; i < 2 * calls.size(); ++i) {
      const std::int64_t start = i % 2 == 0 ? 0 : 1;
      INFO(fmt::format("call {} in {} from {}", i / 2, dtype, start));
      const auto results = [&, type = dtype](Device d) {
        constexpr std::int64_t count = std::int64_t{3} * 14 * 28 * 32;
        Tape tape;
        const Tensor x = tape.watch(((rand({count + 1}, {type, d}) - 0.5) * 4)
                                        .slice(0, start, start + count)
                                        .reshape({3, 14, 28, 32}));
        const Tensor w = tape.watch(rand({32}, {type, d}));
        const Tensor y = calls[i / 2](x, w);
        const Gradients g = tape.backward(y, {.seed = rand(y.shape(), {type, d}) - 0.5});
        return Tensors{y, g[x], g[w]};
      };
      manual_seed(5);
      const Tensors expected = results(Device::cpu());
      manual_seed(5);
      const Tensors actual = results(gpu);
      for (std::size_t k = 0; k < expected.size(); ++k)
        CHECK(error_of(actual[k], expected[k]) < tolerance);
    }
  }
}

TEST_CASE(
    "long attention is taken some queries at a time, in memory that is linear in the length") {
  const std::int64_t usual = cuda::most_scores.exchange(1);
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::float64, 1e-13), std::pair(DType::float16, 4e-3),
        std::pair(DType::bfloat16, 3e-2)}) {
    for (const bool is_causal : {false, true}) {
      CHECK(difference([&, type = dtype](Device d) {
              Tape tape;
              const Tensor x = tape.watch(randn({2, 45, 3, 2, 8}).to(type).to(d));
              const Tensors heads = unbind(x.permute({2, 0, 3, 1, 4}));
              const Tensor y = scaled_dot_product_attention(heads[0].slice(2, 6), heads[1],
                                                            heads[2], rand({39, 45}).to(d) < 0.8,
                                                            {.is_causal = is_causal});
              return cat({y.flatten(), tape.backward(sum(square(y)))[x].flatten()});
            }) < tolerance);
    }
  }
  const auto peak_for = [](std::int64_t length) {
    cuda::empty_cache();
    Tape tape;
    const Tensor x = tape.watch(ones({1, length, 2}, {.device = gpu}));
    static_cast<void>(tape.backward(sum(scaled_dot_product_attention(x, x, x))));
    return cuda::memory_stats().peak_bytes - cuda::memory_stats().allocated_bytes;
  };
  CHECK(peak_for(512) < 5 * peak_for(128));
  cuda::most_scores = usual;
}

TEST_CASE("float16 attention keeps weights and slopes that float16 could not hold") {
  const TensorOptions options = {DType::float16, gpu};
  const Tensor keys = zeros({200'000, 1}, options);
  CHECK(reals(scaled_dot_product_attention(zeros({4, 1}, options), keys, keys + 1)) ==
        reals(ones({4, 1})));
  CHECK(difference([](Device d) {
          Tape tape;
          const Tensor q = tape.watch(zeros({4, 1}, {DType::float16, d}));
          const Tensor signs = tensor({1, -1}).reshape({2, 1}).to(DType::float16).to(d);
          return tape.backward(scaled_dot_product_attention(q, signs / 1024, signs * 1024),
                               {.seed = full_like(q, 1024)})[q];
        }) == 0);
}

TEST_CASE("a batch that is too large for cuDNN to count is split") {
  const std::int64_t usual = cuda::most_for_cudnn.exchange(500);
  const std::int64_t before = cuda::passes_without_cudnn;
  for (const Shape& shape : {Shape{5, 4, 6, 8}, Shape{21, 1, 3, 3, 3}}) {
    CHECK(difference([&](Device d) {
            Tape tape;
            const Tensor x = tape.watch(rand(shape, {.device = d}));
            const Tensor w = tape.watch(
                rand(x.dim() == 4 ? Shape{4, 4, 3, 3} : Shape{1, 1, 2, 2, 2}, {.device = d}));
            const Tensor y = x.dim() == 4 ? conv2d(x, w, {.padding = 1}) : conv3d(x, w);
            const Gradients g = tape.backward(mean(square(y)));
            return cat({y.flatten(), g[x].flatten(), g[w].flatten()});
          }) < 1e-5);
  }
  CHECK((cuda::passes_without_cudnn == before) == cuda::cudnn_enabled());
  cuda::most_for_cudnn = usual;
}

TEST_CASE("a volume's sums are mended in every pass") {
  with_and_without_cudnn([] {
    for (const bool transposes : {false, true}) {
      CHECK(difference([&](Device d) {
              Tape tape;
              const Tensor plain = rand({2, 4, 4, 5, 6}, {.device = d});
              const Tensor x = tape.watch(where(plain < 0.02, NAN, plain));
              const Tensor w = tape.watch(rand({4, 2, 2, 3, 2}, {.device = d}));
              const Tensor y =
                  transposes
                      ? conv_transpose3d(x, w, {.stride = {2, 1, 3}, .padding = 1, .groups = 2})
                      : conv3d(x, w, {.stride = {2, 1, 3}, .padding = 1, .groups = 2});
              const Gradients g = tape.backward(sum(square(where(isnan(y), 0, y))));
              return cat({y.flatten(), g[x].flatten(), g[w].flatten()});
            }) < 1e-5);
    }
  });
}

TEST_CASE("more parameters than one launch holds, of mixed dtypes") {
  const auto stepped = [](Device d) {
    std::vector<Parameter> parameters;
    parameters.reserve(300);
    for (int i = 0; i < 300; ++i) {
      parameters.emplace_back(
          fmt::format("p{}", i),
          rand({i % 7 == 0 ? 9 * i : i % 5}, {i % 3 == 0 ? DType::float64 : DType::float32, d}));
    }
    optim::Adam adam(parameters, {.lr = 0.1});
    Gradients gradients;
    for (const Parameter& p : parameters) gradients.set(p, p - 2);
    adam.step(gradients);
    for (const int bad : {298, 287}) gradients.set(parameters[bad], parameters[bad] / 0);
    REFUSES(ValueError, "the gradient of p287 is not finite", adam.step(gradients));
    return cat(std::vector<Tensor>(parameters.begin(), parameters.end()));
  };
  CHECK(difference(stepped) < 1e-6);
}

TEST_CASE("convolutions that cuDNN cannot take, or that are cut into several batches") {
  with_and_without_cudnn([] {
    CHECK(difference([](Device d) {
            return conv_transpose2d(rand({2, 3, 4, 5}, {.device = d}),
                                    rand({3, 2, 2, 2}, {.device = d}),
                                    {.output_padding = 2, .dilation = 3});
          }) < 1e-5);
    CHECK(difference([](Device d) {  // Not aligned to 16 bytes.
            return conv2d(rand({2, 1, 5, 5}, {.device = d}).slice(0, 1),
                          rand({2, 1, 3, 3}, {.device = d}));
          }) < 1e-5);
  });
  const bool before = cuda::cudnn_enabled();
  cuda::set_cudnn_enabled(false);
  CHECK(difference([](Device d) {  // The columns of each image take 54 MB.
          Tape tape;
          const Tensor x = tape.watch(rand({3, 16, 66, 66}, {DType::float64, d}));
          const Tensor w = tape.watch(rand({1, 16, 11, 11}, {DType::float64, d}));
          const Gradients g = tape.backward(mean(square(conv2d(x, w, {.padding = 1}))));
          return cat({g[x].flatten(), g[w].flatten()});
        }) < 1e-12);
  cuda::set_cudnn_enabled(before);
}

TEST_SUITE_END();
