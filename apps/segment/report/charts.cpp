#include "report/charts.hpp"

#include <algorithm>
#include <cmath>
#include <spool/format.hpp>

namespace spool::segment {
namespace {

/// About as many as a chart has columns of pixels.
constexpr std::size_t most_chart_columns = 600;

struct Dot {
  double step = 0;
  double value = 0;
};
using Line = std::vector<Dot>;

/// Keeps the lowest and highest value of each column, so that a spike still shows.
Line thinned(const Line& line) {
  if (line.size() <= 2 * most_chart_columns) return line;
  Line kept;
  for (std::size_t column = 0; column < most_chart_columns; ++column) {
    const auto [low, high] = std::ranges::minmax_element(
        line.begin() + (column * line.size() / most_chart_columns),
        line.begin() + ((column + 1) * line.size() / most_chart_columns), {}, &Dot::value);
    kept.insert(kept.end(), {*std::min(low, high), *std::max(low, high)});
  }
  return kept;
}

/// Round values from 0 to `top`, about five of them, and at least `least` apart.
std::vector<double> ticks_to(double top, double least = 0) {
  const double power = std::pow(10.0, std::floor(std::log10(top / 5)));
  double distance = 10 * power;
  for (const double factor : {5, 2, 1}) {
    if (top / (factor * power) <= 7) distance = factor * power;
  }
  distance = std::max(distance, least);
  std::vector<double> ticks;
  for (int i = 0; i * distance <= top * (1 + 1e-9); ++i) ticks.push_back(i * distance);
  return ticks;
}

/// Where steps and values go on a drawing.
struct Frame {
  [[nodiscard]] double x(double step) const { return std::lerp(left, right, step / steps); }
  [[nodiscard]] double y(double value) const { return std::lerp(bottom, top, value / highest); }

  [[nodiscard]] std::string points(const Line& line) const {
    std::string text;
    for (const Dot& dot : thinned(line))
      text += fmt::format("{:.2f},{:.2f} ", x(dot.step), y(dot.value));
    return text;
  }

  double steps = 1;
  double highest = 1;
  // As percentages.
  double left = 0;
  double right = 100;
  double top = 0;
  double bottom = 100;
};

/// Each step's loss and a running mean, without the steps whose loss overflowed.
struct Losses {
  explicit Losses(const std::vector<double>& losses)
      : frame{std::max(static_cast<double>(losses.size()), 1.0), 1e-6} {
    const std::size_t window = (losses.size() / 30) + 1;
    double total = 0;
    for (std::size_t i = 0; i < losses.size(); ++i) {
      if (!std::isfinite(losses[i])) continue;
      total += losses[i] - (each.size() >= window ? each[each.size() - window].value : 0);
      each.push_back({static_cast<double>(i + 1), losses[i]});
      mean.push_back(
          {each.back().step, total / static_cast<double>(std::min(each.size(), window))});
      frame.highest = std::max(frame.highest, losses[i]);
    }
  }

  Frame frame;
  Line each;
  Line mean;
};

std::string short_count(double count) {
  if (count >= 1e6) return fmt::format("{:g}M", count / 1e6);
  return count >= 1e4 ? fmt::format("{:g}k", count / 1e3) : fmt::format("{:g}", count);
}

/// The lines are stretched within an inner drawing. All else is placed by percentages.
std::string curve(const Frame& frame, const char* label, const Line& faint, const Line& strong,
                  const std::string& marks = "") {
  std::string svg = fmt::format("<svg class='curve' role='img' aria-label='{}'>", label);
  for (const double value : ticks_to(frame.highest)) {
    svg += fmt::format(
        "<line x2='100%' y1='{0:.2f}%' y2='{0:.2f}%'/>"
        "<text x='-8' y='{0:.2f}%' dy='4' text-anchor='end'>{1:.3g}</text>",
        frame.y(value), value);
  }
  for (const double step : ticks_to(frame.steps, 1)) {
    svg += fmt::format("<text x='{:.2f}%' y='100%' dy='20' text-anchor='middle'>{}</text>",
                       frame.x(step), short_count(step));
  }
  svg += fmt::format(
      "<svg viewBox='0 0 100 100' preserveAspectRatio='none'><polyline class='faint' points='{}'/>"
      "<polyline points='{}'/></svg>",
      frame.points(faint), frame.points(strong));
  for (const Dot& dot : strong.size() <= 30 ? strong : Line()) {
    svg += fmt::format("<circle cx='{:.2f}%' cy='{:.2f}%' r='3'/>", frame.x(dot.step),
                       frame.y(dot.value));
  }
  return svg + marks + "</svg>";
}

}  // namespace

std::string loss_chart(const std::vector<double>& losses) {
  const Losses lines(losses);
  const Frame frame = {lines.frame.steps, lines.frame.highest, 60, 690, 40, 350};
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='400' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='720' height='400' fill='white'/>\n"
      "<text x='60' y='24' font-size='15'>Training loss (cross-entropy + Dice): each step, and a "
      "running mean</text>\n"
      "<text x='375' y='390' text-anchor='middle'>step</text>\n";
  for (const double loss : ticks_to(frame.highest)) {
    svg += fmt::format(
        "<path d='M{} {:.1f}H{}' stroke='#ddd'/><text x='{}' y='{:.1f}' "
        "text-anchor='end'>{:.4g}</text>\n",
        frame.left, frame.y(loss), frame.right, frame.left - 8, frame.y(loss) + 4, loss);
  }
  for (const double step : ticks_to(frame.steps, 1)) {
    svg += fmt::format("<text x='{:.1f}' y='{}' text-anchor='middle'>{:.0f}</text>\n",
                       frame.x(step), frame.bottom + 18, step);
  }
  if (lines.each.size() == 1) {
    svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='#1f5fa8'/>\n",
                       frame.x(lines.each[0].step), frame.y(lines.each[0].value));
  }
  return svg +
         fmt::format(
             "<polyline points='{}' fill='none' stroke='#a9c7e8'/>\n"
             "<polyline points='{}' fill='none' stroke='#1f5fa8' stroke-width='2'/>\n</svg>\n",
             frame.points(lines.each), frame.points(lines.mean));
}

std::string loss_curve(const std::vector<double>& losses) {
  const Losses lines(losses);
  return curve(lines.frame, "Training loss by step", lines.each, lines.mean);
}

std::string validation_curve(const std::vector<Validation>& validations, std::int64_t steps,
                             std::int64_t kept_step) {
  Frame frame = {static_cast<double>(std::max({steps, kept_step, std::int64_t{1}})), 1};
  Line line;
  for (const auto& [step, mean_iou] : validations) {
    if (std::isfinite(mean_iou)) line.push_back({static_cast<double>(step), mean_iou});
    frame.steps = std::max(frame.steps, static_cast<double>(step));
  }
  std::string mark;
  if (kept_step > 0) {
    const double x = frame.x(static_cast<double>(kept_step));
    mark = fmt::format(
        "<g class='kept'><line x1='{0:.2f}%' x2='{0:.2f}%' y2='100%'/>"
        "<text x='{0:.2f}%' y='-8' text-anchor='{1}'>kept: step {2}</text></g>",
        x, x > 50 ? "end" : "start", kept_step);
  }
  return curve(frame, "Validation mean IoU by step", {}, line, mark);
}

}  // namespace spool::segment
