#pragma once

// LabelMe's and COCO's annotations, as masks.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <spool/tensor.hpp>
#include <string>
#include <vector>

namespace spool::segment {

/// What is drawn on one image.
class Annotation {
 public:
  /// What `draw` gives where nothing is drawn, and where a region is marked as unlabelled.
  static constexpr std::int32_t background = 0;
  static constexpr std::int32_t ignored = -1;

  virtual ~Annotation() = default;

  /// The labels that `draw` uses, each with COCO's category id, or with 0 if the file has no number
  /// for it. Neither the background nor what is ignored is among them.
  [[nodiscard]] virtual std::map<std::string, std::int64_t> labels() const = 0;
  /// Whether the tool that wrote it is known to show images turned as their EXIF data says.
  [[nodiscard]] virtual bool is_upright() const = 0;
  /// int32 [H, W] at the size that the file states, or else at `size`. `values` has each label's.
  [[nodiscard]] virtual Tensor draw(const std::map<std::string, std::int32_t>& values,
                                    const Shape& size) const = 0;
};

/// What a JSON file holds.
struct AnnotationFile {
  enum class Kind : std::uint8_t { other, labelme, coco };

  struct Entry {
    std::string file_name;  ///< Of the image, as a COCO file gives it.
    std::shared_ptr<const Annotation> annotation;
  };

  Kind kind = Kind::other;
  std::vector<Entry> entries = {};  ///< LabelMe has one.
};

/// Refuses, by name, a file that is damaged or that has annotations which cannot be drawn.
AnnotationFile read_annotations(const std::filesystem::path& path);

}  // namespace spool::segment
