// Shows what training would read, and reports every problem instead of only the first.

#include "commands/commands.hpp"
#include "data/census.hpp"
#include "data/dataset.hpp"
#include "data/dataset_json.hpp"
#include "data/labels.hpp"
#include "data/split.hpp"
#include "model/text.hpp"
#include "report/progress.hpp"

namespace spool::segment {

namespace {

/// Refuses a volume that could not be resampled to the spacing of a middling one.
void require_like_spacings(const std::vector<Sample>& samples) {
  std::vector<Spacing> spacings(samples.size());
  std::ranges::transform(samples, spacings.begin(), &Sample::spacing);
  std::ranges::sort(spacings);
  for (const Sample& sample : samples)
    size_at(sample.size, sample.spacing, spacings[spacings.size() / 2], shown(sample.pair.image));
}

}  // namespace

int check(const DataOptions& given) {
  std::vector<std::string> problems;
  const auto attempt = [&](const std::function<void()>& part) {
    try {
      part();
      return true;
    } catch (const std::runtime_error& error) {
      problems.push_back(message_of(error));
      return false;
    }
  };

  DataOptions options = with_dataset_json(given);
  std::vector<Sample> found = find_samples(options, 2, SIZE_MAX);
  options = with_label_values(options, found, nullptr);
  options.layouts = survey_layouts(found, options);
  std::vector<Sample> samples;
  {
    Progress progress("reading", std::ssize(found));
    for (Sample& sample : found) {
      if (attempt([&] { read_sample(sample, options, nullptr); }))
        samples.push_back(std::move(sample));
      progress.advance();
    }
  }
  // What is found of the whole set would mislead if a part of it were missing.
  const bool is_whole = problems.empty();
  std::optional<Census> census;
  std::optional<Classes> classes;
  std::vector<std::string> notes;
  if (!samples.empty() && attempt([&] { census.emplace(samples, options); }) && is_whole) {
    attempt([&] {
      notes = {
          fmt::format("The images have {} channel(s).", common_input(samples, options).channels)};
    });
    attempt([&] { require_like_spacings(samples); });
    attempt([&] {
      classes = census->settle();
      std::ranges::copy(split_samples(samples, *classes, options), std::back_inserter(notes));
    });
  }

  fmt::print("{} pairs, of which {} are held out:\n", samples.size(),
             std::ranges::count(samples, true, &Sample::is_held_out));
  for (const Sample& sample : samples) {
    const std::string voxels = fmt::format("  {} voxels", size_text(sample.size)) +
                               (options.layouts && options.layouts->have_spacing
                                    ? " of " + spacing_text(sample.spacing) + " mm"
                                    : "");
    fmt::print("  {}  {}{}{}\n", shown(sample.pair.image), shown(sample.pair.mask),
               options.layouts ? voxels : "", sample.is_held_out ? "  (held out)" : "");
  }
  for (const std::string& note : notes) fmt::print("{}\n", note);
  if (census) {
    fmt::print("Mask values:\n");
    census->print();
  }
  if (classes) fmt::print("That makes {} classes.\n", classes->count());
  std::fflush(stdout);
  for (const std::string& problem : problems) fmt::print(stderr, "problem: {}\n", problem);
  if (!problems.empty())
    refuse(fmt::format("found {} problem{}", problems.size(), problems.size() == 1 ? "" : "s"));
  return 0;
}

}  // namespace spool::segment
