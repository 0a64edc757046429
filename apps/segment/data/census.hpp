#pragma once

// What all the masks hold, and so what the classes are.

#include "data/sample.hpp"

namespace spool::segment {

/// One value, over all masks.
struct Tally {
  std::int64_t value = 0;
  bool is_ignored = false;
  std::int64_t pixels = 0;
  std::int64_t solid = 0;
  std::int64_t blobs = 0;
  /// Where it is: the samples, and the region in each.
  std::vector<std::pair<const Sample*, const Region*>> uses = {};

  [[nodiscard]] const std::filesystem::path& first_file() const { return uses[0].first->pair.mask; }
};

class Census {
 public:
  /// Restates the samples' values in one format, and merges them. `known` is the classes of a model
  /// that they are to be compared with.
  Census(std::vector<Sample>& samples, const DataOptions& options, const Classes* known = nullptr);

  /// A table of the values, with their shares of the pixels.
  void print() const;
  /// Gives each region its label. It refuses values that seem not to be classes, or that are not
  /// among the known ones.
  Classes settle();

 private:
  void name_classes();

  std::vector<Sample>& samples_;
  const DataOptions& options_;
  const Classes* known_;
  Classes classes_;  ///< In the samples' format.
  std::vector<Tally> counted_;
  std::vector<Tally> ignored_;
  std::int64_t pixels_ = 0;
};

}  // namespace spool::segment
