// `segment export` computes in ops what `predict` computes in loops. These hold the two together.

#include <cmath>
#include <filesystem>
#include <spool/segment.hpp>

#include "model/model.hpp"
#include "onnx/exchange.hpp"
#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

using namespace spool::segment;

/// Writes a model whose fresh weights are large enough to show any change in its input.
void write_model(const TempDir& dir, const Architecture& architecture, const Input& input) {
  const Model model(Description{architecture, input, {{0, 1, 255}, {}}});
  for (const Parameter& weight : model.net->parameters()) {
    if (weight.dim() > 1 && architecture.encoder.empty()) weight.assign(weight * 2.5);
  }
  model.save(dir / "model.safetensors");
}

Tensor probabilities_of(const TempDir& dir, const Tensor& image) {
  const Predictor predictor(dir / "model.safetensors", {.probabilities = true});
  if (image.dim() == 4) return predictor.predict(image).probabilities;
  return predictor.predict(vision::Image{.pixels = image, .is_color = image.size(0) == 3})
      .probabilities;
}

/// Each image is run beside its mirror image, as a batch.
void check_same(const TempDir& dir, const std::string& name, const Tensors& images) {
  INFO(name);
  check_succeeds(dir, "export --model model.safetensors --out model.onnx", "probabilities");
  const onnx::Model model = onnx::load(dir / "model.onnx");
  const char* const kept = std::getenv("SPOOL_ONNX_WRITTEN");
  if (kept != nullptr)
    write_file(fmt::format("{}/segment {}.onnx", kept, name), read_file(dir / "model.onnx"));
  for (std::size_t k = 0; k < images.size(); ++k) {
    INFO("image ", k);
    const Tensor other = flip(images[k], -1);
    const Tensor batch = stack({images[k], other});
    const Tensor expected = stack({probabilities_of(dir, images[k]), probabilities_of(dir, other)});
    CHECK(error_of(model({batch})[0], expected) < 1e-4);
    if (kept != nullptr)
      io::save(fmt::format("{}/segment {}.{}.safetensors", kept, name, k),
               {{"input0", batch}, {"output0", expected}});
  }
}

Tensor scene(const Shape& shape) {
  return round(100 + (20 * randn(shape)) + (60 * (arange(shape[-1]) > shape[-1] / 3)));
}

/// Images with all that the levels leave out.
Tensors odd_scenes(std::int64_t channels) {
  const Tensor large = scene({channels, 210, 333});
  const Tensor spots = rand(large.shape());
  const Tensor framed =
      pad(scene({channels, 41, 50}), {9, 9, 7, 7}) + randint(0, 3, {channels, 55, 68});
  return {scene({channels, 37, 29}),
          where(spots < 0.002, 9000 * (1 + spots), where(spots > 0.99, NAN, large)), framed,
          full({channels, 5, 1}, 7.0), scene({1, 20, 20}).expand({channels, 20, 20})};
}

const Architecture flat_net = {.width = 4, .depth = 2};
const Architecture deep_net = {
    .axes = 3, .width = 4, .depth = 2, .waits = {1, 0, 0}, .halvings = {1, 2, 2}};

}  // namespace

TEST_CASE("an exported model gives what predict gives, under each scaling") {
  const TempDir dir;
  write_model(dir, flat_net, {.scaling = Scaling::image});
  check_same(dir, "colour", odd_scenes(3));
  write_model(dir, {.width = 4, .depth = 1, .stride = 2},
              {.channels = 2, .is_color = false, .scaling = Scaling::image, .positions = {0, 1}});
  check_same(dir, "bands", odd_scenes(2));
  write_model(dir, flat_net, {.channels = 1, .is_color = false, .scaling = Scaling::plain});
  check_same(dir, "plain", odd_scenes(1));
  write_model(dir, {.encoder = "resnet18", .width = 4, .depth = 2, .stride = 2},
              {.scaling = Scaling::image});
  check_same(dir, "resnet", {scene({3, 37, 29})});

  write_model(dir, flat_net,
              {.channels = 1,
               .is_color = false,
               .scaling = Scaling::set,
               .levels = {{.mean = 130, .deviation = 35, .low = 20, .high = 240}}});
  check_same(dir, "set", {scene({1, 37, 29})});
  const onnx::Model model = onnx::load(dir / "model.onnx");
  CHECK(model.metadata().at("mask_values") == "[0,1,255]");
  REFUSES(ValueError, "not in the units of the training images",
          model({scene({1, 1, 37, 29}) * 257}));
}

TEST_CASE("an exported model of volumes turns and resamples them as predict does") {
  const TempDir dir;
  Input input = {
      .channels = 2,
      .is_color = false,
      .scaling = Scaling::ct,
      .positions = {0},
      .windows =
          {{.channel = 1, .low = 60, .high = 190, .mean = 130, .deviation = 30, .upper = 190}},
      .layouts = Layouts{true, true, {"PIR", {0.7, 2.3, 1}}},
      .spacing = {1, 1.1, 1.5}};
  write_model(dir, deep_net, input);
  check_same(dir, "volume", {scene({2, 9, 12, 21}), scene({2, 33, 5, 139})});

  input.layouts->usual.spacing = {};
  write_model(dir, deep_net, input);
  check_fails(dir, "export --model model.safetensors --out model.onnx", "pass --voxel-size");
  check_fails(
      dir, "export --model model.safetensors --out model.onnx --voxel-size 1,1,1 --orientation RRS",
      "three letters");
  check_succeeds(dir, "export --model model.safetensors --out model.onnx --voxel-size 1,1,1",
                 "point PIR, with voxels of 1x1x1");
}

TEST_CASE("export replaces only its own files") {
  const TempDir dir;
  write_model(dir, flat_net, {});
  const std::string before = read_file(dir / "model.safetensors");
  check_fails(dir, "export --model model.safetensors --out model.safetensors", "pass --overwrite");
  CHECK(read_file(dir / "model.safetensors") == before);
  check_fails(dir, "export --model model.safetensors --out a.onnx --voxel-size 1,1,1",
              "are for volumes");
}

TEST_SUITE_END();
