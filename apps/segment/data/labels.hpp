#pragma once

// Mask values for the labels of annotations.

#include "data/sample.hpp"

namespace spool::segment {

/// `options`, with a value for every label of the samples' annotations, and with those values in
/// place of labels in what is ignored or merged. `known` is the classes of a model that the samples
/// are to be compared with.
DataOptions with_label_values(DataOptions options, const std::vector<Sample>& samples,
                              const Classes* known);

}  // namespace spool::segment
