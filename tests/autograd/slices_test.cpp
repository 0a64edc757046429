// Stepping through a sequence is linear if each step's gradient goes into one buffer in place. A
// step that made or copied a whole sequence would show in the peak memory, which `meta` counts
// exactly.

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

constexpr std::int64_t steps = 50;

Tensor sequence() { return zeros({8, steps, 16}, {.device = Device::meta()}); }

/// How many more sequences `action` holds at its peak.
double sequences_held(const std::function<void()>& action) {
  meta::reset_peak_memory_stats();
  const std::size_t before = meta::memory_stats().allocated_bytes;
  action();
  return static_cast<double>(meta::memory_stats().peak_bytes - before) / (8 * steps * 16 * 4);
}

}  // namespace

TEST_CASE("reading a sequence step by step needs one buffer for its gradient") {
  const std::vector<std::function<Tensors(const Tensor&)>> ways = {
      [](const Tensor& x) { return unbind(x, 1); }, [](const Tensor& x) { return split(x, 1, 1); }};
  for (const auto& take_apart : ways) {
    Tape tape;
    Tensor total = zeros({}, {.device = Device::meta()});
    for (const Tensor& step : take_apart(tape.watch(sequence()))) total += sum(step);
    CHECK(sequences_held([&] { static_cast<void>(tape.backward(total)); }) < 1.2);
  }
}

TEST_CASE("so does a second derivative of that") {
  Tape tape;
  const Tensor x = tape.watch(sequence());
  const Tensor scale = tape.watch(zeros({}, {.device = Device::meta()}));
  Tensor total = scale;
  for (const Tensor& step : unbind(x, 1)) total += sum(step) * scale;
  Tensor slope;
  CHECK(sequences_held([&] { slope = tape.grad(total, x); }) < 1.2);
  const Tensor seed = sequence();
  CHECK(sequences_held([&] { static_cast<void>(tape.grad(slope, scale, {.seed = seed})); }) < 1.2);
}

TEST_CASE("and so does writing one step by step") {
  Tape tape;
  const Tensor step = tape.watch(zeros({8, 1, 16}, {.device = Device::meta()}));
  Tensor buffer = sequence();
  for (std::int64_t t = 0; t < steps; ++t)
    buffer = slice_scatter(std::move(buffer), step, 1, t, t + 1);
  const Tensor total = sum(buffer);
  CHECK(sequences_held([&] { static_cast<void>(tape.backward(total)); }) < 1.2);
}

TEST_CASE("adding into a slice changes no gradient that something else holds") {
  Tape tape;
  const Tensor x = tape.watch(ones({3}, {DType::float64, devices().front()}));
  const Tensor part = x.slice(0, 1);
  const Tensor seed = ones_like(x);
  CHECK(reals(tape.backward(x + pad(part, {1, 0}), {.seed = seed})[x]) == Reals{1, 2, 2});
  CHECK(reals(seed) == Reals{1, 1, 1});
}

TEST_SUITE_END();
