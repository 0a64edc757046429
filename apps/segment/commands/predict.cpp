#include <fstream>
#include <set>
#include <spool/spool.hpp>

#include "commands/commands.hpp"
#include "data/files.hpp"
#include "data/hash.hpp"
#include "model/inference.hpp"
#include "model/text.hpp"
#include "report/progress.hpp"
#include "training/folder.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// The files for one image. Those that are not asked for have no path.
struct Job {
  fs::path image;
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

bool starts_as_tiff(const fs::path& path) {
  std::string start(2, '\0');
  std::ifstream(path).read(start.data(), 2);
  return start == "II" || start == "MM";
}

std::vector<Job> jobs_for(const PredictOptions& options, const Classes& classes) {
  const bool needs_tiff = classes.format.bits > 16;
  if (needs_tiff && options.format == "png")
    refuse("a PNG cannot hold this model's mask values", "leave --format out");
  std::vector<Job> jobs;
  for (const auto& [name, path] : find_images(options.images)) {
    const std::string stem = fs::path(options.out) / name;
    const bool is_tiff =
        options.format.empty() ? needs_tiff || starts_as_tiff(path) : options.format == "tiff";
    jobs.push_back({path,
                    stem + (is_tiff ? (path.extension() == ".tiff" ? ".tiff" : ".tif") : ".png"),
                    options.probabilities ? stem + ".probabilities.tif" : "",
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
  for (const Job& job : jobs) taken.insert(fs::weakly_canonical(job.image));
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

/// The picture, tinted with the colour of each class but the first, as 0xRRGGBB.
Tensor overlay_of(const Picture& picture, const Tensor& labels, const Classes& classes) {
  const Shape size = picture.size();
  const Scaler scaler = Scaler::for_display(picture.channels, measure(picture, false));
  return build<std::int32_t>(size, [&](std::span<std::int32_t> out) {
    Box::whole(size).for_each_line([&](const Shape& point) {
      Box line = {point, filled(size.size(), 1)};
      line.size[-1] = size[-1];
      const Tensor scaled = scaler.apply(picture, line);
      const float* level = scaled.data<float>().data();
      const std::uint8_t* const label = labels.data<std::uint8_t>().data();
      for (std::int64_t i = offset_of(point, size), end = i + size[-1]; i < end; ++i) {
        for (const int shift : {16, 8, 0}) {
          const auto own = static_cast<int>(255 * std::clamp(*level++, 0.0F, 1.0F));
          const int tint = label[i] == 0 ? own : (classes.color(label[i]) >> shift) & 255;
          out[i] |= ((own + tint) / 2) << shift;
        }
      }
    });
  });
}

void write_results(const Job& job, const Picture& picture, const Inference& found,
                   const Classes& classes) {
  make_folder(job.mask.parent_path());
  const auto write = [&](const fs::path& path, vision::Mask mask) {
    mask.comment = seal_of(mask.values);
    path.extension() == ".png" ? vision::write_mask(path, mask)
                               : vision::write_tiff_mask(path, mask, {picture.file.placement});
  };
  write(job.mask, classes.to_mask(found.labels));
  if (!job.overlay.empty())
    write(job.overlay,
          {overlay_of(picture, found.labels, classes), {vision::MaskFormat::Kind::color}});
  if (!job.probabilities.empty())
    vision::write_tiff(job.probabilities, found.probabilities,
                       {picture.file.placement, seal_of(found.probabilities)});
}

}  // namespace

int predict(const PredictOptions& options) {
  const Device device = chosen_device(options.device);
  const Model model = Model::load(options.model);
  model.net->to(device);
  const std::vector<Job> jobs = jobs_for(options, model.classes);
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
      vision::Image image = vision::load_image(job.image);
      const std::int64_t bands = image.pixels.size(0) - (image.alpha ? 1 : 0);
      picture.emplace(std::move(image), model.input.bands);
      if (picture->channels.count < bands && !picture->channels.was_triple &&
          !std::exchange(has_said_bands, true))
        fmt::print("The model was trained on grey or RGB alone, so other bands are not used.\n");
      release_spare_memory();
      found = infer(model, *picture, shown(job.image),
                    {options.tile, options.flips, options.probabilities});
    } catch (const std::runtime_error& error) {
      progress.end_line();
      fmt::print(stderr, "{}\n", message_of(error));
      ++refused;
    }
    release_spare_memory();
    if (picture && found.labels.defined()) write_results(job, *picture, found, model.classes);
    progress.advance();
  }
  progress.end_line();
  fmt::print("Wrote {} of {} masks in {}\n", jobs.size() - refused, jobs.size(),
             shown(options.out));
  if (refused > 0) refuse(fmt::format("{} of the images could not be used", refused));
  return 0;
}

}  // namespace spool::segment
