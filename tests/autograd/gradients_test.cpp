#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

/// Gradients in which `p` has the gradient `values`.
Gradients gradient_for(const Parameter& p, const Tensor& values) {
  Tape tape;
  return tape.backward(sum(p * values));
}

}  // namespace

TEST_CASE("gradients are values that add, scale, flatten and erase") {
  const Parameter a("a", zeros({2}));
  const Parameter b("b", zeros({1, 1}));
  const Gradients first = gradient_for(a, tensor<float>({1, 2}));
  Gradients total;
  total += first;
  total += first;
  total += gradient_for(b, full({1, 1}, 6.0));
  total *= 0.5;
  CHECK(reals(total.flatten({b, a})) == Reals{3, 1, 2});
  CHECK(reals(first[a]) == Reals{1, 2});
  total.erase(a);
  CHECK(total.parameters().size() == 1);
  REFUSES(TapeError, "a was never watched", total[a]);
  REFUSES(TapeError, "never watched", total[ones({1})]);
  total.set(a, ones({2}));
  CHECK(reals(total[a]) == Reals{1, 1});
  REFUSES(ShapeError, "must have the shape of a", total.set(a, ones({3})));
}

TEST_CASE("what was watched but does not reach the loss has zeros") {
  const Parameter cut("cut", ones({2}));
  Tape tape;
  const Tensor x = tape.watch(ones({2}));
  const Gradients gradients = tape.backward(sum(x * (cut * 2).detach()));
  CHECK_FALSE(gradients.contains(cut));
  CHECK(reals(gradients[cut]) == Reals{0, 0});
}

TEST_CASE("clip_norm scales the parameters' gradients jointly") {
  const Parameter a("a", zeros({1}));
  const Parameter b("b", zeros({1}, {.device = accelerator()}));
  for (const double unit : {1.0, 1e30}) {
    Gradients gradients = gradient_for(a, full({1}, 3 * unit));
    gradients += gradient_for(b, full({1}, 4 * unit, {.device = accelerator()}));
    CHECK(gradients.clip_norm(10 * unit) == doctest::Approx(5 * unit));
    CHECK(gradients[a].item<double>() == doctest::Approx(3 * unit));
    CHECK(gradients.clip_norm(1) == doctest::Approx(5 * unit));
    CHECK(gradients[a].item<double>() == doctest::Approx(0.6));
    CHECK(gradients[b].item<double>() == doctest::Approx(0.8));
    REFUSES(ValueError, "must be positive", gradients.clip_norm(0));
  }
  Gradients broken = gradient_for(a, full({1}, INFINITY));
  CHECK(std::isinf(broken.clip_norm(1)));
  CHECK(std::isinf(broken[a].item<double>()));
}

TEST_SUITE_END();
