#pragma once

// The array of a NRRD file, in each of its types and encodings.

#include "io/raw_array.hpp"
#include "vision/volumes/nrrd_header.hpp"

namespace spool::detail {

RawType nrrd_type(const NrrdHeader& header);
/// What the field `type` is for a type that `raw_type_of` gives.
std::string_view nrrd_name_of(RawType type);

/// `shape` is the file's sizes in reverse.
Tensor read_nrrd_samples(const NrrdHeader& header, const Shape& shape);

}  // namespace spool::detail
