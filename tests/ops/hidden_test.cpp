// What a loss or a metric is told to ignore reaches no result and no derivative.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

using Loss = std::function<Tensor(const Tensor&)>;

Tensor tested(const Tensor& t) { return t.to(devices().front()); }

/// The loss, and then the gradients of a chain of scalars, to the third order.
Tensor derivatives(const Loss& loss, const Tensor& x) {
  const Tensor along = tested(pattern(x.shape())).to(x.dtype());
  Tensors found = {loss(x)};
  Loss f = [&](const Tensor& t) { return square(sum(loss(t))); };
  for (int order = 1; order <= 3; ++order) {
    found.push_back(grad(f)(x));
    f = [f, &along](const Tensor& t) { return sum(grad(f)(t) * along); };
  }
  return flat(found);
}

/// The last row of `x` is hidden.
void check_hides(const char* name, const Loss& loss, const Tensor& x) {
  const Tensor is_last = tested(arange(x.size(0)) == x.size(0) - 1).unsqueeze(1);
  const Tensor expected = derivatives(loss, x);
  CHECK(all(isfinite(expected)).item<bool>());
  for (const double junk : {double{NAN}, HUGE_VAL, -HUGE_VAL, 3e38, -9999.0}) {
    INFO(std::string(name), " with ", junk);
    const Tensor dirty = where(is_last, junk * tested(tensor<float>({1, -1, 1})), x);
    CHECK(error_of(derivatives(loss, dirty), expected) == 0);
  }
}

#define HIDES(input, ...) \
  check_hides(#__VA_ARGS__, [&](const Tensor& x) { return __VA_ARGS__; }, input)

}  // namespace

TEST_CASE("a loss over classes never sees a position that is ignored or has no weight") {
  const Tensor logits = tested(noise({3, 3}, 1).to(DType::float32));
  const Tensor labels = tested(tensor<int>({0, 1, 2}));
  const Tensor hot = one_hot(labels, 3);
  const Tensor marked = where(labels.unsqueeze(1) == 2, 255, hot);
  const Tensor weight = tested(tensor<float>({1, 2, 0}));
  for (const Tensor& target : {labels, hot}) {
    HIDES(logits, cross_entropy(x, target, {.ignore_index = 2}));
    HIDES(logits, cross_entropy(x, target, {.weight = weight}));
    HIDES(logits, cross_entropy(x, target, {.weight = weight, .reduction = Reduction::none}));
    HIDES(logits, cross_entropy(x, target, {.ignore_index = 2, .label_smoothing = 0.1}));
    HIDES(logits, focal_loss(x, target, {.gamma = 0.5, .ignore_index = 2}));
    HIDES(logits, focal_loss(x, target, {.weight = weight}));
    HIDES(logits - 1, nll_loss(x, target, {.ignore_index = 2}));
    HIDES(logits - 1, nll_loss(x, target, {.weight = weight}));
    HIDES(abs(logits), dice_loss(x, target, {.ignore_index = 2}));
  }
  HIDES(logits, cross_entropy(x, marked, {.ignore_index = 255}));
  HIDES(abs(logits), dice_loss(x, marked, {.squared = true, .ignore_index = 255}));
}

TEST_CASE("a binary loss never sees an element that is ignored or has no weight") {
  const Tensor p = tested(abs(noise({3, 3}, 1)).to(DType::float32));
  const Tensor weight = tested(tensor<float>({1, 2, 0}, {3, 1}));
  const Tensor yes = ones_like(p);
  HIDES(p, binary_cross_entropy(x, p, {.weight = weight}));
  HIDES(p, binary_cross_entropy(p, x, {.weight = weight}));
  HIDES(p, binary_cross_entropy_with_logits(x, p, {.weight = weight}));
  HIDES(p, binary_cross_entropy_with_logits(p, x, {.weight = weight}));
  HIDES(p, binary_cross_entropy_with_logits(x, yes, {.pos_weight = weight}));
  HIDES(p, binary_focal_loss(x, where(weight == 0, 255, p), {.ignore_index = 255}));
  HIDES(p, binary_focal_loss(x, where(weight == 0, 0, p), {.alpha = 1}));
  REFUSES(ValueError, "is NaN", binary_cross_entropy(p * NAN, p, {.weight = weight}));
}

TEST_CASE("a weight of 0 still has its gradient") {
  const Tensor x = tested(tensor<float>({3, NAN}));
  const auto loss = [&](const Tensor& weight) {
    return binary_cross_entropy_with_logits(x, zeros_like(x), {weight, Reduction::sum});
  };
  CHECK(reals(grad(loss)(zeros_like(x)))[0] == doctest::Approx(std::log1p(std::exp(3))));
}

TEST_CASE("a metric never sees the prediction at an ignored position") {
  const Tensor target = tested(tensor<int>({1, 255}));
  for (const Tensor& prediction : {tested(tensor<float>({0, 1, NAN, 0}, {2, 2})), target}) {
    CHECK(metrics::accuracy(prediction, target, {.ignore_index = 255}) == 1);
    CHECK(integers(metrics::confusion_matrix(prediction, target, 2, {.ignore_index = 255})) ==
          Integers{0, 0, 0, 1});
  }
}

TEST_SUITE_END();
