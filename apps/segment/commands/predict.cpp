#include <fstream>
#include <set>
#include <spool/spool.hpp>

#include "commands/commands.hpp"
#include "data/dataset_json.hpp"
#include "data/files.hpp"
#include "data/hash.hpp"
#include "data/names.hpp"
#include "model/inference.hpp"
#include "model/reader.hpp"
#include "model/text.hpp"
#include "report/progress.hpp"
#include "report/slices.hpp"
#include "training/folder.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// The files for one image. Those that are not asked for have no path.
struct Job {
  Paths files;  ///< One, or one for each channel.
  fs::path mask;
  fs::path probabilities;
  fs::path overlay;
};

/// Editors keep comments, so a comment says which pixels were written.
std::string seal_of(const Tensor& values) {
  return fmt::format("Predicted by segment: {:016x}", hash_of(values));
}

bool is_untouched(const fs::path& path, bool is_mask) {
  try {
    if (vision::is_volume(path)) {
      const vision::Volume volume = vision::load_volume(path);
      return volume.comment == seal_of(volume.voxels);
    }
    if (is_mask) {
      const vision::Mask mask = vision::read_mask(path);
      return !mask.alpha.defined() && mask.comment == seal_of(mask.values);
    }
    const vision::Image image = vision::load_image(path);
    return image.comment == seal_of(image.pixels);
  } catch (const FileError&) {
    return false;
  }
}

bool starts_with_any(const fs::path& path, std::initializer_list<std::string_view> pairs) {
  std::string start(2, '\0');
  std::ifstream(path).read(start.data(), 2);
  return std::ranges::count(pairs, start) > 0;
}

/// That of the volume's own format, unless the user has chosen another.
std::string volume_extension(const fs::path& file, const std::string& format) {
  if (!format.empty()) return format == "nifti" ? ".nii.gz" : (format == "nrrd" ? ".nrrd" : ".tif");
  const std::string own = lower(file.native().substr(stem_of(file).size()));
  if (starts_with_any(file, {"II", "MM"})) return own == ".tiff" ? own : ".tif";
  if (starts_with_any(file, {"NR"})) return ".nrrd";
  return starts_with_any(file, {"\x1f\x8b"}) ? ".nii.gz" : ".nii";
}

std::vector<Job> jobs_for(const PredictOptions& options, const Model& model) {
  const bool are_volumes = model.input.layouts.has_value();
  const bool needs_tiff = model.classes.format.bits > 16;
  if (are_volumes ? options.format == "png" : options.format.starts_with('n'))
    refuse(fmt::format("the model is for {}, which --format {} is not",
                       are_volumes ? "volumes" : "images", options.format),
           "leave it out");
  if (needs_tiff && options.format == "png")
    refuse("a PNG cannot hold this model's mask values", "leave --format out");
  std::vector<Job> jobs;
  const std::vector<std::string>& channel_files =
      options.channel_files.empty() ? model.input.channel_files : options.channel_files;
  require_trained_order(model.input, options.images, channel_files);
  for (const auto& [name, files] : find_images(options.images, channel_files)) {
    const std::string stem = fs::path(options.out) / name;
    const bool is_tiff = options.format.empty()
                             ? needs_tiff || starts_with_any(files[0], {"II", "MM"})
                             : options.format == "tiff";
    std::string extension = is_tiff ? (files[0].extension() == ".tiff" ? ".tiff" : ".tif") : ".png";
    if (are_volumes) extension = volume_extension(files[0], options.format);
    jobs.push_back(
        {files, stem + extension,
         options.probabilities ? stem + ".probabilities" + (are_volumes ? extension : ".tif") : "",
         options.overlays ? stem + ".overlay.png" : ""});
  }
  return jobs;
}

/// Predicted masks are named as true ones are, so only an untouched prediction may be replaced.
void require_replaceable(const fs::path& path, bool is_mask) {
  if (fs::exists(path) && !is_untouched(path, is_mask)) {
    refuse(
        fmt::format("{} exists, and is not an earlier prediction as it was written", shown(path)),
        "choose another --out folder, or pass --overwrite");
  }
}

void require_harmless(const std::vector<Job>& jobs, const PredictOptions& options) {
  std::set<fs::path> taken;
  for (const Job& job : jobs) {
    for (const fs::path& file : job.files) taken.insert(fs::weakly_canonical(file));
  }
  for (const Job& job : jobs) {
    for (const fs::path* path : {&job.mask, &job.probabilities, &job.overlay}) {
      if (path->empty()) continue;
      if (fs::is_directory(options.images) && is_within(*path, options.images)) {
        refuse(fmt::format("the mask {} would be among the images", shown(*path)),
               "choose an --out folder outside --images");
      }
      if (!taken.insert(fs::weakly_canonical(fs::absolute(*path))).second) {
        refuse(fmt::format("{} is an image, or would be written for two", shown(*path)),
               "choose another --out folder, or rename the image");
      }
      if (!options.overwrite) require_replaceable(*path, path != &job.probabilities);
    }
  }
}

/// Red, green and blue from 0 to 1, tinted with the colour of each class but the first, as
/// 0xRRGGBB.
void tint(const float* level, std::span<const std::uint8_t> labels, const Classes& classes,
          std::int32_t* out) {
  for (const std::uint8_t label : labels) {
    for (const int shift : {16, 8, 0}) {
      const auto own = static_cast<int>(255 * std::clamp(*level++, 0.0F, 1.0F));
      *out |= ((own + (label == 0 ? own : (classes.color(label) >> shift) & 255)) / 2) << shift;
    }
    ++out;
  }
}

/// For a volume, a sheet of its slices.
Tensor overlay_of(const Picture& picture, const Tensor& labels, const Model& model) {
  const Shape size = picture.size();
  const Scaler scaler = model.input.display_for(picture.channels, measure(picture, false));
  const auto read = [&](const Box& box) { return scaler.apply(picture, box); };
  if (picture.volume) {
    const Sheet sheet = Sheet::through(labels, picture.spacing());
    const Tensor shown = sheet.labels(labels);
    return build<std::int32_t>(shown.shape(), [&](std::span<std::int32_t> out) {
      const Tensor levels = sheet.draw(read);
      tint(levels.data<float>().data(), shown.data<std::uint8_t>(), model.classes, out.data());
    });
  }
  return build<std::int32_t>(size, [&](std::span<std::int32_t> out) {
    for (std::int64_t y = 0; y < size[0]; ++y) {
      const Tensor levels = read({{y, 0}, {1, size[1]}});
      tint(levels.data<float>().data(), labels.data<std::uint8_t>().subspan(y * size[1], size[1]),
           model.classes, &out[y * size[1]]);
    }
  });
}

/// [C, D, H, W] in the narrowest dtype, with colours as three channels.
Tensor mask_voxels(const Tensor& labels, const Classes& classes) {
  const bool is_color = classes.format.kind == vision::MaskFormat::Kind::color;
  const auto [least, most] = std::ranges::minmax(classes.values);
  if (!is_color && (least < 0 || most > 255)) return classes.to_mask(labels).values.unsqueeze(0);
  const Shape& size = labels.shape();
  return build<std::uint8_t>({is_color ? 3 : 1, size[0], size[1], size[2]},
                             [&](std::span<std::uint8_t> out) {
                               auto next = out.begin();
                               for (int shift = is_color ? 16 : 0; shift >= 0; shift -= 8) {
                                 for (const std::uint8_t label : labels.data<std::uint8_t>())
                                   *next++ = classes.values[label] >> shift;
                               }
                             });
}

/// In another format than its volume's, a mask has the spacing that the volume was taken to have.
void settle_grid(Picture::Placing& volume, const Layouts& layouts, const fs::path& file,
                 bool is_converted) {
  vision::VolumeGrid& grid = volume.grid;
  if (const std::string own = Layout::of(grid).orientation;
      !own.empty() && own != volume.layout.orientation)
    fmt::print(stderr,
               "warning: {} is stored as {}, and is not turned, since no training volume gave its "
               "orientation\n",
               shown(file), own);
  if (!is_converted || grid.has_spacing || !layouts.have_spacing) return;
  for (std::size_t i = 0; i < 3; ++i) grid.affine.at(i).at(i) = volume.layout.spacing[i];
  grid.has_spacing = true;
  grid.unit = 1;
}

void write_results(const Job& job, Picture picture, const Inference& found, const Model& model) {
  make_folder(job.mask.parent_path());
  const auto write = [&](const fs::path& path, vision::Mask mask) {
    mask.comment = seal_of(mask.values);
    path.extension() == ".png" ? vision::write_mask(path, mask)
                               : vision::write_tiff_mask(path, mask, {picture.file.placement});
  };
  if (!job.overlay.empty())
    write(job.overlay,
          {overlay_of(picture, found.labels, model), {vision::MaskFormat::Kind::color}});
  picture.file.pixels = {};
  release_spare_memory();
  if (!picture.volume) {
    write(job.mask, model.classes.to_mask(found.labels));
    if (!job.probabilities.empty())
      vision::write_tiff(job.probabilities, found.probabilities,
                         {picture.file.placement, seal_of(found.probabilities)});
    return;
  }
  const Inference stored = found.as_stored(picture);
  const Tensor mask = mask_voxels(stored.labels, model.classes);
  vision::write_volume(job.mask, {.voxels = mask,
                                  .grid = picture.volume->grid,
                                  .is_color = mask.size(0) == 3,
                                  .comment = seal_of(mask)});
  if (!job.probabilities.empty())
    vision::write_volume(job.probabilities, {.voxels = stored.probabilities,
                                             .grid = picture.volume->grid,
                                             .comment = seal_of(stored.probabilities)});
}

}  // namespace

int predict(const PredictOptions& options) {
  const Device device = chosen_device(options.device);
  const Model model = Model::load(options.model);
  model.net->to(device);
  const std::vector<Job> jobs = jobs_for(options, model);
  require_harmless(jobs, options);
  if (!model.is_finished) fmt::print("The model is from a run that has not finished.\n");

  std::size_t refused = 0;
  bool has_said_bands = false;
  Progress progress("image", std::ssize(jobs), 0, true);
  for (const Job& job : jobs) {
    std::optional<Picture> picture;
    Inference found;
    // One bad file should not cost the others their masks.
    try {
      picture = PictureReader{model.input.bands, model.input.layouts, options.voxel_size}.picture(
          job.files);
      if (picture->channels.dropped_bands && !std::exchange(has_said_bands, true))
        fmt::print("The model was trained on grey or RGB alone, so other bands are not used.\n");
      if (picture->volume)
        settle_grid(*picture->volume, model.input.layouts.value_or(Layouts()), job.files[0],
                    !options.format.empty());
      release_spare_memory();
      found = infer(model, *picture, shown(job.files[0]),
                    {options.tile, options.flips, options.probabilities});
    } catch (const std::runtime_error& error) {
      progress.end_line();
      fmt::print(stderr, "{}\n", message_of(error));
      ++refused;
    }
    release_spare_memory();
    if (picture && found.labels.defined()) write_results(job, std::move(*picture), found, model);
    progress.advance();
  }
  progress.end_line();
  fmt::print("Wrote {} of {} masks in {}\n", jobs.size() - refused, jobs.size(),
             shown(options.out));
  if (refused > 0) refuse(fmt::format("{} of the images could not be used", refused));
  return 0;
}

}  // namespace spool::segment
