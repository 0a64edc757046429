#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

Tensor values(std::initializer_list<double> list) { return tensor(list).to(devices().front()); }
Tensor number(double value) { return values({value}).reshape({}); }

/// Its Jacobian at (2, 3) is [[3, 2], [4, 0], [0, 1]].
Tensor three_of_two(const Tensor& x) {
  return stack({prod(x), square(x.select(0, 0)), x.select(0, 1)});
}

}  // namespace

TEST_CASE("grad nests to any order, and passes further arguments along") {
  const auto power = [](const Tensor& x, int n) { return pow(x, n); };
  CHECK(grad(power)(number(2), 5).item<double>() == 80);
  CHECK(grad(grad(grad(grad(power))))(number(2), 5).item<double>() == 240);
  CHECK(reals(grad([](const Tensor&) { return number(1); })(values({1, 2}))) == Reals{0, 0});
}

TEST_CASE("an inner derivative does not mistake a captured variable for its own") {
  const auto outer = [](const Tensor& x) {
    return x * grad([&](const Tensor& y) { return x + y; })(x);
  };
  CHECK(grad(outer)(number(1)).item<double>() == 1);
  const auto mixed = [](const Tensor& x) {
    return grad([&](const Tensor& y) { return x * y * y; })(x);
  };
  CHECK(grad(mixed)(number(3)).item<double>() == 12);
}

TEST_CASE("vjp, jvp and jacobian agree with arithmetic") {
  const Tensor x = values({2, 3});
  const auto [output, pulled] = vjp(three_of_two, x, values({1, 10, 100}));
  CHECK(reals(output) == Reals{6, 4, 3});
  CHECK(reals(pulled) == Reals{43, 102});
  CHECK(reals(jvp(three_of_two, x, values({1, 10})).product) == Reals{23, 4, 10});
  CHECK(error_of(jacobian(three_of_two, x), values({3, 2, 4, 0, 0, 1}).reshape({3, 2})) == 0);
  CHECK(jacobian([](const Tensor& t) { return t.slice(0, 0, 0); }, x).shape() == Shape(0, 2));
  CHECK(reals(jvp([](const Tensor& t) { return t; }, x, x).product) == Reals{2, 3});
}

TEST_CASE("a function may take a list, or its tensors one by one, and integers among them") {
  const Tensors x = {values({2, 3}), values({1, 4}).to(DType::int64), number(5)};
  const auto one_by_one = [](const Tensor& a, const Tensor& n, const Tensor& b) {
    return sum(square(a) * n * b);
  };
  const auto as_a_list = [&](const auto& list) { return one_by_one(list[0], list[1], list[2]); };
  const Tensors slopes = jacobian(one_by_one, x);
  CHECK(reals(slopes[0]) == Reals{20, 120});
  CHECK(!slopes[1].defined());
  CHECK(reals(vjp(as_a_list, x, number(1)).products[2]) == Reals{40});
  CHECK(reals(jvp(as_a_list, x, {values({1, 0}), {}, number(1)}).product) == Reals{60});
  const std::vector<Tensors> blocks = hessian(one_by_one, x);
  CHECK(reals(blocks[0][0]) == Reals{10, 0, 0, 40});
  CHECK(reals(blocks[2][0]) == Reals{4, 24});
  CHECK(reals(blocks[2][2]) == Reals{0});
  CHECK(gradcheck([](const Tensors& list) { return exp(list[0]); }, {x[0]}));
}

TEST_CASE("the Hessian of (3w - 6)^2 at its minimum is 18, by every route") {
  const auto f = [](const Tensor& w) { return square((3 * w) - 6); };
  const Tensor w = number(2);
  CHECK(hessian(f, w).item<double>() == 18);
  CHECK(grad(grad(f))(w).item<double>() == 18);
  CHECK(jvp(grad(f), w, number(1)).product.item<double>() == 18);
  CHECK(grad([&](const Tensor& t) { return jvp(f, t, number(1)).product; })(w).item<double>() ==
        18);
  CHECK(jacobian([&](const Tensor& t) { return jacobian(f, t); }, w).item<double>() == 18);
}

TEST_CASE("a branch that is not taken spoils no derivative") {
  const auto f = [](const Tensor& x) { return sum(where(x > 0, sqrt(x), x)); };
  const Tensor x = values({-1, 4});
  CHECK(reals(grad(f)(x)) == Reals{1, 0.25});
  CHECK(jvp(f, x, values({1, 1})).product.item<double>() == 1.25);
  CHECK(reals(hessian(f, x)) == Reals{0, 0, 0, -0.03125});
}

TEST_CASE("a tape trains through a transform") {
  const Parameter w("w", number(3));
  Tape tape;
  const Tensor slope = grad([&](const Tensor& x) { return w * w * square(x); })(number(5));
  CHECK(slope.item<double>() == 90);
  CHECK(tape.backward(slope)[w].item<double>() == 60);
}

TEST_CASE("no transform changes the training mode") {
  struct Witness : nn::Layer {
    Tensor forward(Tensor x) const override { return sum(square(x)) * (training() ? 1 : 0); }
  } const layer;
  const Tensor x = values({1});
  const auto results = [&] {
    CHECK(gradcheck(layer, x));
    return reals(
        cat({grad(layer)(x), vjp(layer, x, number(1)).product, jvp(layer, x, x).product.flatten(),
             jacobian(layer, x), hessian(layer, x).flatten(), checkpoint(layer, x).flatten() * 2}));
  };
  CHECK(results() == Reals(6, 0));
  const optim::SGD sgd({Parameter("w", x)});
  const Tape tape;
  CHECK(results() == Reals(6, 2));
  const NoGrad pause({.training = true});
  CHECK(results() == Reals(6, 2));
}

TEST_CASE("gradcheck says which derivative is wrong, and of which order") {
  const Tensor x = values({1, 2});
  const auto half_cut = [](const Tensor& t) {
    return stack({t.select(0, 0), t.select(0, 1) * t.select(0, 1).detach()});
  };
  REFUSES(ValueError,
          "the derivative of output[1] by input 0 at [1] is 2, but finite differences give 4",
          gradcheck(half_cut, x));
  CHECK(!gradcheck(half_cut, x, {.raise_exception = false}));
  const auto flat_slope = [](const Tensor& t) { return (2 * t * t.detach()) - square(t.detach()); };
  CHECK(gradcheck(flat_slope, x));
  REFUSES(ValueError, "(of order 2)", gradcheck(flat_slope, x, {.order = 2}));
  CHECK(!gradcheck([](const Tensor& t) { return sqrt(-t); }, x, {.raise_exception = false}));
  CHECK(gradcheck([](const Tensor& t) { return sin(t); }, x, {.order = 3}));
}

TEST_CASE("misuse of a transform is refused at the user's line") {
  const Tensor x = values({2, 3});
  REFUSES(ShapeError, "grad: the function's output has 3 elements", grad(three_of_two)(x));
  REFUSES(ShapeError, "v must have the shape of the output", vjp(three_of_two, x, x));
  REFUSES(DeviceError, "v must be on the device of its input",
          jvp(three_of_two, x, x.to(other_than(x.device()))));
  REFUSES(DTypeError, "input is int64", jacobian(three_of_two, x.to(DType::int64)));
  REFUSES(DTypeError, "output is int64", jacobian([](const Tensor& t) { return argmax(t); }, x));
  REFUSES(ValueError, "takes 1 tensor, but was given 2", hessian(three_of_two, {x, x}));
  REFUSES(DTypeError, "too coarse", gradcheck(three_of_two, x.to(DType::float32)));
  const nn::Linear layer(5, 1);
  REFUSES(ShapeError, "Linear", jacobian(layer, ones({2})));
  REFUSES(ShapeError, "Linear", checkpoint(layer, ones({2})));
}

TEST_SUITE_END();
