// The picture of held-out images beside their truth and prediction.

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "report.hpp"

namespace segment {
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

/// Every so many rows and columns, so that a huge image is not converted whole.
Tensor thinned(const Tensor& t) {
  const std::int64_t step = (std::max(t.size(-1), t.size(-2)) / (4 * panel)) + 1;
  return t.slice(-1, 0, {}, step).slice(-2, 0, {}, step);
}

/// The image as 0xRRGGBB, stretched to the full range, since microscope images are often dim.
Tensor image_colors(const Tensor& pixels) {
  const Tensor raised = pixels.to(DType::float64) - amin(pixels);
  const Tensor levels =
      nan_to_num(raised * 255 / amax(raised)).to(DType::int32).expand({3, -1, -1});
  return (levels.select(0, 0) * 65536) + (levels.select(0, 1) * 256) + levels.select(0, 2);
}

/// The user's own colours if the masks have any, and otherwise a distinct one for each class.
Tensor class_colors(const Tensor& labels, Classes classes) {
  constexpr std::array distinct = {0x14141E, 0xF0C840, 0x56B4E9, 0xD55E00,
                                   0x009E73, 0xCC79A7, 0x0072B2, 0xE8E8E8};
  for (std::size_t i = 0; i < classes.values.size(); ++i) {
    std::int32_t& value = classes.values[i];
    if (classes.format.kind == vision::MaskFormat::Kind::palette)
      value = classes.format.palette.at(value);
    if (classes.format.kind == vision::MaskFormat::Kind::gray) {
      value =
          i < distinct.size() ? distinct[i] : static_cast<std::int32_t>(i * 0x9E3779 % 0x1000000);
    }
  }
  return classes.to_mask(labels, 0x808080).values;
}

}  // namespace

void write_comparison(const std::filesystem::path& path, const Dataset& data,
                      const std::vector<Tensor>& predictions) {
  const std::int64_t count = std::min(std::ssize(predictions), most_rows * samples_across);
  const std::int64_t across = std::min(count, samples_across);
  Canvas canvas(heading + ((count + across - 1) / across * (panel + gap)),
                (across * sample_width) - gap);
  for (std::int64_t slot = 0; slot < count; ++slot) {
    // Evenly spaced through the held-out set: not chosen by how well they came out.
    const std::int64_t index = slot * std::ssize(predictions) / count;
    const Sample& sample = data.held_out[index];
    const std::array<std::pair<const char*, Tensor>, 3> panels = {
        {{"IMAGE", image_colors(thinned(sample.pixels))},
         {"TRUTH", class_colors(thinned(sample.labels), data.classes)},
         {"PREDICTION", class_colors(thinned(predictions[index]), data.classes)}}};
    std::int64_t left = gap + (slot % across * sample_width);
    for (const auto& [title, colors] : panels) {
      if (slot < across) canvas.draw_text(8, left, title);
      canvas.draw_panel(heading + (slot / across * (panel + gap)), left, colors);
      left += panel + gap;
    }
  }
  vision::write_png(path,
                    tensor(canvas.bytes, {canvas.height, canvas.width, 3}).permute({2, 0, 1}));
}

}  // namespace segment
