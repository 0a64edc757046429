#include "model.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace segment {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "segment";
constexpr int format_version = 1;
/// In the order of `MaskFormat::Kind`.
constexpr std::array<std::string_view, 3> kind_names = {"gray", "palette", "color"};

/// Refuses sizes that the file's own tensors do not bear out, before a net is built from them.
void require_sizes(const StateDict& state, std::int64_t classes, std::int64_t width, int depth) {
  const auto has = [&](const std::string& key, const Shape& shape) {
    return state.contains(key) && state.at(key).shape() == shape;
  };
  const bool fits =
      classes <= 256 && depth >= 0 && depth <= 16 && has("head.weight", {classes, width, 1, 1}) &&
      has(fmt::format("down.{}.3.weight", depth), {width << depth, width << depth, 3, 3});
  if (!fits) throw std::invalid_argument("it does not match the tensors");
}

Model described_by(const Json& description, const StateDict& state) {
  const auto* kind = std::ranges::find(kind_names, description.at("mask_kind").get<std::string>());
  if (kind == kind_names.end()) throw std::invalid_argument("its mask_kind is unknown");
  const Classes classes = {description.at("values").get<std::vector<std::int32_t>>(),
                           {static_cast<vision::MaskFormat::Kind>(kind - kind_names.begin()),
                            description.at("mask_bits").get<int>(),
                            description.at("palette").get<std::vector<std::int32_t>>()}};
  const auto width = description.at("width").get<std::int64_t>();
  const auto depth = description.at("depth").get<int>();
  require_sizes(state, classes.count(), width, depth);
  return Model(classes, width, depth);
}

}  // namespace

Model::Model(Classes classes, std::int64_t width, int depth)
    : classes(std::move(classes)),
      width(width),
      depth(depth),
      net(3, this->classes.count(), width, depth) {}

void Model::save(const std::filesystem::path& path) const {
  const Json description = {
      {"format", format_version},
      {"width", width},
      {"depth", depth},
      {"values", classes.values},
      {"mask_kind", kind_names.at(static_cast<std::size_t>(classes.format.kind))},
      {"mask_bits", classes.format.bits},
      {"palette", classes.format.palette}};
  io::save(path, net.state_dict(), {.metadata = {{metadata_key, description.dump()}}});
}

Model Model::load(const std::filesystem::path& path) {
  const io::Metadata metadata = io::load_metadata(path);
  if (!metadata.contains(metadata_key))
    throw std::runtime_error(fmt::format("{} was not written by segment train", shown(path)));
  const StateDict state = io::load(path);
  const auto damaged = [&](const std::exception& cause) {
    return std::runtime_error(
        fmt::format("{} has a damaged description: {}", shown(path), cause.what()));
  };
  try {
    const Json description = Json::parse(metadata.at(metadata_key));
    if (const int format = description.at("format").get<int>(); format != format_version) {
      throw std::runtime_error(fmt::format("{} has format {}, but this segment reads format {}",
                                           shown(path), format, format_version));
    }
    Model model = described_by(description, state);
    model.net.load_state_dict(state);
    return model;
  } catch (const Json::exception& cause) {
    throw damaged(cause);
  } catch (const std::invalid_argument& cause) {
    throw damaged(cause);
  }
}

Tensor Model::predict(const Picture& picture, std::int64_t tile) const {
  // Tiles start on the grid of the poolings, and have a margin as wide as the network can see, so
  // each pixel gets what it would get in the whole image.
  const std::int64_t unit = std::int64_t{1} << depth;
  const std::int64_t margin = 7 * unit;
  const auto shortfall = [&](std::int64_t size) { return (unit - (size % unit)) % unit; };
  tile += shortfall(tile);
  Tensors bands;
  for (std::int64_t top = 0; top < picture.height(); top += tile) {
    Tensors tiles;
    for (std::int64_t left = 0; left < picture.width(); left += tile) {
      const std::int64_t above = std::min(margin, top);
      const std::int64_t before = std::min(margin, left);
      const Tensor part = picture.standardized(top - above, left - before, above + tile + margin,
                                               before + tile + margin);
      const Tensor input = pad(part, {0, shortfall(part.size(2)), 0, shortfall(part.size(1))},
                               {.mode = PadMode::replicate});
      const Tensor logits = net(input.unsqueeze(0).to(net.head.weight.device())).select(0, 0);
      const Tensor own = logits.slice(1, above, std::min(above + tile, part.size(1)))
                             .slice(2, before, std::min(before + tile, part.size(2)));
      tiles.push_back(argmax(own, 0).to(DType::uint8).to(Device::cpu()));
    }
    bands.push_back(cat(tiles, 1));
  }
  return cat(bands);
}

}  // namespace segment
