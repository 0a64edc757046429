// Each way of convolving against plain loops, in random shapes and layouts.

#include <algorithm>

#include "kernels/reference.hpp"
#include "kernels/rounds.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

void check_convolution(const Round& round, const Shape& input, const Shape& filters,
                       const ConvOptions& options) {
  INFO(fmt::format("input {}, weight {}, stride {}, padding {}, dilation {}", input, filters,
                   options.stride, options.padding, options.dilation));
  Tape tape;
  const Tensor x = tape.watch(round.random(input));
  const Tensor w = tape.watch(round.random(filters));
  const Tensor bias = round.random({filters[0]});
  const Tensor y = conv2d(x, w, bias, options);
  const Tensor g = round.random(y.shape());
  const Tensors one_by_one = tape.grad(y, {x, w}, {.seed = g});  // Recorded, so not fused.
  const Gradients gradients = tape.backward(y, {.seed = g});
  const reference::Convolved expected = reference::conv2d(x, w, bias, g, options);
  CHECK(error_of(y, expected.y) < round.tolerance);
  CHECK(error_of(gradients[x], expected.dx) < round.tolerance);
  CHECK(error_of(gradients[w], expected.dw) < round.tolerance);
  CHECK(error_of(one_by_one[0], expected.dx) < round.tolerance);
  CHECK(error_of(one_by_one[1], expected.dw) < round.tolerance);
}

Tensor conv3d_by_slices(const Tensor& x, const Tensor& w, const Tensor& bias,
                        const ConvOptions& o) {
  const Tensor padded = pad(x, {0, 0, 0, 0, o.padding[0], o.padding[0]});
  const auto last_two = [](const Dims& d) { return d.size() == 1 ? d : Dims(d[1], d[2]); };
  const ConvOptions planar = {last_two(o.stride), last_two(o.padding), last_two(o.dilation),
                              o.groups};
  Tensors slices;
  for (std::int64_t z = 0; z + (o.dilation[0] * (w.size(2) - 1)) < padded.size(2);
       z += o.stride[0]) {
    Tensor total = bias.reshape({-1, 1, 1});
    for (std::int64_t tap = 0; tap < w.size(2); ++tap)
      total = total + conv2d(padded.select(2, z + (tap * o.dilation[0])), w.select(2, tap), planar);
    slices.push_back(total);
  }
  return stack(slices, 2);
}

void check_volumes(const Round& round, const Shape& input, const Shape& filters,
                   const ConvOptions& o) {
  const Tensor x = round.random(input);
  const Tensor w = round.random(filters);
  const Tensor bias = round.random({w.size(0)});
  const auto whole = [&](const Tensors& t) { return conv3d(t[0], t[1], t[2], o); };
  const auto by_slices = [&](const Tensors& t) { return conv3d_by_slices(t[0], t[1], t[2], o); };
  const Tensor y = whole({x, w, bias});
  const Tensor g = round.random(y.shape());
  const auto exact = [](const Tensor& t) { return t.to(Device::cpu()).to(DType::float64); };
  const Products expected = vjp(by_slices, {exact(x), exact(w), exact(bias)}, exact(g));
  const Products actual = vjp(whole, {x, w, bias}, g);
  CHECK(error_of(y, expected.output) < round.tolerance);
  for (const int i : {0, 1}) {
    CHECK(error_of(actual.products[i], expected.products[i]) < round.tolerance);
    const auto of_one = [&](const Tensors& t) {
      return whole({i == 0 ? t[0] : x, i == 1 ? t[0] : w, bias});
    };
    CHECK(error_of(vjp(of_one, Tensors{i == 0 ? x : w}, g).products[0], expected.products[i]) <
          round.tolerance);
  }
}

Dims three_between(std::int64_t least, std::int64_t most) {
  return {between(least, most), between(least, most), between(least, most)};
}

}  // namespace

TEST_CASE("Winograd convolution, in all three passes") {
  for_each_round(60, [](const Round& round) {
    const std::int64_t in = between(8, 70);
    check_convolution(round, {between(1, 3), in, 2 + size_to(34), 2 + size_to(34)},
                      {size_to(70), in, 3, 3}, {.padding = pair_between(0, 3)});
  });
}

TEST_CASE("Winograd convolution with dilation, whose tiles interleave") {
  for_each_round(30, [](const Round& round) {
    const std::int64_t in = between(8, 40);
    check_convolution(round, {between(1, 2), in, 10 + size_to(40), 10 + size_to(40)},
                      {size_to(40), in, 3, 3},
                      {.padding = pair_between(0, 12), .dilation = pair_between(1, 5)});
  });
}

TEST_CASE("Winograd convolution with many channels") {
  for_each_round(6, [](const Round& round) {
    const std::int64_t in = between(65, 130);
    check_convolution(round, {1, in, between(3, 50), between(20, 30)},
                      {between(100, 400), in, 3, 3}, {.padding = 1});
  });
}

TEST_CASE("Winograd convolution with many filters and a handful of tiles") {
  if (devices().front() != Device::cpu()) return;
  for_each_round(4, [](const Round& round) {
    const std::int64_t in = between(256, 270);
    check_convolution(round, {1, in, between(3, 8), between(3, 8)}, {272, in, 3, 3},
                      {.padding = 1});
  });
}

TEST_CASE("Winograd convolution with many filters and several blocks of tiles") {
  if (devices().front() != Device::cpu()) return;
  for_each_round(1, [](const Round& round) {
    check_convolution(round, {1, 260, 33, 29}, {254, 260, 3, 3}, {.padding = 1});
  });
}

TEST_CASE("convolution to a single pixel, whose transpose spreads it") {
  for_each_round(20, [](const Round& round) {
    const ConvOptions options = {.stride = pair_between(1, 3), .padding = pair_between(0, 1)};
    const Dims kernel = pair_between(3, 5);
    const auto side = [&](int axis) {
      return kernel[axis] - (2 * options.padding[axis]) + between(0, options.stride[axis] - 1);
    };
    check_convolution(round, {2, 5, side(0), side(1)}, {size_to(20), 5, kernel[0], kernel[1]},
                      options);
  });
}

TEST_CASE("convolution by windows side by side, whose transpose is one product for each row") {
  for_each_round(30, [](const Round& round) {
    const Dims kernel = pair_between(1, 4);
    const std::int64_t in = size_to(24);
    check_convolution(round, {2, in, kernel[0] + size_to(12), kernel[1] * size_to(12)},
                      {size_to(40), in, kernel[0], kernel[1]},
                      {.stride = {between(1, 4), kernel[1]}, .padding = {between(0, 2), 0}});
  });
}

TEST_CASE("every other convolution, in all three passes") {
  for_each_round(200, [](const Round& round) {
    const ConvOptions options = {pair_between(1, 3), pair_between(0, 3), pair_between(1, 3),
                                 between(0, 1) == 0 ? 1 : between(2, 5)};
    const Shape filters = {options.groups * size_to(40), size_to(24), between(1, 5), between(1, 5)};
    const auto side = [&](int axis) {
      return std::max<std::int64_t>(
                 ((filters[2 + axis] - 1) * options.dilation[axis]) - (2 * options.padding[axis]),
                 0) +
             size_to(30);
    };
    check_convolution(round, {between(1, 3), filters[1] * options.groups, side(0), side(1)},
                      filters, options);
  });
}

TEST_CASE("depthwise convolution, in all three passes") {
  for_each_round(40, [](const Round& round) {
    const ConvOptions options = {pair_between(1, 3), pair_between(0, 3), pair_between(1, 2),
                                 1 + size_to(70)};
    check_convolution(round, {between(1, 3), options.groups, 8 + size_to(40), 8 + size_to(40)},
                      {options.groups, 1, between(1, 5), between(1, 5)}, options);
  });
}

TEST_CASE("convolution of volumes is a sum of those of their slices") {
  for_each_round(30, [](const Round& round) {
    const ConvOptions o = {three_between(1, 3), three_between(0, 3), three_between(1, 2),
                           size_to(20)};
    const auto channels = [&] { return o.groups > 4 ? 1 : size_to(20); };
    const Shape filters = {o.groups * channels(), channels(), between(1, 3), between(1, 3),
                           between(1, 3)};
    check_volumes(
        round, {between(1, 2), filters[1] * o.groups, between(5, 6), between(5, 9), between(5, 30)},
        filters, o);
  });
}

TEST_CASE("convolution of volumes by Winograd's ring, with large slices or several small ones") {
  for_each_round(devices().front() == Device::cpu() ? 50 : 2, [](const Round& round) {
    const std::int64_t spread = between(1, 2);
    // The taps of 16 channels are merged.
    const auto channels = [] { return between(0, 2) == 0 ? 16 : 7 + size_to(66); };
    const std::int64_t ins = channels();
    const Shape input =
        between(0, 1) == 0
            ? Shape(between(1, 3), ins, between(5, 13), between(9, 12), between(7, 16))
            : Shape(between(1, 2), ins, between(5, 6), between(17, 22), between(17, 30));
    check_volumes(round, input, {channels(), ins, between(1, 5), 3, 3},
                  {1, three_between(0, 2), {1, spread, spread}});
  });
}

TEST_CASE("padding that is far larger than the image is not written out") {
  if (devices().front() != Device::cpu()) return;
  const Tensor y = conv2d(full({1, 1, 1, 1}, 2.0F), ones({1, 1, 3, 3}), {},
                          {.padding = 1 << 24, .dilation = 1 << 24});
  CHECK(reals(y) == Reals{2});
  const Dims deep = {1 << 24, 1, 1};
  const Tensor one = ones({1, 1, 1, 98, 98});
  const Products back =
      vjp([&](const Tensors& t) { return conv3d(t[0], t[1], {}, {1, deep, deep}); },
          {2 * one, ones({1, 1, 3, 1, 1})}, ones({1, 1, 1, 100, 100}));
  CHECK(reals(back.products[1]) == Reals{0, 2 * 98 * 98, 0});
}

TEST_CASE("convolution with a few filters for each channel") {
  for_each_round(20, [](const Round& round) {
    const ConvOptions options = {pair_between(1, 2), pair_between(0, 2), pair_between(1, 2),
                                 1 + size_to(20)};
    check_convolution(round, {2, options.groups, 5 + size_to(20), 5 + size_to(20)},
                      {options.groups * between(2, 5), 1, between(1, 3), between(1, 3)}, options);
  });
}
