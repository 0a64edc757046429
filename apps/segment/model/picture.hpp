#pragma once

// An image as a network needs it: its bands of data, and which of its pixels have none.

#include <cmath>
#include <filesystem>
#include <limits>
#include <spool/vision.hpp>

#include "model/geometry.hpp"
#include "model/grid.hpp"

namespace spool::segment {

/// Which of a file's channels are data.
enum class Bands : std::uint8_t {
  all,         ///< All but alpha.
  with_alpha,  ///< Alpha too.
  visible      ///< The first of one or two, and the first three of three or four.
};

/// What a picture's channels are.
struct Channels {
  std::int64_t count = 0;
  bool is_color = false;  ///< The first three are red, green and blue.
  /// The file has three channels, but they are equal, so they count as one.
  bool was_triple = false;
  bool dropped_alpha = false;  ///< The file has an alpha channel that varies, and it is not used.
  bool dropped_bands = false;  ///< It has bands of data that are not used.
  int bits = 0;                ///< Of an integer sample. It is 0 for floats.
};

/// The samples of a picture as one type.
template <class T>
struct Samples {
  /// NaN if there is no data there.
  [[nodiscard]] double at(std::int64_t channel, std::int64_t pixel) const {
    const auto value = static_cast<double>(planes[(channel * pixels) + pixel]);
    const bool is_data =
        std::isfinite(value) && value != no_data && (valid == nullptr || valid[pixel]);
    return is_data ? value : std::numeric_limits<double>::quiet_NaN();
  }

  const T* planes;
  std::int64_t pixels;
  const bool* valid;
  double no_data;
};

class Picture {
 public:
  Picture(vision::Image image, Bands bands);

  [[nodiscard]] Shape size() const { return spatial_size(file.pixels); }
  /// Whether some samples may be no data, other than by being NaN.
  [[nodiscard]] bool has_gaps() const { return file.valid.defined() || file.no_data; }

  /// Calls `use` with the `Samples` of the picture's own type.
  template <class Use>
  void visit(const Use& use) const {
    switch (file.pixels.dtype()) {
      case DType::uint8: return use(samples<std::uint8_t>());
      case DType::int32: return use(samples<std::int32_t>());
      case DType::int64: return use(samples<std::int64_t>());
      case DType::float32: return use(samples<float>());
      default: return use(samples<double>());
    }
  }

  vision::Image file;  ///< Its pixels have only the channels that are data.
  Channels channels;

  /// What a volume has besides. Its pixels are in the standard order.
  struct Placing {
    vision::VolumeGrid grid;  ///< Its file's.
    Layout layout;            ///< Its file's, completed.
  };
  std::optional<Placing> volume;

  /// Along the standard axes, or empty for an image.
  [[nodiscard]] Spacing spacing() const {
    return volume ? volume->layout.standard_spacing() : Spacing();
  }

 private:
  template <class T>
  [[nodiscard]] Samples<T> samples() const {
    return {file.pixels.data<T>().data(), volume_of(size()),
            file.valid.defined() ? file.valid.data<bool>().data() : nullptr,
            file.no_data.value_or(std::numeric_limits<double>::quiet_NaN())};
  }
};

/// Freed buffers are kept for reuse, which between huge images would double the peak.
void release_spare_memory();

}  // namespace spool::segment
