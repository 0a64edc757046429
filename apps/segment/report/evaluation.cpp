#include "report/evaluation.hpp"

#include <spool/spool.hpp>

#include "model/text.hpp"
#include "report/progress.hpp"
#include "report/slices.hpp"

namespace spool::segment {
namespace {

constexpr std::size_t most_ranked = 4;
constexpr std::size_t most_typical = 8;

std::int64_t thinning_of(const Shape& size) {
  return (std::ranges::max(size) + Example::side - 1) / Example::side;
}

/// Every so many rows and columns.
Tensor thinned(const Tensor& labels) {
  const std::int64_t step = thinning_of(labels.shape());
  return labels.slice(0, 0, {}, step).slice(1, 0, {}, step).contiguous();
}

/// uint8 [3, H, W] from levels [H, W, 3] of 0 to 1.
Tensor in_bytes(const Tensor& levels) {
  return clamp((levels * 255) + 0.5, 0, 255).to(DType::uint8).permute({2, 0, 1});
}

Tensor thumbnail(const Dataset& data, const Sample& sample) {
  const std::int64_t step = thinning_of(sample.size);
  const Scaler scaler = Scaler::for_display(sample.channels, sample.levels);
  Tensors rows;
  for (std::int64_t y = 0; y < sample.size[0]; y += step) {
    const Box row = {{y, 0}, {1, sample.size[1]}};
    rows.push_back(tensor(data.store->read(sample.entry, row, scaler).samples, {sample.size[1], 3})
                       .slice(0, 0, {}, step)
                       .contiguous());
  }
  return in_bytes(stack(rows));
}

/// An image's own picture is left until it is known to be shown.
Example example_of(std::size_t index, const Sample& sample, const Dataset& data, const Input& input,
                   const Tensor& truth, const Tensor& prediction) {
  if (truth.dim() == 2) return {index, {}, thinned(truth), thinned(prediction)};
  const Sheet sheet = Sheet::comparing(truth, prediction, sample.spacing, Example::side);
  const Scaler scaler = input.display_for(sample.channels, sample.levels);
  const Tensor levels = sheet.draw([&](const Box& box) {
    return tensor(data.store->read(sample.entry, box, scaler).samples,
                  {box.size[0], box.size[1], box.size[2], 3});
  });
  return {index, in_bytes(levels), sheet.labels(truth), sheet.labels(prediction)};
}

Json json_of(const ByClass& scores) {
  Json list = Json::array();
  for (const std::optional<double>& score : scores) list.push_back(score ? Json(*score) : Json());
  return list;
}

Json mean_json(const ByClass& scores) { return json_of({mean_of(scores)})[0]; }

std::vector<std::string> findings_of(const Scores& scores, const Classes& classes) {
  const std::size_t count = classes.values.size();
  std::vector<std::int64_t> present(count);
  std::vector<std::int64_t> given(count);
  for (std::size_t i = 0; i < count * count; ++i) {
    present[i / count] += scores.confusion[i / count][i % count];
    given[i % count] += scores.confusion[i / count][i % count];
  }
  std::vector<std::string> findings;
  const std::int64_t total = std::reduce(given.begin(), given.end());
  const std::size_t favourite = std::ranges::max_element(given) - given.begin();
  if ((total - given[favourite]) * 100 < total - present[favourite]) {
    findings.push_back(fmt::format(
        "The predictions have collapsed to one class: nearly every pixel is given {}. Train for "
        "longer, and look in the report for masks that do not fit their images.",
        classes.name(favourite)));
  }
  const ByClass iou = scores.iou();
  for (std::size_t k = 0; k < count; ++k) {
    if (present[k] == 0) {
      findings.push_back(fmt::format(
          "Class {} is in none of the scored masks, so nothing shows whether it was learned.",
          classes.name(k)));
    } else if (iou[k].value_or(0) < 0.02) {
      findings.push_back(
          fmt::format("Class {} was never learned: {} of its {} pixels {} found, and its IoU is "
                      "{:.3f}. Train for "
                      "longer, raise its weight with --class-weights, or add examples.",
                      classes.name(k), scores.confusion[k][k], present[k],
                      scores.confusion[k][k] == 1 ? "was" : "were", iou[k].value_or(0)));
    }
  }
  return findings;
}

}  // namespace

Evaluation::Evaluation(const Model& model, const Dataset& data,
                       const std::vector<const Sample*>& samples, const InferenceOptions& options)
    : classes(model.classes) {
  Scores& scores = report.scores = Scores(classes.count());
  const auto quality = [&](const Example& e) { return mean_of(scores.images[e.index].iou); };
  const std::size_t typical_count = std::min(samples.size(), most_typical);
  std::vector<Example> ranked;
  Progress progress("scoring", std::ssize(samples));
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Sample& sample = *samples[i];
    const Tensor truth =
        tensor(sample.read(*data.store, Box::whole(sample.size), {}).places, sample.size);
    const Shape working =
        size_at(sample.size, sample.spacing, model.input.spacing, shown(sample.pair.image));
    const Tensor prediction = infer(model, data.source(sample), working, options).labels;
    scores.add(sample.pair.name, prediction, truth);
    const Example example = example_of(i, sample, data, model.input, truth, prediction);
    if (i == typical.size() * samples.size() / typical_count) typical.push_back(example);
    if (quality(example))
      ranked.insert(std::ranges::upper_bound(ranked, quality(example), {}, quality), example);
    if (ranked.size() > 2 * most_ranked) ranked.erase(ranked.begin() + most_ranked);
    progress.advance();
  }
  for (std::vector<Example>* examples : {&typical, &ranked}) {
    for (Example& example : *examples) {
      if (!example.image.defined()) example.image = thumbnail(data, *samples[example.index]);
    }
  }
  const std::int64_t best = std::ssize(ranked) / 2;
  report.worst.assign(ranked.begin(), ranked.end() - best);
  report.best.assign(ranked.rbegin(), ranked.rbegin() + best);
  for (std::size_t k = 0; k < classes.values.size(); ++k)
    report.legend.push_back(
        {classes.name(k), classes.text_of(classes.values[k]), classes.color(k)});
  report.shows_slices = model.input.layouts.has_value();
  report.findings = findings_of(scores, classes);
}

Json Evaluation::json() const {
  const Scores& scores = report.scores;
  Json names = Json::array();
  for (const LegendEntry& entry : report.legend) names.push_back(entry.name);
  Json images = Json::array();
  for (const ImageScores& image : scores.images) {
    images.push_back({{"name", image.name},
                      {"mean_iou", mean_json(image.iou)},
                      {"iou", json_of(image.iou)},
                      {"dice", json_of(image.dice)}});
  }
  return {{"format", 1},
          {"iou", json_of(scores.iou())},
          {"mean_iou", mean_json(scores.iou())},
          {"dice", json_of(scores.dice())},
          {"mean_dice", mean_json(scores.dice())},
          {"mask_values", classes.values},
          {"names", names},
          {"findings", report.findings},
          {"confusion", scores.confusion},
          {"images", images}};
}

void Evaluation::print() const {
  const auto text = [](const std::optional<double>& score) {
    return score ? fmt::format("{:.3f}", *score) : "absent";
  };
  const ByClass iou = report.scores.iou();
  const ByClass dice = report.scores.dice();
  fmt::print("  {:14}{:8}{}\n", "", "IoU", "Dice");
  for (std::size_t k = 0; k < iou.size(); ++k) {
    const LegendEntry& entry = report.legend[k];
    fmt::print("  value {:8}{:8}{}{}\n", entry.value, text(iou[k]), text(dice[k]),
               entry.name == entry.value ? "" : "  " + shown(entry.name));
  }
  fmt::print("  {:14}{:8}{}\n", "mean", text(mean_of(iou)), text(mean_of(dice)));
  std::fflush(stdout);
  for (const std::string& finding : report.findings)
    fmt::print(stderr, "warning: {}\n", shown(finding));
}

}  // namespace spool::segment
