#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

Tensor values(std::initializer_list<double> list) { return tensor(list).to(devices().front()); }

/// `f` of each element, out of the tape's sight.
Tensor opaquely(const Tensor& x, double (*f)(double)) {
  Reals numbers = reals(x);
  for (double& number : numbers) number = f(number);
  return tensor(numbers, x.shape(), {.device = x.device()});
}

/// Its backward uses its own output.
Tensor my_exp(const Tensor& input, bool higher_order) {
  const auto f = [](const Tensors& x) -> CustomResult {
    const Tensor y = opaquely(x[0], std::exp);
    return {{y}, [y](const Tensors& g) { return Tensors{g[0] * y}; }};
  };
  return custom_op("my_exp", {input}, f, {.higher_order = higher_order})[0];
}

/// Doubles its input, and hands back whatever it is told to.
Tensor doubled(const Tensor& input, const Tensors& gradients) {
  return custom_op("doubled", {input}, [&](const Tensors& x) -> CustomResult {
    return {{x[0] * 2}, [gradients](const Tensors&) { return gradients; }};
  })[0];
}

}  // namespace

TEST_CASE("a custom op has the gradient that it gives, and shows on the tape") {
  CHECK(gradcheck([](const Tensor& x) { return square(my_exp(x, false)); }, values({0.5, -1})));
  Tape tape;
  const Tensor x = tape.watch(values({1}));
  const Tensor y = doubled(x, {values({-7})});
  CHECK(has(to_string(tape), "doubled(%0)"));
  CHECK(tape.size() == 2);
  CHECK(reals(tape.backward(y)[x]) == Reals{-7});
}

TEST_CASE("backward runs once for several outputs, with zeros for those that were not used") {
  int calls = 0;
  const auto f = [&](const Tensors& x) -> CustomResult {
    return {{x[0] * 2, argmax(x[0]), x[0] * x[1], sum(x[0])}, [&calls, n = x[1]](const Tensors& g) {
              ++calls;
              CHECK(!g[1].defined());
              CHECK(g[2].is_contiguous());
              return Tensors{(g[0] * 2) + (g[2] * n) + g[3], {}};
            }};
  };
  Tape tape;
  const Tensor x = tape.watch(values({1, 2}));
  const Tensors y = custom_op("several", {x, values({3, 4}).to(DType::int64)}, f);
  CHECK(reals(tape.grad(sum(y[0]), x)) == Reals{2, 2});
  CHECK(reals(tape.grad(y[3], x)) == Reals{1, 1});
  CHECK(reals(tape.backward(sum(y[2]) + y[3])[x]) == Reals{4, 5});
  CHECK(calls == 3);
}

TEST_CASE("differentiating it twice throws, unless it was declared to allow that") {
  const Tensor x = values({0.5});
  const auto once = [](const Tensor& t) { return my_exp(t, false); };
  REFUSES(TapeError, "my_exp (backward): this custom op's backward is being differentiated",
          hessian(once, x));
  REFUSES(TapeError, "{.higher_order = true}", jvp(once, x, x));
  const auto often = [](const Tensor& t) { return my_exp(t, true); };
  CHECK(hessian(often, x).item<double>() == std::exp(0.5));
  CHECK(gradcheck([&](const Tensor& t) { return checkpoint(often, t); }, x, {.order = 3}));
}

TEST_CASE("a higher-order backward may use the inputs, and what ops made from them") {
  const auto my_silu = [](const Tensor& input) {
    return custom_op("my_silu", {input},
                     [](const Tensors& x) -> CustomResult {
                       const Tensor s = sigmoid(x[0]);
                       return {{x[0] * s}, [s, x](const Tensors& g) {
                                 return Tensors{g[0] * s * (1 + (x[0] * (1 - s)))};
                               }};
                     },
                     {.higher_order = true})[0];
  };
  CHECK(gradcheck(my_silu, values({0.5, -1}), {.order = 3}));
}

TEST_CASE("what a custom op is given and what it returns are checked") {
  const Tensor x = values({1, 2});
  const auto with = [&](const Tensors& gradients) {
    return grad([&](const Tensor& t) { return sum(doubled(t, gradients)); })(x);
  };
  REFUSES(ValueError, "doubled (backward): backward returned 2 gradients for 1 input",
          with({x, x}));
  REFUSES(ValueError, "no gradient for inputs[0]", with({Tensor()}));
  REFUSES(ShapeError, "backward returned float64[1]", with({values({1})}));
  REFUSES(DTypeError, "backward returned float32[2]", with({x.to(DType::float32)}));
  REFUSES(DeviceError, "for inputs[0]", with({x.to(other_than(x.device()))}));
  const auto nothing = [](const Tensors&) { return CustomResult(); };
  REFUSES(DeviceError, "inputs[0] is on",
          custom_op("mixed", {x, x.to(other_than(x.device()))}, nothing));
  REFUSES(ValueError, "returned no backward", custom_op("bare", {x}, nothing));

  const Parameter w("w", x);
  const Tape tape;
  const auto captures = [&](const Tensors& t) -> CustomResult {
    return {{t[0] * w}, [](const Tensors& g) { return g; }};
  };
  REFUSES(TapeError, "that the function captured", custom_op("forgets_w", {x}, captures));
}

TEST_CASE("a higher-order op may not capture what is watched either") {
  const Parameter w("w", ones({1}));
  Tape tape;
  const auto scale = [&](const Tensors& x) {
    return CustomResult{{x[0] * w}, [](const Tensors& g) { return g; }};
  };
  REFUSES(TapeError, "captured",
          custom_op("scale", {tape.watch(ones({1}))}, scale, {.higher_order = true}));
}

TEST_CASE("an output that its backward detaches is a constant there") {
  for (const bool detaches : {false, true}) {
    const auto f = [detaches](const Tensors& in) {
      const Tensor y = exp(in[0]);
      return CustomResult{
          {y}, [=](const Tensors& g) { return Tensors{g[0] * (detaches ? y.detach() : y)}; }};
    };
    const auto op = [&](const Tensor& x) {
      return custom_op("exp", {x}, f, {.higher_order = true})[0];
    };
    CHECK(hessian(op, zeros({})).item<double>() == (detaches ? 0 : 1));
  }
}

TEST_SUITE_END();
