#pragma once

#include "model/network.hpp"

namespace spool::segment {

/// A 3-D U-Net, whose kernels and poolings follow the voxels' shape.
std::unique_ptr<Network> make_volume_network(const Architecture& architecture,
                                             const NetworkOptions& options);

}  // namespace spool::segment
