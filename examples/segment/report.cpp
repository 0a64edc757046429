#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>

namespace segment {
namespace {

void write_text(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) throw std::runtime_error(fmt::format("{} cannot be written", path.string()));
}

/// A round distance between ticks that gives about five of them up to `top`.
double tick_for(double top) {
  const double power = std::pow(10.0, std::floor(std::log10(top / 5)));
  for (const double factor : {1, 2, 5}) {
    if (top / (factor * power) <= 7) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Scores::Scores(const Dataset& data, const std::vector<Tensor>& predictions) {
  const std::int64_t classes = data.classes.count();
  Tensor confusion = zeros({classes, classes}, {DType::int64});
  for (std::size_t i = 0; i < predictions.size(); ++i)
    confusion +=
        metrics::confusion_matrix(predictions[i], data.held_out[i].labels, classes, {unlabelled});
  for (const double score : metrics::iou(confusion).to_vector<double>())
    iou.push_back(std::isnan(score) ? std::nullopt : std::optional(score));
  mean_iou = metrics::mean_iou(confusion);
  const Tensor given = sum(confusion, 0);
  const auto favourite = argmax(given).item<std::int64_t>();
  const Tensor total = sum(confusion);
  const Tensor others_present = total - sum(confusion.select(0, favourite));
  if (((total - amax(given)) * 100 < others_present).item<bool>()) only_class = favourite;
}

void write_metrics(const std::filesystem::path& path, const Dataset& data, const Scores& scores,
                   const Run& run) {
  using Json = nlohmann::ordered_json;
  Json iou = Json::array();
  for (const std::optional<double>& score : scores.iou)
    iou.push_back(score ? Json(*score) : Json());
  const Json metrics = {{"format", 1},
                        {"iou", iou},
                        {"mean_iou", scores.mean_iou},
                        {"train_seconds", run.train_seconds},
                        {"mask_values", data.classes.values},
                        {"train_images", data.train.size()},
                        {"held_out_images", data.held_out.size()},
                        {"steps", run.steps},
                        {"seed", run.seed},
                        {"synthetic", run.synthetic}};
  write_text(path, metrics.dump(2) + "\n");
}

void write_loss_curve(const std::filesystem::path& path, const std::vector<double>& losses) {
  constexpr double left = 60;
  constexpr double right = 690;
  constexpr double top = 40;
  constexpr double bottom = 350;
  const auto steps = static_cast<double>(losses.size());
  const double highest = std::max(std::ranges::max(losses), 1e-6);
  const auto x_of = [&](double step) { return std::lerp(left, right, step / steps); };
  const auto y_of = [&](double loss) { return std::lerp(bottom, top, loss / highest); };

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='400' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='720' height='400' fill='white'/>\n"
      "<text x='60' y='24' font-size='15'>Training loss (cross-entropy + Dice): each step, and a "
      "running mean</text>\n"
      "<text x='375' y='390' text-anchor='middle'>step</text>\n";
  for (int i = 0; i * tick_for(highest) <= highest; ++i) {
    const double loss = i * tick_for(highest);
    svg += fmt::format(
        "<path d='M{} {:.1f}H{}' stroke='#ddd'/><text x='{}' y='{:.1f}' "
        "text-anchor='end'>{:.4g}</text>\n",
        left, y_of(loss), right, left - 8, y_of(loss) + 4, loss);
  }
  const double step_tick = std::max(tick_for(steps), 1.0);
  for (int i = 0; i * step_tick <= steps; ++i) {
    svg += fmt::format("<text x='{:.1f}' y='{}' text-anchor='middle'>{:.0f}</text>\n",
                       x_of(i * step_tick), bottom + 18, i * step_tick);
  }

  std::string each;
  std::string smoothed;
  const std::size_t window = (losses.size() / 30) + 1;
  double total = 0;
  for (std::size_t i = 0; i < losses.size(); ++i) {
    total += losses[i] - (i >= window ? losses[i - window] : 0);
    const double x = x_of(static_cast<double>(i + 1));
    each += fmt::format("{:.1f},{:.1f} ", x, y_of(losses[i]));
    smoothed += fmt::format("{:.1f},{:.1f} ", x,
                            y_of(total / static_cast<double>(std::min(i + 1, window))));
  }
  svg += fmt::format("<polyline points='{}' fill='none' stroke='#a9c7e8'/>\n", each);
  svg += fmt::format(
      "<polyline points='{}' fill='none' stroke='#1f5fa8' stroke-width='2'/>\n</svg>\n", smoothed);
  write_text(path, svg);
}

}  // namespace segment
