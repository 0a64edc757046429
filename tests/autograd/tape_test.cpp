#include <pthread.h>

#include <array>
#include <memory>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

Tensor number(double value) { return full({}, value, f64); }

}  // namespace

TEST_CASE("grad can be differentiated again on the same tape") {
  Tape tape;
  const Tensor x = tape.watch(number(2));
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24, 0, 0}) {
    y = tape.grad(y, x);
    CHECK(y.item<double>() == expected);
  }
}

TEST_CASE("a loss made of a derivative trains the parameters") {
  const Parameter w("w", number(3));
  Tape tape;
  const Tensor x = tape.watch(number(2));
  const Tensor du = tape.grad(w * x * x, x);  // 2wx
  const Gradients gradients = tape.backward(du * du);
  CHECK(gradients[w].item<double>() == 8 * 3 * 4);
  CHECK(gradients[x].item<double>() == 8 * 9 * 2);
}

TEST_CASE("nested derivatives do not confuse their variables") {
  // d/dx [x * d/dy (x + y)] is 1. It comes out as 2 if watch keeps the identity.
  Tape outer;
  const Tensor x = outer.watch(number(1));
  Tape inner;
  const Tensor y = inner.watch(x);
  const Tensor slope = inner.backward(x + y)[y];
  CHECK(outer.backward(x * slope)[x].item<double>() == 1);
}

TEST_CASE("every open tape records, an inner tape's backward included") {
  const Parameter w("w", number(2));
  Tape outer;
  Tape inner;
  const Tensor slope = inner.backward(pow(w, 3))[w];
  CHECK(slope.item<double>() == 12);
  CHECK(outer.backward(slope * w)[w].item<double>() == 36);
}

TEST_CASE("watch keeps a tensor's history and exposes its gradient") {
  Tape tape;
  const Tensor x = tape.watch(number(3));
  const Tensor middle = tape.watch(x * x);
  const Gradients gradients = tape.backward(5 * middle);
  CHECK(gradients[middle].item<double>() == 5);
  CHECK(gradients[x].item<double>() == 30);
}

TEST_CASE("grad takes a list, and gives zeros where there is no dependence") {
  const Parameter used("used", number(4));
  const Parameter unread("unread", ones({2}));
  Tape tape;
  const Tensor x = tape.watch(number(3));
  const Tensor other = tape.watch(ones({3}));
  const Tensor y = x * used;
  const std::vector<Tensor> g = tape.grad(y, {x, used, unread, other});
  CHECK(reals(cat({g[0].flatten(), g[1].flatten(), g[2], g[3]})) == Reals{4, 3, 0, 0, 0, 0, 0});
  CHECK(tape.grad(y, std::vector{used}).at(0).item<double>() == 3);
  CHECK(reals(tape.grad(other * 2, other, {.seed = tensor<float>({1, 2, 3})})) == Reals{2, 4, 6});
}

TEST_CASE("what was read before the tape, or is detached from a finished one, is a constant") {
  const Parameter w("w", number(3));
  const Tensor early = w;
  Tensor old;
  {
    const Tape finished;
    old = w * 1;
  }
  Tape tape;
  CHECK(tape.backward(early * old.detach() * w * w.detach())[w].item<double>() == 27);
}

TEST_CASE("the gradients of all reads add, even when the value changed between them") {
  const Parameter w("w", number(3));
  Tape tape;
  const Tensor first = w * w;
  w.assign(number(5));
  CHECK(tape.backward(first + (w * w))[w].item<double>() == 16);
}

TEST_CASE("NoGrad pauses the open tapes only") {
  Tape tape;
  const Tensor x = tape.watch(number(3));
  Tensor paused;
  {
    const NoGrad scope;
    Tape inner;
    const Tensor y = inner.watch(x);
    paused = inner.backward(y * y)[y];
  }
  CHECK(tape.size() == 1);
  CHECK(tape.backward(paused * x)[x].item<double>() == 6);
}

TEST_CASE("a zero gradient contributes exactly 0, and its own derivatives are a product's") {
  Tape tape;
  const Tensor x = tape.watch(tensor<double>({-1, 4}));
  const Tensor dx = tape.grad(sum(where(x > 0, sqrt(x), x)), x);
  CHECK(reals(dx) == Reals{1, 0.25});
  CHECK(reals(tape.grad(sum(dx), x)) == Reals{0, -1.0 / 32});
  const Tensor w = tape.watch(number(2));
  const Tensor residual = (3 * w) - 6;
  CHECK(tape.grad(tape.grad(residual * residual, w), w).item<double>() == 18);
  CHECK(tape.grad(tape.grad(square(residual), w), w).item<double>() == 18);
}

TEST_CASE("rebinding a saved tensor, or refilling a borrowed one, leaves the gradient right") {
  for (const Device device : devices()) {
    const TensorOptions here = {DType::float64, device};
    Tensor owner = full({1}, 3, here);
    const std::span buffer(owner.device_data<double>(), 1);
    const Parameter w("w", ones({1}, here));
    Tape tape;
    const Tensor x = tape.watch(arange(1, 3, here));
    Tensor y = exp(x * 0) * relu(x);
    y += 1;
    const Tensor lent = borrow(buffer, {1}, {.device = device});
    const Tensor product = lent * w;
    owner = slice_scatter(std::move(owner), full({1}, 10, here), 0, 0);
    REQUIRE(lent.item<double>() == 10);
    const Gradients gradients = tape.backward(sum(y) + product);
    CHECK(reals(gradients[x]) == Reals{1, 1});
    CHECK(reals(gradients[w]) == Reals{3});
  }
}

TEST_CASE("moves and conversions are differentiable, and integers stop gradients") {
  Tape tape;
  const Tensor x = tape.watch(tensor<float>({1.5, 2.5}));
  const Tensor moved = x.to(accelerator()).to(DType::float64);
  const Tensor g = tape.backward(sum(moved * moved.to(DType::int64)))[x];
  CHECK(g.device() == Device::cpu());
  CHECK(g.data<float>()[1] == 2);
}

TEST_CASE("backward can be restricted, and calls back at each entry that it reaches") {
  const Parameter a("a", number(2));
  const Parameter b("b", number(3));
  Tape tape;
  const Tensor left = exp(a);
  const Tensor loss = left + (b * 4);
  std::string seen;
  const auto note = [&](const EntryInfo& entry) {
    seen += fmt::format("{}={} ", entry.op, entry.gradient.item<int>());
  };
  const Gradients gradients = tape.backward(loss, {.wrt = {b}, .on_entry = note});
  CHECK(seen == "add=1 mul=1 parameter=4 ");
  REFUSES(TapeError, "a was never watched", gradients[a]);
}

TEST_CASE("a tape keeps only what its rules need, and backward frees it on the way") {
  const auto in_use = [] {
    return static_cast<double>(cpu::memory_stats().allocated_bytes) / (1 << 20);
  };
  Tape tape;
  Tensor x = tape.watch(ones({1 << 18}));
  const double start = in_use();
  for (int i = 0; i < 10; ++i) x = (x * 0.5) + 1;
  CHECK(in_use() - start < 0.5);
  for (int i = 0; i < 10; ++i) x = tanh(x);
  CHECK(in_use() - start > 8.5);
  double at_end = 0;
  const Gradients gradients =
      tape.backward(sum(x), {.on_entry = [&](const EntryInfo&) { at_end = in_use(); }});
  CHECK(at_end - start < 1.5);
}

TEST_CASE("a tape prints as a table") {
  const Parameter w("w", ones({3}));
  Tape tape;
  const int line = __LINE__ + 1;
  const Tensor loss = sum(tape.watch(ones({3})) * 2);
  const Tensor other = w * loss;
  CHECK(fmt::format("{}", tape) ==
        fmt::format(
            "open tape of 5 entries\n"
            "  %0  watch()      float32[3]  cpu  tape_test.cpp:{0}\n"
            "  %1  mul(%0, _)   float32[3]  cpu  tape_test.cpp:{0}\n"
            "  %2  sum(%1)      float32[]   cpu  tape_test.cpp:{0}\n"
            "  %3  parameter w  float32[3]  cpu  tape_test.cpp:{1}\n"
            "  %4  mul(%3, %2)  float32[3]  cpu  tape_test.cpp:{1}  saves float32[3], float32[]",
            line, line + 1));
}

TEST_CASE("misuse of a tape is refused, and leaves it usable") {
  const Parameter w("w", ones({2}));
  Tape tape({.watch_parameters = false});
  const Tensor x = tape.watch(ones({2}));
  REFUSES(TapeError, "did not record", tape.backward(sum(w)));
  REFUSES(TapeError, "watch_parameters = false", tape.grad(sum(x), w));
  REFUSES(TapeError, "has 2 elements", tape.backward(x));
  REFUSES(ShapeError, "seed must have the shape", tape.backward(x, {.seed = ones({3})}));
  REFUSES(TapeError, "never watched", tape.grad(sum(x), ones({2})));
  REFUSES(DTypeError, "only floating-point", tape.watch(arange(2)));
  const int line = __LINE__ + 1;
  const Gradients gradients = tape.backward(sum(x));
  CHECK(reals(gradients[x]) == Reals{1, 1});
  REFUSES(TapeError, fmt::format("backward at tape_test.cpp:{}", line), tape.backward(sum(x)));
  REFUSES(TapeError, "used up", tape.watch(x));
}

TEST_CASE("a live tape and its tensors belong to one thread") {
  auto tape = std::make_unique<Tape>();
  const Tensor x = tape->watch(ones({2}));
  std::thread([&] {
    REFUSES(TapeError, "open on another thread", x + 1);
    REFUSES(TapeError, "opened on another thread", tape->watch(ones({1})));
    CHECK(reals(x.detach() + 1) == Reals{2, 2});
  }).join();
  tape.reset();
  std::thread([&] { CHECK(reals(x + 1) == Reals{2, 2}); }).join();
}

namespace {

/// Records a tape of `length` ops, and differentiates and frees it, on a stack of 256 KiB.
void check_long_tape(double length, Device device) {
  std::pair job(device, length);
  const auto work = [](void* in_and_out) -> void* {
    auto& [place, value] = *static_cast<decltype(job)*>(in_and_out);
    Tape tape;
    const Tensor x = tape.watch(number(0).to(place));
    Tensor y = x;
    for (int i = 0; i < value; ++i) y = y + x;
    value = tape.backward(y)[x].item<double>();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{256} * 1024);
  pthread_t thread{};

  REQUIRE(pthread_create(&thread, &attributes, work, &job) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(job.second == length + 1);
}

}  // namespace

TEST_CASE("a long tape needs no stack") {
  for (const Device device : devices())
    check_long_tape(device == Device::cpu() ? 1e5 : 1e4, device);
}

TEST_CASE("nor does one of a million ops" * doctest::test_suite("huge") * doctest::skip()) {
  for (const Device device : devices()) check_long_tape(1e6, device);
}

TEST_SUITE_END();
