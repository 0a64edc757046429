// The report's page, section by section.

#include <algorithm>
#include <map>
#include <numeric>
#include <spool/spool.hpp>

#include "model/text.hpp"
#include "report/charts.hpp"
#include "report/html.hpp"
#include "report/report.hpp"

namespace spool::segment {
namespace {

using Legend = std::vector<LegendEntry>;

/// Beyond these, a column for each class is too wide, and the matrix's cells are made small.
constexpr std::size_t most_columns = 6;
constexpr std::size_t most_roomy_classes = 18;

std::string score_text(const std::optional<double>& score) {
  return score ? fmt::format("{:.3f}", *score) : "&ndash;";
}

/// Isolated, so that a name that is written from the right does not reorder what follows it.
std::string name_text(const std::string& name) {
  return "<bdi>" + html_text(shown(name)) + "</bdi>";
}

std::string short_name(const LegendEntry& entry) {
  return fmt::format("<bdi class='short' title='{0}'>{0}</bdi>", html_text(shown(entry.name)));
}

std::string swatch(std::int32_t color) {
  return fmt::format("<span class='swatch' style='background:#{:06x}'></span>", color);
}

std::string section(const char* id, const char* heading, const std::string& note,
                    const std::string& body) {
  return fmt::format("<section id='{}'><h2>{}</h2><p>{}</p>\n{}</section>\n", id, heading, note,
                     body);
}

std::string table(const std::string& headings, const std::string& rows, const char* kind = "") {
  return fmt::format(
      "<div class='scroll' tabindex='0'><table class='{}'><thead><tr>{}</thead>"
      "<tbody>\n{}</tbody></table></div>",
      kind, headings, rows);
}

double total_of(const std::vector<std::int64_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

std::string summary(const Report& report) {
  std::string findings;
  for (const std::string& finding : report.findings)
    findings += "<li>" + html_text(finding) + "</li>";
  const std::size_t count = report.scores.images.size();
  return fmt::format(
      "<h1>{}</h1>\n{}<div id='summary'><div><b>{}</b>mean IoU</div><div><b>{}</b>mean Dice</div>"
      "<div><b>{}</b>{} scored</div></div>\n",
      html_text(report.title), findings.empty() ? "" : "<ul id='findings'>" + findings + "</ul>",
      score_text(mean_of(report.scores.iou())), score_text(mean_of(report.scores.dice())), count,
      count == 1 ? "image" : "images");
}

std::string classes(const Report& report) {
  const ByClass iou = report.scores.iou();
  const ByClass dice = report.scores.dice();
  double pixels = 0;
  for (const auto& row : report.scores.confusion) pixels += total_of(row);
  std::string rows;
  for (std::size_t c = 0; c < iou.size(); ++c) {
    const LegendEntry& entry = report.legend.at(c);
    const double share = 100 * total_of(report.scores.confusion[c]) / std::max(pixels, 1.0);
    rows += fmt::format(
        "<tr><th>{}{}<td>{}<td>{}<td>{}<td>{}%<td class='bar'><div style='width:{:.1f}%'></div>\n",
        swatch(entry.color), name_text(entry.name), html_text(entry.value), score_text(iou[c]),
        score_text(dice[c]), share > 0 && share < 0.01 ? "&lt;0.01" : fmt::format("{:.2f}", share),
        100 * iou[c].value_or(0));
  }
  return section("classes", "Classes",
                 "IoU pools all pixels. Dice is the mean over the images in which a class is "
                 "present or predicted. A class that is neither has no score.",
                 table("<th>Class<th>Value<th>IoU<th>Dice<th>Pixels<th class='bar'>", rows));
}

std::string curves(const Report& report) {
  std::string html;
  if (!report.losses.empty()) {
    html += "<div id='loss'><h2>Training loss</h2><p>At each step, and as a running mean.</p>" +
            loss_curve(report.losses) + "</div>";
  }
  if (!report.validations.empty()) {
    html += "<div id='validation'><h2>Validation</h2><p>Mean IoU of held-out images, by step.</p>" +
            validation_curve(report.validations, std::ssize(report.losses), report.kept_step) +
            "</div>";
  }
  return html.empty() ? "" : "<section id='curves'>" + html + "</section>\n";
}

std::string confusion(const Report& report) {
  const bool is_dense = report.scores.confusion.size() > most_roomy_classes;
  std::string headings = "<th>";
  std::string rows;
  for (std::size_t c = 0; c < report.scores.confusion.size(); ++c) {
    const LegendEntry& entry = report.legend.at(c);
    headings += "<th>" + short_name(entry);
    rows += "<tr><th>" + swatch(entry.color) + short_name(entry);
    const double pixels = total_of(report.scores.confusion[c]);
    for (const std::int64_t count : report.scores.confusion[c]) {
      const double share = static_cast<double>(count) / std::max(pixels, 1.0);
      std::string text = fmt::format("{:.{}f}", 100 * share, is_dense ? 0 : 1);
      if (count == 0 || text == "0") text = pixels == 0 && !is_dense ? "&ndash;" : "";
      rows += fmt::format("<td{} style='background:rgb(31 95 168/{:.2f})' title='{} pixels'>{}",
                          share > 0.6 ? " class='dark'" : "", 0.04 + (0.96 * share), count, text);
    }
    rows += '\n';
  }
  return section("confusion", "Confusion",
                 "Each row is a true class, and gives the percentage of its pixels that went to "
                 "each predicted class.",
                 table(headings, rows, is_dense ? "dense" : ""));
}

/// uint8 [4, H, W] to lay over a photograph: a tint that is solid along the edges of each region.
/// Class 0 is mostly the background, and stays clear. What is unlabelled is hatched.
Tensor overlay(const Tensor& classes, const Legend& legend) {
  const std::vector<std::uint8_t> labels = classes.to_vector<std::uint8_t>();
  const std::int64_t height = classes.size(0);
  const std::int64_t width = classes.size(1);
  std::vector<std::uint8_t> bytes;
  for (std::int64_t at = 0; at < height * width; ++at) {
    const std::int64_t y = at / width;
    const std::int64_t x = at % width;
    const auto differs = [&](std::int64_t offset) { return labels[at + offset] != labels[at]; };
    const bool is_edge = (x > 0 && differs(-1)) || (x + 1 < width && differs(1)) ||
                         (y > 0 && differs(-width)) || (y + 1 < height && differs(width));
    const bool is_labelled = labels[at] < legend.size();
    const std::int32_t color = is_labelled ? legend[labels[at]].color : 0x808080;
    const bool is_solid = is_labelled ? is_edge : (x + y) % 6 < 2;
    for (const int level : {color >> 16, color >> 8, color,
                            labels[at] == 0 ? 0
                            : is_solid      ? 255
                                            : 125})
      bytes.push_back(static_cast<std::uint8_t>(level));
  }
  return tensor(bytes, {height, width, 4}).permute({2, 0, 1});
}

/// A photograph is a background in the style, so that its three panels share one copy.
std::string photo_styles(const Report& report) {
  std::map<std::size_t, Tensor> photos;
  for (const auto* examples : {&report.worst, &report.best}) {
    for (const Example& example : *examples) photos.emplace(example.index, example.image);
  }
  std::string css;
  for (const auto& [index, photo] : photos) {
    // The width is bounded so that a tall image is not taller than a window.
    css +=
        fmt::format(".p{} {{ aspect-ratio: {}/{}; max-width: {}px; background-image: url({}); }}\n",
                    index, photo.size(2), photo.size(1),
                    std::max<std::int64_t>(480 * photo.size(2) / photo.size(1), 8), png_url(photo));
  }
  return css;
}

std::string gallery(const char* id, const char* heading, const std::vector<Example>& examples,
                    const Report& report) {
  if (examples.empty()) return "";
  std::string figures;
  std::vector<bool> is_shown(256);
  for (const Example& example : examples) {
    const ImageScores& scores = report.scores.images.at(example.index);
    figures += fmt::format(
        "<figure><figcaption>{} <span>IoU {}, Dice {}</span></figcaption><div class='panels'>"
        "<div><div class='photo p{}' role='img' aria-label='Image'></div>Image</div>",
        name_text(scores.name), score_text(mean_of(scores.iou)), score_text(mean_of(scores.dice)),
        example.index);
    for (const auto& [title, labels] :
         {std::pair{"Truth", example.truth}, {"Prediction", example.prediction}}) {
      figures +=
          fmt::format("<div><div class='photo p{0}'><img alt='{1}' src='{2}'></div>{1}</div>",
                      example.index, title, png_url(overlay(labels, report.legend)));
      for (const std::uint8_t label : labels.to_vector<std::uint8_t>()) is_shown[label] = true;
    }
    figures += "</div></figure>\n";
  }
  std::string key = "<span>Clear: " + short_name(report.legend.at(0)) + "</span>";
  for (std::size_t c = 1; c < report.legend.size(); ++c) {
    if (is_shown.at(c))
      key += "<span>" + swatch(report.legend[c].color) + short_name(report.legend[c]) + "</span>";
  }
  if (is_shown.back()) key += "<span>Hatched grey: unlabelled</span>";
  if (report.shows_slices) {
    key +=
        "<span>Slices: across z, y and x where the classes are most, and then across z where the "
        "errors are</span>";
  }
  return section(id, heading, "<span class='key'>" + key + "</span>", figures);
}

/// The class with the lowest IoU, and that score.
std::string weakest(const ByClass& iou, const Legend& legend) {
  const auto lowest =
      std::ranges::min_element(iou, {}, [](auto score) { return score.value_or(2); });
  if (!mean_of(iou)) return "&ndash;";
  return short_name(legend.at(lowest - iou.begin())) + " " + score_text(*lowest);
}

std::string every_image(const Report& report) {
  const std::vector<ImageScores>& images = report.scores.images;
  std::vector<std::pair<double, std::size_t>> order;
  order.reserve(images.size());
  for (std::size_t i = 0; i < images.size(); ++i)
    order.emplace_back(mean_of(images[i].iou).value_or(2), i);
  std::ranges::sort(order);

  const bool has_columns = report.legend.size() <= most_columns;
  std::string headings = "<th>Image<th>Mean IoU<th>Mean Dice";
  for (const LegendEntry& entry : has_columns ? report.legend : Legend())
    headings += "<th>IoU of " + short_name(entry);
  if (!has_columns) headings += "<th>Lowest IoU";
  std::string rows;
  for (const auto& [mean, i] : order) {
    rows += fmt::format("<tr><th>{}<td>{}<td>{}", name_text(images[i].name),
                        score_text(mean_of(images[i].iou)), score_text(mean_of(images[i].dice)));
    for (const std::optional<double>& score : has_columns ? images[i].iou : ByClass())
      rows += "<td>" + score_text(score);
    rows += has_columns ? "\n" : "<td>" + weakest(images[i].iou, report.legend) + "\n";
  }
  return section("images", "Every image",
                 "The worst first. Means are over the classes that are present or predicted.",
                 table(headings, rows));
}

std::string facts(const Report& report) {
  std::string rows;
  for (const auto& [name, text] : report.facts)
    rows += fmt::format("<dt>{}</dt><dd>{}</dd>\n", html_text(name), html_text(text));
  return rows.empty() ? "" : section("facts", "Facts", "", "<dl>" + rows + "</dl>");
}

}  // namespace

std::string report_page(const Report& report) {
  const std::string head = fmt::format(
      "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n"
      "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
      "<meta http-equiv='Content-Security-Policy' "
      "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
      "<title>{}</title>\n<style>{}{}</style></head><body>\n",
      html_text(report.title), page_style(), photo_styles(report));
  return head + summary(report) + classes(report) + curves(report) + confusion(report) +
         gallery("worst", "Worst images", report.worst, report) +
         gallery("best", "Best images", report.best, report) + every_image(report) + facts(report) +
         "</body></html>\n";
}

}  // namespace spool::segment
