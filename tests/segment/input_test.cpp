// From a file's numbers to a network's.

#include "model/input.hpp"

#include "data/store.hpp"
#include "model/inference.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

using namespace segment;

Tensor scaled(const vision::Image& image,
              const Input& input = {.channels = 1, .scaling = Scaling::image}) {
  const Picture picture(image, Bands::all);
  return input.scaler_for(picture.channels, measure(picture, false), "it")
      .apply(picture, Box::whole(picture.size()));
}

}  // namespace

TEST_CASE("gaps, borders and hot pixels leave the scale of the rest alone") {
  manual_seed(0);
  const Tensor clean = 1000 + (30 * randn({1, 80, 80}));
  const Tensor x = arange(80).unsqueeze(0);
  const Tensor corner = x < 30 && (x < 30).transpose(0, 1);
  const Tensor specks = rand({80, 80}) < 0.01;
  const auto check_rest = [&](const Tensor& odd, const Tensor& values, vision::Image image = {}) {
    image.pixels = where(odd, values, clean);
    const Tensor found = scaled(image).squeeze(2);
    CHECK(amax(abs(found - ((clean.squeeze(0) - 1000) / 30)) * !odd).item<double>() < 0.15);
    CHECK(amax(abs(found)).item<double>() <= 12);
  };
  for (const double gap : {0.0, -9999.0, -3.4e38, 65535.0, std::nan("")})
    check_rest(corner, full({}, gap));
  check_rest(corner, full({}, 1010.0), {.pixels = {}, .no_data = 1010});
  check_rest(corner, 5000 * rand({80, 80}), {.pixels = {}, .valid = !corner});
  check_rest(x.expand({80, 80}) < 30, floor(3 * rand({80, 80})));
  check_rest(specks, 2000 + (2000 * rand({80, 80})));
  check_rest(x.expand({80, 80}) == 7, 2000 + (2000 * rand({80, 80})));
  check_rest(corner || specks, where(corner, 0.0, 60000 * rand({80, 80}) + 3000));
}

TEST_CASE("a few small objects do count in the scale") {
  const Tensor x = arange(100).unsqueeze(0);
  const Tensor pixels = (x < 10 && (x < 10).transpose(0, 1)) * 100 + randn({1, 100, 100});
  CHECK(measure(Picture({pixels}, Bands::all), false).color.deviation ==
        doctest::Approx(10).epsilon(0.06));
}

TEST_CASE("a model that uses the set's scale takes another depth, and refuses other units") {
  const Input input = {
      .channels = 1, .scaling = Scaling::set, .levels = {{100, 50, 0, 0, 200}}, .bits = 8};
  const Tensor pixels = randint(0, 200, {1, 9, 9}, {DType::int32});
  const Tensor expected = (pixels.permute({1, 2, 0}) - 100) / 50;
  CHECK(error_of(scaled({pixels.to(DType::uint8)}, input), expected) < 1e-6);
  CHECK(error_of(scaled({.pixels = pixels * 257, .bits = 16}, input), expected) < 1e-6);
  CHECK(error_of(scaled({.pixels = pixels, .bits = 16}, input), expected) < 1e-6);
  for (const int factor : {2, 16, 64}) {
    CHECK_THROWS_WITH(static_cast<void>(scaled({.pixels = pixels * factor, .bits = 16}, input)),
                      doctest::Contains("--scaling image"));
  }
  CHECK_THROWS_WITH(static_cast<void>(scaled({pixels / 255}, input)),
                    doctest::Contains("--scaling image"));
  CHECK_THROWS_WITH(static_cast<void>(scaled({pixels + 5000.0}, input)),
                    doctest::Contains("--scaling image"));
}

TEST_CASE("the store gives back what the picture would, in two axes and in three") {
  const TempDir dir;
  Store store(dir / "");
  for (const Box& box : {Box{{60, 3}, {10, 127}}, Box{{2, 15, 1}, {15, 2, 17}}}) {
    const Shape shape = box.size.size() == 2 ? Shape(2, 70, 130) : Shape(2, 17, 18, 19);
    const Tensor bytes = randint(0, 256, shape, {DType::uint8});
    const Tensor wide = bytes.to(DType::int32);
    for (const vision::Image& image : {vision::Image{bytes},
                                       {.pixels = bytes, .no_data = 7},
                                       {.pixels = wide - 99, .no_data = 7},
                                       {wide * 257},
                                       {where(bytes == 7, NAN, bytes / 3)},
                                       {bytes.to(DType::float64) + 1e12}}) {
      const Picture picture(image, Bands::all);
      const Levels levels = measure(picture, false);
      const Scaler scaler =
          Input{.channels = 2, .is_color = false, .scaling = Scaling::image}.scaler_for(
              picture.channels, levels, "");
      const Tensor places = bytes.select(0, 1).contiguous();
      const Store::Window window = store.read(store.add(picture, levels, places), box, scaler);
      CHECK(error_of(tensor(window.samples), scaler.apply(picture, box).flatten()) == 0);
      CHECK(error_of(tensor(window.places),
                     cut(places, box, Box::whole(picture.size())).flatten()) == 0);
    }
  }
}

TEST_CASE("tiles give what the whole image would, with every kind of network") {
  for (const Architecture& architecture : {Architecture{2, "", 4, 2, 1, 2},
                                           {2, "", 4, 2, 2, 1},
                                           {3, "", 2, 1, 1, 1},
                                           {2, "resnet18", 4, 1, 2, 1},
                                           {2, "resnet50", 4, 2, 1, 1}}) {
    INFO(architecture.encoder, " ", architecture.axes, " ", architecture.stride);
    const Model model({architecture,
                       {.channels = 1, .scaling = Scaling::image, .positions = {1}},
                       {{0, 1}, {}},
                       {},
                       {0}});
    const Picture picture({randn(architecture.axes == 2 ? Shape(1, 9, 150) : Shape(1, 4, 40, 5))},
                          Bands::all);
    const auto with_tile = [&](std::int64_t tile) {
      return infer(model, picture, "", {tile, true, true}).probabilities;
    };
    const Tensor whole = with_tile(0);
    CHECK(error_of(sum(whole, 0), ones(picture.size())) < 1e-6);
    CHECK(error_of(with_tile(architecture.axes == 2 ? 50 : 10), whole) < 1e-5);
  }
}

TEST_SUITE_END();
