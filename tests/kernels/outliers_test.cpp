// A pixel that is NaN, infinite or huge reaches only the sums that read it.

#include <cfloat>
#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

Tensor tested(const Tensor& t) { return t.to(DType::float32).to(devices().front()); }

struct Case {
  Shape x;
  Shape w;
  ConvOptions options;
};

/// Calls `visit(position in x, in w, in y)` for each term of a convolution with equal options along
/// every axis.
template <class Visit>
void for_each_term(const Case& c, const Shape& y, const Visit& visit) {
  const auto volume = [](const Shape& s) {
    std::int64_t size = 1;
    for (std::size_t d = 2; d < s.size(); ++d) size *= s[d];
    return size;
  };
  const std::int64_t pixels = volume(y);
  const std::int64_t taps = volume(c.w);
  const std::int64_t size = volume(c.x);
  const std::int64_t outs = c.w[0];
  const std::int64_t ins = c.w[1];
  for (std::int64_t i = 0; i < pixels * taps; ++i) {
    std::int64_t pixel = i / taps;
    std::int64_t tap = i % taps;
    std::int64_t source = 0;
    std::int64_t stride = 1;
    bool is_inside = true;
    for (std::size_t d = y.size() - 1; d >= 2;
         pixel /= y[d], tap /= c.w[d], stride *= c.x[d], --d) {
      const std::int64_t at = (pixel % y[d] * c.options.stride[0]) - c.options.padding[0] +
                              (tap % c.w[d] * c.options.dilation[0]);
      is_inside = is_inside && at >= 0 && at < c.x[d];
      source += at * stride;
    }
    for (std::int64_t filter = 0; is_inside && filter < outs * ins; ++filter) {
      const std::int64_t out = filter / ins;
      const std::int64_t in = (out / (outs / c.options.groups) * ins) + (filter % ins);
      visit((in * size) + source, (filter * taps) + (i % taps), (out * pixels) + (i / taps));
    }
  }
}

/// Sums in double, each with the sum of its terms' sizes.
struct Sums {
  explicit Sums(std::int64_t count) : values(count), sizes(count) {}

  void add(std::int64_t at, double term) {
    values[at] += term;
    sizes[at] += std::abs(term);
  }

  /// How many of `actual` differ by more than the rounding of their own terms.
  [[nodiscard]] int count_wrong(const Tensor& actual) const {
    const Reals got = reals(actual);
    int wrong = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      const bool is_right =
          std::isfinite(values[i])
              ? std::abs(got[i] - values[i]) <= 1e-5 * (sizes[i] + 1)
              : got[i] == values[i] || (std::isnan(got[i]) && std::isnan(values[i]));
      wrong += is_right ? 0 : 1;
    }
    return wrong;
  }

  Reals values;
  Reals sizes;
};

Tensor convolved(const Tensor& x, const Tensor& w, const ConvOptions& o) {
  if (x.dim() == 3) return conv1d(x, w, o);
  return x.dim() == 4 ? conv2d(x, w, o) : conv3d(x, w, o);
}

Tensor transposed(const Tensor& y, const Tensor& w, const ConvOptions& o) {
  const ConvTransposeOptions t = {o.stride, o.padding, 0, o.groups, o.dilation};
  if (y.dim() == 3) return conv_transpose1d(y, w, t);
  return y.dim() == 4 ? conv_transpose2d(y, w, t) : conv_transpose3d(y, w, t);
}

/// `t` with `value` at its first element and at one in the middle of a channel.
Tensor with_outliers(const Tensor& t, double value) {
  const Tensor positions = arange(t.numel(), {.device = t.device()}).reshape(t.shape());
  const std::int64_t plane = t.numel() / t.size(1);
  return masked_fill(t, positions == 0 || positions == t.numel() - (plane * 4 / 9) - 1, value);
}

void check_passes(const Case& c, const Tensor& x, const Tensor& w, const Tensor& y) {
  const Reals xs = reals(x);
  const Reals ws = reals(w);
  const Reals ys = reals(y);
  Sums of_x(x.numel());
  Sums of_w(w.numel());
  Sums of_y(y.numel());
  for_each_term(c, y.shape(), [&](std::int64_t i, std::int64_t j, std::int64_t k) {
    of_y.add(k, xs[i] * ws[j]);
    of_x.add(i, ys[k] * ws[j]);
    if (xs[i] != 0 && ys[k] != 0) of_w.add(j, xs[i] * ys[k]);
  });
  CHECK(of_y.count_wrong(convolved(x, w, c.options)) == 0);
  const Products forward =
      vjp([&](const Tensors& t) { return convolved(t[0], t[1], c.options); }, {x, w}, y);
  CHECK(of_y.count_wrong(forward.output) == 0);
  CHECK(of_x.count_wrong(forward.products[0]) == 0);
  CHECK(of_w.count_wrong(forward.products[1]) == 0);
  const Products back =
      vjp([&](const Tensors& t) { return transposed(t[0], t[1], c.options); }, {y, w}, x);
  CHECK(of_x.count_wrong(back.output) == 0);
  CHECK(of_y.count_wrong(back.products[0]) == 0);
  CHECK(of_w.count_wrong(back.products[1]) == 0);
}

}  // namespace

TEST_CASE("one NaN reaches nine pixels, and an infinity stays one") {
  const Tensor spot = arange(256).reshape({1, 1, 16, 16}) == 102;
  const auto with = [&](double value) {
    return conv2d(tested(masked_fill(ones({1, 16, 16, 16}), spot, value)),
                  tested(ones({16, 16, 3, 3})));
  };
  CHECK(sum(isnan(with(NAN))).item<int>() == 9 * 16);
  CHECK(sum(with(HUGE_VAL) == HUGE_VAL).item<int>() == 9 * 16);
  for (const double value : {double{NAN}, HUGE_VAL, -3e38, 1e20, -9999.0})
    CHECK(sum(with(value) == 144).item<int>() == ((14 * 14) - 9) * 16);
}

TEST_CASE("an outlier reaches only the sums that read it, in every pass of every kernel") {
  const std::vector<Case> cases = {
      {{1, 8, 11, 12}, {9, 8, 3, 3}, {.padding = 1}},  // Winograd's, with few tiles and with many
      {{1, 8, 34, 33}, {8, 8, 3, 3}, {}},
      {{1, 8, 15, 16}, {8, 8, 3, 3}, {.padding = 2, .dilation = 2}},
      {{1, 3, 4, 8, 8}, {8, 3, 3, 3, 3}, {.padding = 1}},
      {{1, 8, 3, 13, 14}, {8, 8, 3, 3, 3}, {.padding = 1}},
      {{1, 3, 9, 9}, {3, 3, 3, 3}, {.padding = 1}},  // Products
      {{1, 4, 9, 11}, {24, 4, 3, 3}, {.stride = 2, .padding = 1}},
      {{1, 6, 8, 8}, {6, 3, 2, 2}, {.stride = 2, .groups = 2}},
      {{1, 5, 6, 7}, {2, 5, 1, 1}, {}},
      {{1, 2, 19}, {5, 2, 5}, {.padding = 3, .dilation = 2}},
      {{1, 2, 5, 5, 5}, {3, 2, 3, 3, 3}, {.stride = 2, .padding = 1}},
      {{1, 5, 9, 12}, {5, 1, 3, 3}, {.padding = 1, .groups = 5}},  // Depthwise
      {{1, 3, 7, 7}, {6, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}},
      {{1, 3, 4, 4, 5}, {3, 1, 3, 3, 3}, {.padding = 1, .groups = 3}}};
  for (const Case& c : cases) {
    const Tensor x = tested(noise(c.x, 1));
    const Tensor w = tested(noise(c.w, 2) / 4);
    const Tensor y = tested(noise(convolved(x, w, c.options).shape(), 3) / 4);
    for (const double value : {double{NAN}, -HUGE_VAL, -3e38, 1e6}) {
      INFO(fmt::format("input {}, weight {}, outlier {}", c.x, c.w, value));
      check_passes(c, with_outliers(x, value), w, y);
      check_passes(c, x, w, with_outliers(y, value));
    }
  }
}

TEST_CASE("pixels without data reach no weight if their outputs have no gradient") {
  const Case c = {{1, 8, 12, 12}, {8, 8, 3, 3}, {.padding = 1}};
  const Tensor columns = arange(12);
  const Tensor y = tested(masked_fill(noise(c.x, 3), columns >= 5, 0));
  for (const double value : {double{NAN}, HUGE_VAL, -3e38})
    check_passes(c, tested(masked_fill(noise(c.x, 1), columns >= 6, value)),
                 tested(noise(c.w, 2) / 256), y);
}

TEST_CASE("nothing overflows inside a convolution whose sums do not") {
  const Tensor signs = tested(sign(noise({1, 8, 8, 8}, 1)));
  const Tensor filters = tested(sign(noise({8, 8, 3, 3}, 2)));
  const Tensor expected = round(conv2d(signs, filters));
  CHECK(error_of(conv2d(signs * 0x1p127, filters * 0x1p-100) * 0x1p-27, expected) < 1e-5);
  CHECK(error_of(conv2d(signs * 0x1p-100, filters * 0x1p127) * 0x1p-27, expected) < 1e-5);
}

TEST_CASE("Winograd's error is within the bound that the manual gives") {
  for (const std::int64_t channels : {8, 64}) {
    const Shape images = {1, channels, 16, 16};
    const Shape filters = {channels, channels, 3, 3};
    const Tensor one_tap = (arange(channels * 9).reshape({channels, 3, 3}) == 8).expand(filters);
    for (const Tensor& x : {sign(noise(images, 1)), 1 + (noise(images, 1) / 8)}) {
      for (const Tensor& w :
           {noise(filters, 2), noise(filters, 2) * one_tap, abs(noise(filters, 2))}) {
        const auto passes = [&](DType dtype) {
          const Tensor input = tested(x).to(dtype);
          return vjp([](const Tensors& t) { return conv2d(t[0], t[1], {.padding = 1}); },
                     {input, tested(w).to(dtype)}, input);
        };
        const Products got = passes(DType::float32);
        const Products exact = passes(DType::float64);
        const auto is_within = [&](const Tensor& a, const Tensor& b, const Tensor& factors) {
          const Tensor bound = 128 * FLT_EPSILON * amax(abs(x)).item<double>() * tested(factors);
          return all(abs(a - b) <= bound.unsqueeze(-1).unsqueeze(-1)).item<bool>();
        };
        CHECK(is_within(got.output, exact.output, sum(abs(w), {1, 2, 3})));
        CHECK(is_within(got.products[0], exact.products[0], sum(abs(w), {0, 2, 3})));
        CHECK(is_within(got.products[1], exact.products[1], sum(abs(x), {0, 2, 3}).unsqueeze(1)));
      }
    }
  }
}

TEST_CASE("pools and interpolation read no pixel whose weight is 0") {
  const Tensor x = tested(tensor<float>({1, 3, NAN, 5, 7, 9}, {1, 1, 6}));
  CHECK(error_of(avg_pool1d(x, 2), Reals{2, NAN, 8}) == 0);
  CHECK(error_of(adaptive_avg_pool1d(x, 3), Reals{2, NAN, 8}) == 0);
  CHECK(error_of(max_pool1d(x, 2), Reals{3, NAN, 9}) == 0);
  CHECK(error_of(interpolate(x, {.size = 6, .mode = InterpolationMode::linear}), x) == 0);
  CHECK(error_of(
            interpolate(x, {.size = 11, .mode = InterpolationMode::linear, .align_corners = true}),
            Reals{1, 2, 3, NAN, NAN, NAN, 5, 6, 7, 8, 9}) == 0);
}

TEST_SUITE_END();
