#pragma once

// The folders of nnU-Net and of the Medical Segmentation Decathlon.

#include "data/options.hpp"

namespace spool::segment {

/// A folder that has a dataset.json stands for its imagesTr and labelsTr. For those, the options
/// get the file's labels and modalities.
DataOptions with_dataset_json(DataOptions options);

}  // namespace spool::segment
