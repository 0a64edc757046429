#pragma once

// ONNX's own messages.

#include <onnx/onnx_pb.h>

#include "onnx/types.hpp"

namespace spool::detail {

namespace pb = ::onnx;

}  // namespace spool::detail
