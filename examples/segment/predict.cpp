#include <stdexcept>

#include "commands.hpp"
#include "model.hpp"

namespace segment {
namespace {

namespace fs = std::filesystem;

constexpr const char* prediction_comment = "Predicted by segment";

/// Predicted masks are named as true ones are, so only an earlier prediction may be replaced.
void require_replaceable(const fs::path& mask) {
  if (!fs::exists(mask) || vision::read_mask(mask).comment == prediction_comment) return;
  throw std::runtime_error(
      fmt::format("{} exists, and is not an earlier prediction\n  fix  choose another --out "
                  "folder, or pass --overwrite",
                  shown(mask)));
}

/// Undefined if the image cannot be read: one bad file should not cost the others their masks.
Tensor labels_for(const Model& model, const fs::path& image, std::int64_t tile) {
  std::optional<Picture> picture;
  try {
    picture = read_picture(image);
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "{}\n", message_of(error));
    return {};
  }
  cpu::empty_cache();  // What decoding took is of no use to the network.
  return model.predict(*picture, tile);
}

}  // namespace

int predict(const PredictOptions& options) {
  const Device device = chosen_device(options.device);
  Model model =
      Model::load(fs::is_directory(options.model) ? fs::path(options.model) / "model.safetensors"
                                                  : fs::path(options.model));
  model.net.to(device);
  const auto files = find_images(options.images);
  const auto mask_path = [&](const std::string& name) {
    return fs::path(options.out) / (name + ".png");
  };
  for (const auto& [name, path] : files) {
    if (!is_within(mask_path(name), options.images)) continue;
    throw std::runtime_error(fmt::format(
        "the mask {} would be among the images\n  fix  choose an --out folder outside --images",
        shown(mask_path(name))));
  }
  for (const auto& [name, path] : files) {
    if (!options.overwrite) require_replaceable(mask_path(name));
  }

  std::size_t unread = 0;
  for (const auto& [name, path] : files) {
    cpu::empty_cache();
    const Tensor labels = labels_for(model, path, options.tile);
    if (!labels.defined()) {
      ++unread;
      continue;
    }
    cpu::empty_cache();
    make_folder(mask_path(name).parent_path());
    vision::Mask mask = model.classes.to_mask(labels);
    mask.comment = prediction_comment;
    vision::write_mask(mask_path(name), mask);
  }
  fmt::print("Wrote {} of {} masks in {}\n", files.size() - unread, files.size(),
             shown(options.out));
  if (unread > 0)
    throw std::runtime_error(fmt::format("{} of the images could not be read", unread));
  return 0;
}

}  // namespace segment
