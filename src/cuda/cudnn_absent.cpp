// Stands in for cudnn.cpp where cuDNN's headers are not installed.

#include "cuda/convolution.hpp"

namespace spool::cuda {

bool has_cudnn() { return false; }
bool run_with_cudnn(const Pass& /*pass*/, bool /*accumulate*/) { return false; }

}  // namespace spool::cuda
