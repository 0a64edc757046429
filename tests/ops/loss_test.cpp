// What the op table cannot show about losses and metrics: their edges, and their refusals.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

template <class T>
Tensor on_device(std::initializer_list<T> values, const Shape& shape) {
  return tensor(values, shape, {.device = accelerator()});
}

}  // namespace

TEST_CASE("focal loss is accurate, with its gradient, where it is tiny and where it is huge") {
  const auto losses = [](const Tensor& x) {
    return binary_focal_loss(x, ones_like(x), {.gamma = 0.5, .reduction = Reduction::none});
  };
  const Tensor x = on_device<float>({20, -200, 200}, {3});
  const auto [values, gradients] = vjp(losses, x, ones_like(x));
  CHECK(error_of(values / on_device<float>({9.35762e-14, 200, 1}, {3}), Reals{1, 1, 0}) < 1e-5);
  CHECK(error_of(gradients / on_device<float>({-1.40364e-13, -1, 1}, {3}), Reals{1, 1, 0}) < 1e-5);

  const auto sure = [](const Tensor& logits) {
    return focal_loss(logits, on_device<int>({0}, {1}), {.gamma = 0.5});
  };
  CHECK(reals(grad(sure)(on_device<float>({200, 0}, {1, 2}))) == Reals{0, 0});
}

TEST_CASE(
    "with every label ignored, or every weight that is used 0, a loss and its gradient are 0") {
  const Tensor labels = on_device<int>({1, 1}, {2});
  const Tensor hot = one_hot(labels, 2);
  const Tensor weight = on_device<float>({1, 0}, {2});
  const std::vector<std::function<Tensor(const Tensor&)>> losses = {
      [&](const Tensor& x) {
        return cross_entropy(x, labels, {.ignore_index = 1, .label_smoothing = 0.1});
      },
      [&](const Tensor& x) {
        return cross_entropy(x, labels, {.weight = weight, .label_smoothing = 0.1});
      },
      [&](const Tensor& x) { return cross_entropy(x, hot, {.ignore_index = 1}); },
      [&](const Tensor& x) { return cross_entropy(x, hot * 255, {.ignore_index = 255}); },
      [&](const Tensor& x) { return nll_loss(x, labels, {.weight = weight}); },
      [&](const Tensor& x) { return focal_loss(x, labels, {.gamma = 0.5, .ignore_index = 1}); },
      [&](const Tensor& x) { return dice_loss(sigmoid(x), labels, {.ignore_index = 1}); },
      [&](const Tensor& x) {
        return binary_focal_loss(x, full_like(x, 255), {.ignore_index = 255});
      }};
  const Tensor x = on_device<float>({-1, -2, -3, -1}, {2, 2});
  for (const auto& loss : losses) {
    CHECK(loss(x).item<double>() == 0);
    CHECK(reals(grad(loss)(x)) == Reals(4, 0));
  }
}

TEST_CASE("a class that is masked out with -inf costs nothing where the target has none of it") {
  const Tensor x = on_device<float>({0, 0, -INFINITY}, {1, 3});
  const Tensor target = on_device<float>({1, 0, 0}, {1, 3});
  for (const Tensor& loss :
       {cross_entropy(x, target), focal_loss(x, target, {.gamma = 0}),
        nll_loss(log_softmax(x, 1), target),
        kl_div(log_softmax(x, 1), target, {.reduction = Reduction::batchmean})})
    CHECK(loss.item<double>() == doctest::Approx(std::log(2)));
}

TEST_CASE("mistakes in a loss") {
  const Tensor scores = on_device<float>({2, 0}, {1, 2});
  const Tensor label = on_device<int>({0}, {1});
  REFUSES(ValueError, "nll_loss: input[0, 0] is 2, but must be a log-probability",
          nll_loss(scores, label));
  REFUSES(ValueError, "kl_div: input[0, 0] is 2", kl_div(scores, scores / 2));
  REFUSES(ValueError, "kl_div: target[0, 0] is -2", kl_div(-scores, -scores));
  REFUSES(ValueError, "target[0, 0] is 2, but must be a probability",
          cross_entropy(scores, scores));
  REFUSES(ValueError, "target[0, 0] is 255", binary_focal_loss(scores, full_like(scores, 255)));
  REFUSES(ValueError, "target[0] is -100", nll_loss(-scores, label - 100));
  REFUSES(DeviceError, "but weight is on cpu", cross_entropy(scores, label, {.weight = ones({2})}));
  REFUSES(DeviceError, "move the weight with", focal_loss(scores, label, {.weight = ones({2})}));
  REFUSES(DeviceError, "but pos_weight is on cpu",
          binary_cross_entropy_with_logits(scores, scores / 2, {.pos_weight = ones({2})}));
  REFUSES(ShapeError, "one value for each class", cross_entropy(scores, label, {.weight = label}));
  REFUSES(ValueError, "weight[1] is inf",
          cross_entropy(scores, label, {.weight = 1 / scores.flatten()}));
  REFUSES(ShapeError, "does not broadcast to input",
          binary_cross_entropy(scores / 2, scores / 2, {.weight = scores.transpose(0, 1)}));
  REFUSES(ValueError, "label_smoothing is 2", cross_entropy(scores, label, {.label_smoothing = 2}));
  REFUSES(ValueError, "gamma is -1", focal_loss(scores, label, {.gamma = -1}));
  REFUSES(ValueError, "beta is -1", smooth_l1_loss(scores, scores, {.beta = -1}));
  REFUSES(ShapeError, "use binary_focal_loss", focal_loss(scores.flatten(), scores.flatten()));
  REFUSES(ShapeError, "input is [3, 1] but target is [3]", mse_loss(ones({3, 1}), ones({3})));
  REFUSES(ShapeError, "never broadcasts", l1_loss(ones({3, 1}), ones({1, 1})));
  Tape tape;
  REFUSES(ValueError, "focal_loss applies its own",
          focal_loss(softmax(tape.watch(scores), 1), label));
  const Autocast autocast(DType::bfloat16);
  REFUSES(ValueError, "output of the softmax",
          cross_entropy(softmax(tape.watch(scores).to(DType::bfloat16), 1), label));
}

TEST_CASE("metrics count labels, or the largest of scores") {
  const Tensor target = on_device<std::uint8_t>({0, 0, 1, 1, 1, 255}, {2, 3});
  const Tensor labels = on_device<int>({0, 1, 1, 1, 2, 3}, {2, 3});
  const Tensor scores = one_hot(labels, 4).transpose(1, 2).to(DType::float16);
  for (const Tensor& prediction : {labels, scores}) {
    CHECK(metrics::accuracy(prediction, target, {.ignore_index = 255}) == 0.6);
    const Tensor confusion =
        metrics::confusion_matrix(prediction, target, 4, {.ignore_index = 255});
    CHECK(integers(confusion) == Integers{1, 1, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0});
    const CheckNumerics check;
    CHECK(metrics::accuracy(confusion) == 0.6);
    CHECK(error_of(metrics::iou(confusion), Reals{0.5, 0.5, 0, NAN}) == 0);
    CHECK(error_of(metrics::dice(confusion), Reals{2.0 / 3, 2.0 / 3, 0, NAN}) == 0);
    CHECK(metrics::mean_iou(confusion) == doctest::Approx(1.0 / 3));
    CHECK(metrics::mean_iou(confusion, {.ignore_index = 2}) == 0.5);
    CHECK(metrics::mean_dice(confusion) == doctest::Approx(4.0 / 9));
  }
  CHECK(metrics::accuracy(labels > 0, labels > 1) == 0.5);
}

TEST_CASE("a confusion matrix of uint8 labels is counted in 64 bits") {
  const Tensor labels = full({300}, 18, {DType::uint8, accelerator()});
  const Tensor confusion = metrics::confusion_matrix(labels, labels, 19);
  CHECK(confusion.dtype() == DType::int64);
  CHECK(confusion.select(0, 18).select(0, 18).item<int>() == 300);
  CHECK(sum(confusion).item<int>() == 300);
  CHECK(
      sum(metrics::confusion_matrix(labels.slice(0, 0, 0), labels.slice(0, 0, 0), 2)).item<int>() ==
      0);
}

TEST_CASE("mistakes in a metric") {
  const Tensor labels = on_device<int>({0, 2}, {2});
  const Tensor scores = on_device<float>({1, 2, NAN, 4}, {2, 2});
  REFUSES(ValueError, "prediction[1] is 2, but there are 2 classes",
          metrics::confusion_matrix(labels, labels * 0, 2));
  REFUSES(ValueError, "target[1] is 2", metrics::accuracy(nan_to_num(scores), labels));
  REFUSES(ValueError, "prediction[1, 0] is NaN", metrics::accuracy(scores, labels * 0));
  REFUSES(ShapeError, "has 2 classes, but num_classes is 3",
          metrics::confusion_matrix(scores, labels, 3));
  REFUSES(DTypeError, "prediction > 0.5", metrics::accuracy(labels / 2, labels));
  REFUSES(ShapeError, "no two classes", metrics::accuracy(scores.slice(1, 1), labels));
  REFUSES(ShapeError, "prediction is [2, 1] but target is [2]",
          metrics::accuracy(labels.unsqueeze(1), labels));
  REFUSES(DeviceError, "target is on cpu", metrics::accuracy(labels, labels.to(Device::cpu())));
  REFUSES(ValueError, "nothing was counted",
          metrics::accuracy(labels * 0, labels * 0, {.ignore_index = 0}));
  REFUSES(ValueError, "nothing was counted", metrics::mean_iou(zeros({2, 2})));
  REFUSES(ShapeError, "result of confusion_matrix", metrics::iou(labels));
}

TEST_SUITE_END();
