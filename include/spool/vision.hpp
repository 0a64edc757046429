#pragma once

// Image and volume files, in the optional library `spool::vision`.

#include "spool/vision/images.hpp"
#include "spool/vision/volumes.hpp"
