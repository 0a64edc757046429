#pragma once

// A set of images and masks, read and checked.

#include <functional>
#include <memory>

#include "data/sample.hpp"
#include "model/inference.hpp"

namespace spool::segment {

struct Dataset {
  [[nodiscard]] std::vector<const Sample*> side(bool held_out) const;
  /// Gives each sample its scaler, and refuses any that `input` does not take.
  void scale_for(const Input& input);
  [[nodiscard]] Source source(const Sample& sample) const;
  /// It differs for other pictures, labels, classes or sides of the split.
  [[nodiscard]] std::uint64_t hash() const;

  std::vector<Sample> samples;
  Classes classes = {};
  DataOptions options =
      {};  ///< With all that the files have settled, such as the values of labels.
  std::shared_ptr<Store> store = nullptr;
};

/// Pairs the files of both folders, and warns of what is left over, with at most `most_names` for
/// each reason. It refuses fewer than `needed` pairs. The options get the channels that the files
/// have.
std::vector<Sample> find_samples(DataOptions& options, std::size_t needed, std::size_t most_names);

/// What the headers of the samples say, if most are volumes.
std::optional<Layouts> survey_layouts(const std::vector<Sample>& samples,
                                      const DataOptions& options);

/// What the channels of all the samples have in common. It refuses samples that disagree.
Input common_input(const std::vector<Sample>& samples, const DataOptions& options);

/// Reads every pair, and settles the classes. Nothing is held out but by a folder of its own.
/// With a `model`, the set is read as that model's was, and must have no other classes.
Dataset read_dataset(const DataOptions& given, const Description* model = nullptr);

/// Bright blobs among streaks and noise, with 0/255 masks.
Dataset synthetic_dataset(const DataOptions& options);

}  // namespace spool::segment
