// The picture of held-out images beside their truth and prediction.

#include <algorithm>
#include <array>
#include <map>
#include <spool/spool.hpp>
#include <string_view>

#include "report/report.hpp"

namespace spool::segment {
namespace {

constexpr std::int64_t panel = 256;
constexpr std::int64_t gap = 6;
constexpr std::int64_t heading = 30;
constexpr std::int64_t most_rows = 4;
constexpr std::int64_t samples_across = 2;
constexpr std::int64_t sample_width = (3 * (panel + gap)) + (2 * gap);

/// White RGB pixels, row by row.
struct Canvas {
  Canvas(std::int64_t height, std::int64_t width)
      : height(height), width(width), bytes(height * width * 3, 255) {}

  void set(std::int64_t y, std::int64_t x, std::int32_t color) {
    for (int c = 0; c < 3; ++c)
      bytes[(((y * width) + x) * 3) + c] = static_cast<std::uint8_t>(color >> (16 - (8 * c)));
  }

  /// Fits `colors` [H, W] into a panel, taking the nearest pixel.
  void draw_panel(std::int64_t top, std::int64_t left, const Tensor& colors) {
    const std::vector<std::int32_t> values = colors.to_vector<std::int32_t>();
    const std::int64_t rows = colors.size(0);
    const std::int64_t columns = colors.size(1);
    const std::int64_t longest = std::max(rows, columns);
    for (std::int64_t y = 0; y * longest < rows * panel; ++y) {
      for (std::int64_t x = 0; x * longest < columns * panel; ++x)
        set(top + y, left + x, values[(y * longest / panel * columns) + (x * longest / panel)]);
    }
  }

  /// Writes capitals of 5x7 dots, each 2x2 pixels. Only the headings' letters exist.
  void draw_text(std::int64_t top, std::int64_t left, std::string_view text) {
    static const std::map<char, std::array<unsigned, 7>> letters = {
        {'A', {14, 17, 17, 31, 17, 17, 17}}, {'C', {14, 17, 16, 16, 16, 17, 14}},
        {'D', {30, 17, 17, 17, 17, 17, 30}}, {'E', {31, 16, 16, 30, 16, 16, 31}},
        {'G', {14, 17, 16, 23, 17, 17, 14}}, {'H', {17, 17, 17, 31, 17, 17, 17}},
        {'I', {14, 4, 4, 4, 4, 4, 14}},      {'M', {17, 27, 21, 21, 17, 17, 17}},
        {'N', {17, 25, 25, 21, 19, 19, 17}}, {'O', {14, 17, 17, 17, 17, 17, 14}},
        {'P', {30, 17, 17, 30, 16, 16, 16}}, {'R', {30, 17, 17, 30, 20, 18, 17}},
        {'T', {31, 4, 4, 4, 4, 4, 4}},       {'U', {17, 17, 17, 17, 17, 17, 14}}};
    for (const char letter : text) {
      for (unsigned y = 0; y < 14; ++y) {
        for (unsigned x = 0; x < 10; ++x) {
          if ((letters.at(letter)[y / 2] & (16U >> (x / 2))) != 0) set(top + y, left + x, 0x333333);
        }
      }
      left += 12;
    }
  }

  std::int64_t height;
  std::int64_t width;
  std::vector<std::uint8_t> bytes;
};

/// The image as 0xRRGGBB.
Tensor image_colors(const Tensor& image) {
  const Tensor levels = image.to(DType::int32);
  return (levels.select(0, 0) * 65536) + (levels.select(0, 1) * 256) + levels.select(0, 2);
}

Tensor class_colors(const Tensor& labels, const std::vector<LegendEntry>& legend) {
  std::vector<std::int32_t> colors;
  for (const std::uint8_t label : labels.to_vector<std::uint8_t>())
    colors.push_back(label < legend.size() ? legend[label].color : 0x808080);
  return tensor(colors, labels.shape());
}

}  // namespace

Tensor comparison(const std::vector<Example>& examples, const std::vector<LegendEntry>& legend) {
  const std::int64_t count = std::min(std::ssize(examples), most_rows * samples_across);
  const std::int64_t across = std::clamp<std::int64_t>(count, 1, samples_across);
  Canvas canvas(heading + ((count + across - 1) / across * (panel + gap)),
                (across * sample_width) - gap);
  for (std::int64_t slot = 0; slot < count; ++slot) {
    // Evenly spaced: not chosen by how well they came out.
    const Example& example = examples[slot * std::ssize(examples) / count];
    const std::array<std::pair<const char*, Tensor>, 3> panels = {
        {{"IMAGE", image_colors(example.image)},
         {"TRUTH", class_colors(example.truth, legend)},
         {"PREDICTION", class_colors(example.prediction, legend)}}};
    std::int64_t left = gap + (slot % across * sample_width);
    for (const auto& [title, colors] : panels) {
      if (slot < across) canvas.draw_text(8, left, title);
      canvas.draw_panel(heading + (slot / across * (panel + gap)), left, colors);
      left += panel + gap;
    }
  }
  return tensor(canvas.bytes, {canvas.height, canvas.width, 3}).permute({2, 0, 1});
}

}  // namespace spool::segment
