#pragma once

// CT, whose numbers mean the same in every scan: Hounsfield units, with air at -1000 and water at
// 0.

#include "training/fingerprint.hpp"

namespace spool::segment {

/// The channels that a dataset.json calls CT or, with none, that look like it in every volume.
std::vector<std::int64_t> ct_channels(const Dataset& data, const Fingerprint& print);

/// For those channels, or with none for all: a window around the values that the classes have.
std::vector<CtWindow> ct_windows(const Dataset& data, const Fingerprint& print,
                                 std::int64_t channels);

}  // namespace spool::segment
