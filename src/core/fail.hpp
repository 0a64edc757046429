#pragma once

// How every error is worded and thrown:
//
//   conv2d: input is on cpu but weight is on cuda:0      <- the innermost Call's name, and a
//   message
//     input   float32[4, 3, 128, 128]  cpu               <- Details::tensors
//     weight  float32[64, 3, 3, 3]     cuda:0
//     in      encoder1.0 (Conv2d)                        <- the innermost Call's module and line
//     at      train.cpp:42
//     fix     move the input with .to(Device::cuda(0))   <- Details::fix

#include <cstdint>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "spool/detail/call.hpp"
#include "spool/error.hpp"
#include "spool/format.hpp"

namespace spool::detail {

/// One tensor's row in an error.
struct Shown {
  std::string name;
  Tensor tensor;
  std::string note = {};
};

/// What an error says below its first line.
struct Details {
  std::vector<Shown> tensors = {};
  std::string fix = {};
};

/// The whole text of an error in the innermost call: at most 10 lines.
std::string error_text(std::string_view message, const Details& details);
/// The name that errors in the innermost call go by.
std::string current_op();

template <class Kind>
[[noreturn]] void fail(std::string_view message, const Details& details = {}) {
  throw Kind(error_text(message, details), current_op(), Call::innermost().where);
}

/// "float32[2, 3]".
std::string describe(DType dtype, const Shape& shape);
/// "train.cpp:42".
std::string describe(Location where);
/// "1.5 MiB".
std::string describe_bytes(double bytes);
/// A class's name without its namespaces.
std::string describe(const std::type_info& type);
/// "a, b, c and 4 more".
std::string describe_some(const std::vector<std::string>& names);
/// `text` on one line, with control characters written as escapes.
std::string one_line(std::string_view text);

/// `dim` counted from the front. Refuses one that a tensor of this rank lacks.
std::int64_t resolve_dim(std::int64_t dim, std::int64_t rank, const Tensor& shown);

}  // namespace spool::detail
