// What is known of a GPU's values spares waits, and never lets a bad value by.

#include <cuda_runtime_api.h>

#include <spool/detail/foreign.hpp>

#include "core/known_values.hpp"
#include "emulator/emulator.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("emulated");

namespace {

constexpr Device gpu = Device::cuda();

std::int64_t waits_to_check(const Tensor& labels, std::optional<std::int64_t> ignored = {}) {
  const Tensor flat_labels = labels.dim() == 1 ? labels : labels.flatten();
  const Tensor logits = zeros({labels.numel(), 5}, {.device = labels.device()});
  return emulator::during([&] {
           static_cast<void>(cross_entropy(logits, flat_labels, {.ignore_index = ignored}));
         })
      .waits;
}

/// Labels of which nothing is known.
Tensor computed(const Tensor& values) { return values.to(gpu) * 1; }

}  // namespace

TEST_CASE("labels that were uploaded, drawn, found by argmax or checked need no wait") {
  const Tensor checked = computed(randint(0, 5, {4, 6}));
  CHECK(waits_to_check(checked) == 1);
  const std::vector<Tensor> sources = {checked,
                                       randint(0, 5, {4, 6}).to(gpu),
                                       randint(0, 5, {4, 6}, {DType::uint8}).to(gpu),
                                       randint(0, 5, {4, 6}, {.device = gpu}),
                                       argmax(randn({4, 5, 6}, {.device = gpu}), 1),
                                       argsort(randn({4, 5}, {.device = gpu}), 1),
                                       arange(4, {.device = gpu}).reshape({4, 1}).expand({4, 6})};
  for (const Tensor& t : sources) {
    for (const Tensor& derived :
         {t, t.slice(1, 1, 4), t.transpose(0, 1).contiguous(), t.to(DType::int32), flip(t, 0),
          cat({t, t.slice(0, 2)}), stack({t, t}), t.to(Device::cuda(1)),
          index_select(t, 0, randperm(4, {.device = gpu}))})
      CHECK(waits_to_check(derived) == 0);
  }
}

TEST_CASE("nor do those with a label to ignore, or views of a checked view") {
  for (const std::int64_t ignored : {-100, 255}) {
    const Tensor labels = tensor<std::int64_t>({0, ignored, 4, 2}).to(gpu);
    CHECK(waits_to_check(cat({labels, where(labels == 2, ignored, labels)}), ignored) == 0);
    REFUSES(ValueError, fmt::format("target[1] is {}", ignored), waits_to_check(labels));
  }
  const Tensor all = computed(tensor({9, 1, 9, 2, 9, 3}));
  const Tensor odd = all.slice(0, 1, 6, 2);
  CHECK(waits_to_check(odd) == 1);
  CHECK(waits_to_check(odd.slice(0, 1)) == 0);
  REFUSES(ValueError, "target[0] is 9", waits_to_check(all));
  REFUSES(ValueError, "target[1] is 9", waits_to_check(all.slice(0, 1, 4)));
}

TEST_CASE("what is known ends where the memory is written again") {
  const auto known = [] { return tensor<std::int64_t>({0, 1, 2}).to(gpu); };
  const Tensor nine = full({1}, 9, {.device = gpu});
  const auto overwritten = [](Tensor t, const Tensor& value) {
    static_cast<void>(waits_to_check(t));
    return slice_scatter(std::move(t), value, 0, 2);
  };
  const auto copy_nine = [&](std::int64_t* to) {
    cudaMemcpyAsync(to + 2, nine.device_data<std::int64_t>(), 8, cudaMemcpyDeviceToDevice,
                    cuda::stream(gpu));
  };
  Tensor exported = known();
  copy_nine(
      static_cast<std::int64_t*>(detail::export_tensor(exported, false, Location::current()).data));
  for (const Tensor& labels :
       {known() * tensor<std::int64_t>({1, 1, 0}).to(gpu) + tensor<std::int64_t>({0, 0, 9}).to(gpu),
        overwritten(known(), nine), overwritten(computed(known()), nine * 1),
        overwritten(computed(tensor<std::int64_t>({0, 1, 2, 3})).slice(0, 0, 3), nine),
        slice_scatter(computed(tensor<std::int64_t>({0, 1, 9})), known().slice(0, 0, 1), 0, 0, 1),
        index_add(known(), 0, known().slice(0, 2), nine - 2),
        build<std::int64_t>({3}, gpu, copy_nine), exported,
        tensor({0, 1, 265}).to(gpu).to(DType::uint8)})
    REFUSES(ValueError, "target[2] is 9", waits_to_check(labels));

  const Parameter weight("weight", ones({2}).to(gpu));
  const auto loss = [&] {
    return cross_entropy(zeros({1, 2}, {.device = gpu}), known().slice(0, 0, 1),
                         {.weight = weight});
  };
  static_cast<void>(loss());
  Gradients gradients;
  gradients.set(weight, full_like(weight, 2));
  optim::SGD({weight}, {.lr = 1}).step(gradients);
  REFUSES(ValueError, "weight[0] is -1", loss());
}

TEST_CASE("a random chain of ops never claims a range that a value is outside") {
  manual_seed(3);
  const auto pick = [](std::int64_t count) { return randint(0, count, {}).item<std::int64_t>(); };
  const auto fresh = [&] {
    const Tensor values =
        where(rand({6}) < 0.2, 100 * (pick(7) - 3), randint(-pick(3), 1 + pick(9), {6}));
    return values.to(gpu);
  };
  int claims = 0;
  Tensor t = fresh();
  for (int round = 0; round < 600; ++round) {
    switch (pick(9)) {
      case 0: t = fresh(); break;
      case 1: t = cat({t.slice(0, 3), fresh().slice(0, 3)}); break;
      case 2: t = slice_scatter(std::move(t), fresh().slice(0, 4), 0, 4); break;
      case 3: t = where(fresh() > 1, std::move(t), pick(20) - 5); break;
      case 4: t = t.to(pick(2) == 0 ? DType::uint8 : DType::boolean).to(DType::int64); break;
      case 5: t = std::move(t) + 1; break;
      case 6: t = arange(pick(5), -40, -3, {.device = gpu}).slice(0, 0, 6); break;
      case 7: t = amax(stack({t, fresh()}), 0); break;
      default: t = gather(t, 0, argsort(fresh(), 0));
    }
    for (int guess = 0; guess < 20; ++guess) {
      const detail::Range range = {-static_cast<double>(pick(4)), static_cast<double>(pick(12)),
                                   100 * (pick(7) - 3)};
      if (!detail::is_known(t, range)) continue;
      ++claims;
      for (const std::int64_t value : integers(t))
        CHECK((value == range.exempt || (static_cast<double>(value) >= range.least &&
                                         static_cast<double>(value) <= range.most)));
    }
  }
  CHECK(claims > 200);
}

TEST_CASE("a step waits once, with class weights, clipping, a scaler and weight decay") {
  for (const double max_norm : {0.0, 1e-3, 1e6}) {
    nn::Sequential net(nn::Embedding(7, 8), nn::Linear(8, 5));
    net.to(gpu);
    optim::Adam adam(net, {.weight_decay = 0.1});
    GradScaler scaler({.init_scale = 64});
    const auto step = [&] {
      Tape tape;
      const Autocast precision(DType::float16);
      const Tensor logits = net(randint(0, 7, {6}).to(gpu));
      Gradients gradients = tape.backward(scaler.scale(
          cross_entropy(logits, randint(0, 5, {6}).to(gpu), {.weight = rand({5}).to(gpu)})));
      if (max_norm > 0) {
        scaler.unscale(gradients);
        gradients.clip_norm(max_norm);
      }
      CHECK(scaler.step(adam, gradients));
    };
    step();
    CHECK(emulator::during(step).waits == 1);
  }
}

TEST_SUITE_END();
