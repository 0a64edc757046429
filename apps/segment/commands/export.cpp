#include "commands/commands.hpp"
#include "model/text.hpp"
#include "training/folder.hpp"
#ifdef SEGMENT_HAS_ONNX
#include <spool/onnx.hpp>

#include "export/pipeline.hpp"
#endif

namespace spool::segment {

#ifdef SEGMENT_HAS_ONNX

namespace {

/// The file cannot read a volume's header, so it is made for one layout.
Layout layout_to_export(const Model& model, const ExportOptions& options) {
  const Layout& given = options.layout;
  if (!model.input.layouts) {
    if (!given.orientation.empty() || !given.spacing.empty())
      refuse("--orientation and --voxel-size are for volumes, but the model was trained on images");
    return {};
  }
  const Layouts& layouts = *model.input.layouts;
  if (!given.orientation.empty() && !is_orientation(given.orientation))
    refuse(fmt::format("--orientation is {}, but must be three letters such as RAS or LPS",
                       shown(given.orientation)));
  if (layouts.have_orientation && given.orientation.empty() && layouts.usual.orientation.empty())
    refuse(
        "the training volumes differ in which way their axes point, and the file can be for only "
        "one",
        "pass --orientation, such as RAS");
  if (layouts.have_spacing && given.spacing.empty() && layouts.usual.spacing.empty()) {
    refuse(
        "the training volumes differ in the size of their voxels, and the file can be for only one",
        fmt::format("pass --voxel-size X,Y,Z in millimetres; the model works at {}",
                    spacing_text(model.input.spacing)));
  }
  return layouts.completed(given, "");
}

bool is_earlier_export(const std::string& path) {
  try {
    return onnx::load(path).metadata().contains("mask_values");
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace

int export_model(const ExportOptions& options) {
  namespace fs = std::filesystem;
  const Model model = Model::load(options.model);
  const Layout layout = layout_to_export(model, options);
  if (fs::is_directory(options.out))
    refuse(fmt::format("{} is a folder", shown(options.out)), "name a file in it");
  if (!options.overwrite && fs::exists(options.out) && !is_earlier_export(options.out)) {
    refuse(fmt::format("{} exists, and is not from an earlier export", shown(options.out)),
           "choose another file, or pass --overwrite");
  }
  make_folder(fs::absolute(options.out).parent_path());
  export_pipeline(model, layout, options.out);
  const char* const sides = model.input.layouts ? "Z, Y, X" : "H, W";
  fmt::print(
      "Wrote {}\n  image          float32 [N, {}, {}], of raw values\n  probabilities  float32 [N, "
      "{}, {}]\n",
      shown(options.out), model.input.channels, sides, model.classes.count(), sides);
  if (model.input.layouts)
    fmt::print("It is for volumes whose x, y and z point {}, with voxels of {} mm.\n",
               layout.orientation, spacing_text(layout.spacing));
  return 0;
}

#else

int export_model(const ExportOptions& /*options*/) {
  refuse("this build has no ONNX",
         "install protobuf and ONNX (libprotobuf-dev, libonnx-dev), and build it again");
}

#endif

}  // namespace spool::segment
