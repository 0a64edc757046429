#include "model/reader.hpp"

#include <fstream>
#include <spool/spool.hpp>

#include "model/json.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// nnU-Net keeps the spacing of `case_0000.tif` in `case.json`, with z first.
Spacing spacing_beside(const fs::path& file) {
  const std::string stem = stem_of(file);
  if (!stem.ends_with("_0000")) return {};
  const fs::path path = stem.substr(0, stem.size() - 5) + ".json";
  if (!fs::is_regular_file(path)) return {};
  const Json json = Json::parse(std::ifstream(path), nullptr, false);
  Spacing spacing;
  for (const Json& side : json.contains("spacing") ? json["spacing"] : Json::array())
    spacing.insert(spacing.begin(), side.is_number() ? side.get<double>() : 0);
  if (spacing.size() != 3 || std::ranges::min(spacing) <= 0)
    refuse(shown(path) + R"( does not give a "spacing" of three lengths)");
  return spacing;
}

Picture volume_picture(vision::Volume volume, const Layout& layout, Bands bands) {
  release_spare_memory();
  volume.voxels = reoriented(volume.voxels, layout.orientation, standard_orientation);
  release_spare_memory();
  Picture picture({.pixels = std::move(volume.voxels),
                   .is_color = volume.is_color,
                   .alpha = volume.alpha,
                   .bits = volume.bits},
                  bands);
  picture.volume = {std::move(volume.grid), layout};
  return picture;
}

/// With NaN where there is no data, so that channels need not agree on how they mark that.
Tensor with_gaps_as_nan(const Picture& picture) {
  const Tensor& pixels = picture.file.pixels;
  if (!picture.has_gaps()) return pixels;
  return build<double>(pixels.shape(), [&](std::span<double> out) {
    picture.visit([&](const auto& samples) {
      for (std::int64_t i = 0; i < std::ssize(out); ++i)
        out[i] = samples.at(i / samples.pixels, i % samples.pixels);
    });
  });
}

Picture joined(std::vector<Picture> parts) {
  Tensors planes;
  int bits = 0;
  for (Picture& part : parts) {
    planes.push_back(with_gaps_as_nan(part));
    part.file.pixels = {};
    bits = std::max(bits, part.file.bits);
  }
  const auto is_other = [&](const Tensor& t) { return t.dtype() != planes[0].dtype(); };
  const auto is_wide = [](const Tensor& t) { return element_size(t.dtype()) == 8; };
  if (std::ranges::any_of(planes, is_other)) {
    const DType common = std::ranges::any_of(planes, is_wide) ? DType::float64 : DType::float32;
    for (Tensor& plane : planes) plane = plane.to(common);
  }
  Picture whole({.pixels = cat(planes),
                 .bits = bits,
                 .orientation = parts[0].file.orientation,
                 .is_tiff = parts[0].file.is_tiff,
                 .placement = parts[0].file.placement},
                Bands::all);
  whole.volume = parts[0].volume;
  return whole;
}

}  // namespace

Layout PictureReader::stated(const vision::VolumeGrid& grid, const fs::path& file) const {
  Layout layout = Layout::of(grid);
  if (layout.spacing.empty()) layout.spacing = spacing_beside(file);
  // ImageJ says that slices are 1 unit apart unless it has been told otherwise.
  const bool is_default = grid.format == vision::VolumeFormat::imagej && grid.spacing()[2] == 1;
  if (layout.spacing.empty() || (is_default && !voxel_size.empty())) layout.spacing = voxel_size;
  return layout;
}

Picture PictureReader::picture(vision::Volume volume, const std::string& name) const {
  if (!layouts) refuse(name + " is a volume, but the model was trained on images");
  const Layout layout = layouts->completed(stated(volume.grid, ""), name);
  return volume_picture(std::move(volume), layout, bands);
}

Picture PictureReader::picture(const std::vector<fs::path>& files) const {
  std::vector<Picture> parts;
  for (const fs::path& file : files) {
    if (!layouts && vision::is_volume(file))
      refuse(shown(file) + " is a volume, but the training data are images");
    if (!layouts) {
      parts.emplace_back(vision::load_image(file), bands);
      if (parts.back().size() == parts[0].size()) continue;
      refuse(fmt::format("{} is {}, but its other channel {} is {}", shown(files[0]),
                         size_text(parts[0].size()), shown(file), size_text(parts.back().size())));
    }
    vision::Volume volume = vision::load_volume(file);
    const std::optional<Picture::Placing> first = parts.empty() ? std::nullopt : parts[0].volume;
    if (first) volume.grid = as_meant(first->grid, volume.grid);
    if (!first) {
      const Layout layout = layouts->completed(stated(volume.grid, file), shown(file));
      parts.push_back(volume_picture(std::move(volume), layout, bands));
    } else if (const auto both = disagreement(first->grid, volume.grid)) {
      refuse(fmt::format("{} has {}, but its other channel {} has {}", shown(files[0]), both->first,
                         shown(file), both->second),
             "resample the channels to one grid");
    } else {
      volume.voxels = in_order_of(*first, volume.voxels, volume.grid);
      parts.push_back(volume_picture(std::move(volume), {standard_orientation}, bands));
    }
  }
  return parts.size() == 1 ? std::move(parts[0]) : joined(std::move(parts));
}

Tensor in_order_of(const Picture::Placing& picture, const Tensor& voxels,
                   const vision::VolumeGrid& own) {
  const bool are_placed = picture.grid.has_orientation && own.has_orientation;
  const Tensor stored = are_placed ? reoriented(voxels, Layout::of(own).orientation,
                                                Layout::of(picture.grid).orientation)
                                   : voxels;
  return reoriented(stored, picture.layout.orientation, standard_orientation);
}

std::string stem_of(const std::string& path) {
  fs::path stem = fs::path(path).replace_extension();
  const bool is_gzipped = path.ends_with(".gz") || path.ends_with(".GZ");
  return is_gzipped ? stem.replace_extension() : stem;
}

}  // namespace spool::segment
