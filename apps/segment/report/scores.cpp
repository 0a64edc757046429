#include "report/scores.hpp"

#include <algorithm>
#include <numeric>

namespace spool::segment {
namespace {

/// For each class, the pixels that both give it, and the sum of those that each does.
struct Overlap {
  explicit Overlap(std::size_t classes) : both(classes), each(classes) {}

  void add(std::size_t truth, std::size_t prediction, std::int64_t pixels) {
    each[truth] += pixels;
    each[prediction] += pixels;
    if (truth == prediction) both[truth] += pixels;
  }

  [[nodiscard]] ByClass iou() const {
    ByClass scores(both.size());
    for (std::size_t c = 0; c < both.size(); ++c) {
      if (each[c] > 0)
        scores[c] = static_cast<double>(both[c]) / static_cast<double>(each[c] - both[c]);
    }
    return scores;
  }

  std::vector<std::int64_t> both;
  std::vector<std::int64_t> each;
};

}  // namespace

std::optional<double> mean_of(const ByClass& scores) {
  double total = 0;
  int count = 0;
  for (const std::optional<double>& score : scores) {
    total += score.value_or(0);
    count += score ? 1 : 0;
  }
  return count > 0 ? std::optional(total / count) : std::nullopt;
}

void Scores::add(const std::string& name, const Tensor& prediction, const Tensor& truth) {
  const std::size_t classes = confusion.size();
  const Tensor given = prediction.contiguous();
  const Tensor meant = truth.contiguous();
  const std::span<const std::uint8_t> predicted = given.data<std::uint8_t>();
  const std::span<const std::uint8_t> labels = meant.data<std::uint8_t>();
  std::vector<std::int64_t> counts(classes * classes);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < classes) ++counts[(labels[i] * classes) + predicted[i]];
  }
  Overlap overlap(classes);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    confusion[i / classes][i % classes] += counts[i];
    overlap.add(i / classes, i % classes, counts[i]);
  }
  ImageScores& own = images.emplace_back(ImageScores{name, overlap.iou(), overlap.iou()});
  for (std::optional<double>& score : own.dice) {
    if (score) score = 2 * *score / (1 + *score);
  }
}

ByClass Scores::iou() const {
  Overlap overlap(confusion.size());
  for (std::size_t truth = 0; truth < confusion.size(); ++truth) {
    for (std::size_t given = 0; given < confusion.size(); ++given)
      overlap.add(truth, given, confusion[truth][given]);
  }
  return overlap.iou();
}

ByClass Scores::dice() const {
  ByClass means;
  for (std::size_t c = 0; c < confusion.size(); ++c) {
    ByClass own(images.size());
    std::ranges::transform(images, own.begin(), [&](const ImageScores& i) { return i.dice[c]; });
    means.push_back(mean_of(own));
  }
  return means;
}

}  // namespace spool::segment
