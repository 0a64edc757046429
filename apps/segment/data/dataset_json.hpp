#pragma once

// The folders of nnU-Net and of the Medical Segmentation Decathlon.

#include "data/options.hpp"
#include "model/input.hpp"

namespace spool::segment {

/// A folder that has a dataset.json stands for its imagesTr and labelsTr. For those, the options
/// get the file's labels and modalities.
DataOptions with_dataset_json(DataOptions options);

/// Refuses channels that are the model's in another order, going by the dataset.json beside an
/// imagesTr or imagesTs, or else by what their files' names end in.
void require_trained_order(const Input& input, const std::filesystem::path& images,
                           const std::vector<std::string>& channel_files);

}  // namespace spool::segment
