// What is chosen for a set, and what the network is then shown.

#include "training/plan.hpp"

#include "support.hpp"
#include "training/muon.hpp"
#include "training/sampler.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

using namespace segment;

std::int64_t draw(std::int64_t low, std::int64_t high) {
  return randint(low, high, {}).item<std::int64_t>();
}

const Tensor& columns() {
  static const Tensor x = arange(64).expand({64, 64});
  return x;
}
Tensor rows() { return columns().transpose(0, 1); }
Tensor block(std::int64_t top, std::int64_t left, std::int64_t height, std::int64_t width) {
  return rows() >= top && rows() < top + height && columns() >= left && columns() < left + width;
}

/// Twenty images, which are bright where `make` gives other than 0, and whose masks are `make`'s
/// values up to `classes`.
struct Set {
  Set(int classes, const std::function<Tensor()>& make) {
    manual_seed(1);
    data.classes.values = integers(arange(classes));
    data.store = std::make_unique<Store>(dir / "");
    for (int i = 0; i < 20; ++i) {
      const Tensor drawn = make().to(DType::int32);
      const Tensor pixels = (((drawn != 0) * 150) + randint(1, 20, drawn.shape())).to(DType::uint8);
      Sample& sample = data.samples.emplace_back();
      take_sample(sample, Picture({pixels.unsqueeze(0)}, Bands::all), {drawn * (drawn < classes)},
                  {}, data.store.get());
      for (Region& region : sample.regions) region.label = region.value;
    }
  }

  [[nodiscard]] Plan plan(const Choices& choices = {}, const Machine& machine = {}) const {
    return make_plan(data, Fingerprint(data), common_input(data.samples, {}), choices,
                     Start("", ""), {}, machine);
  }

  /// The flips, the turns and the positions.
  [[nodiscard]] std::string symmetries() const {
    const Settings set = plan().settings;
    return set.flip + " " + set.rotate + " " + set.position;
  }

  std::pair<Tensor, Tensor> batch(const Choices& choices, std::int64_t count, int threads = 1) {
    const Fingerprint print(data);
    const Plan chosen = plan(choices);
    const Input input = describe(chosen, data, print, common_input(data.samples, {})).input;
    data.scale_for(input);
    const Batch cut = Sampler(data, print, chosen, input).batch(0, 0, count, {}, threads);
    return {cut.images, cut.labels};
  }

  TempDir dir;
  Dataset data;
};

Tensor disc() { return square(rows() - draw(12, 52)) + square(columns() - draw(12, 52)) < 80; }

Tensor two_bars() {
  const std::int64_t top = draw(0, 44);
  const std::int64_t left = draw(0, 44);
  return block(top, left, 20, 4) + (2 * block(top, left + 16, 20, 4));
}

}  // namespace

TEST_CASE("patches are flipped and turned only where the labels allow") {
  CHECK(Set(2, disc).symmetries() == "xy xy none");
  CHECK(Set(3, two_bars).symmetries() == "y none x");
  // The bar on the right is only background.
  CHECK(Set(2, two_bars).symmetries().starts_with("y none"));
  CHECK(Set(2, [] { return rows() < draw(16, 32); }).symmetries() == "x none y");
  CHECK(Set(2, [] { return block(draw(0, 60), draw(0, 34), 4, 30); }).symmetries() ==
        "xy none none");
  const auto leaning = [] {
    return abs(rows() - columns() + draw(-9, 9)) < 3 && block(draw(0, 40), 0, 24, 64);
  };
  CHECK(Set(2, leaning).symmetries().starts_with("none none"));
}

TEST_CASE("a plan for a GPU uses its speed and its bfloat16, within its memory") {
  const Set set(2, disc);
  const Settings usual = set.plan().settings;
  CHECK(json_of(set.plan({}, {.power = 8}).settings) == json_of(usual));
  const Settings roomy = set.plan({}, {20, 80e9, true}).settings;
  CHECK(roomy.precision == "bfloat16");
  CHECK(roomy.batch > usual.batch);
  const Plan tight = set.plan({}, {20, 200e6, false});
  CHECK(tight.settings.precision == "float32");
  CHECK(tight.settings.batch < roomy.batch);
  CHECK(tight.settings.patch == roomy.patch);
  CHECK(tight.reasons.at("batch") == "what fits the GPU's 0.2 GB");
  const Settings given =
      set.plan({.batch = 40, .precision = "float32"}, {20, 200e6, true}).settings;
  CHECK(given.batch == 40);
  CHECK(given.precision == "float32");
  CHECK(given.patch[0] < roomy.patch[0]);
}

TEST_CASE("a batch is the same however many threads cut it") {
  Set set(2, disc);
  const auto [images, labels] = set.batch({}, 7);
  const auto [same_images, same_labels] = set.batch({}, 7, 3);
  CHECK(error_of(same_images, images) == 0);
  CHECK(error_of(same_labels, labels) == 0);
}

TEST_CASE("thin lines are learned at full size") {
  CHECK(Set(2, disc).plan().settings.stride == 2);
  const Settings thin =
      Set(2, [] { return rows() == draw(0, 64) || columns() == draw(0, 64); }).plan().settings;
  CHECK(thin.stride == 1);
  CHECK(thin.zoom == 1);
}

TEST_CASE("a patch keeps its labels on its pixels through every change") {
  Set set(3, two_bars);
  Choices choices = {.position = "none",
                     .patch = {{48, 32}},
                     .flip = "xy",
                     .rotate = "xy",
                     .zoom = 1,
                     .jitter = 0};
  const auto [images, labels] = set.batch(choices, 64);
  REQUIRE(images.shape() == Shape(64, 1, 32, 48));
  CHECK(all((images.select(1, 0) > 1) == (labels != 0)).item<bool>());

  choices.zoom = 2;
  const auto [zoomed, near] = set.batch(choices, 64);
  CHECK(any(near == unlabelled).item<bool>());
  CHECK(mean(((zoomed.select(1, 0) > 1.5) != (near != 0) && near != unlabelled).to(DType::float32))
            .item<double>() < 0.005);
}

TEST_CASE("the position that a patch is told is that of its pixels in the image") {
  Set set(2, [] { return columns() >= 16; });
  const auto [images, labels] = set.batch(
      {.position = "x", .patch = {{32, 32}}, .flip = "xy", .rotate = "xy", .zoom = 1}, 32);
  CHECK(all((images.select(1, 1) > -std::sqrt(3) / 2) == (labels == 1)).item<bool>());
}

TEST_CASE("a very rare class is in many patches") {
  int made = 0;
  Set set(3, [&] { return made++ == 3 ? 2 * block(50, 50, 2, 2) : 1 * disc(); });
  const auto [images, labels] = set.batch({.depth = 1, .patch = {{16, 16}}}, 200);
  CHECK(sum(any((labels == 2).flatten(1), 1)).item<int>() > 50);
}

TEST_CASE("Muon moves a filter about as far along its weak directions as along its strong ones") {
  // As a matrix of taps by outputs, the gradient is diagonal, with values from 1 to 30.
  const Tensor diagonal = eye(9, 3).transpose(0, 1).reshape({3, 1, 3, 3});
  const Parameter filters("filters", zeros({3, 1, 3, 3}));
  Muon muon(std::vector{filters});
  muon.set_lr(0.1);
  Tape tape;
  muon.step(tape.backward(sum(filters * diagonal * tensor<float>({1, -5, 30}, {3, 1, 1, 1}))));
  const Tensor expected = diagonal * tensor<float>({-0.1, 0.1, -0.1}, {3, 1, 1, 1});
  CHECK(error_of(filters.value(), expected) < 0.035);
}

TEST_SUITE_END();
