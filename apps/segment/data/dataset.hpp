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
  MaskRules rules = {};  ///< With the values of labels.
  std::unique_ptr<Store> store = nullptr;
};

/// Pairs the files of both folders, and warns of what is left over, with at most `most_names` for
/// each reason. It refuses fewer than `needed` pairs.
std::vector<Sample> find_samples(const DataOptions& options, std::size_t needed,
                                 std::size_t most_names);

/// What the channels of all the samples have in common. It refuses samples that disagree.
Input common_input(const std::vector<Sample>& samples, const DataOptions& options);

/// Reads every pair, and settles the classes. Nothing is held out but by a folder of its own.
/// `known` is the classes of a model that the set is to be compared with.
Dataset read_dataset(const DataOptions& given, const Classes* known = nullptr);

/// Bright blobs among streaks and noise, with 0/255 masks.
Dataset synthetic_dataset(const DataOptions& options);

}  // namespace spool::segment
