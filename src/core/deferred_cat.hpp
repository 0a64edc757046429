#pragma once

// A `cat` along the channels that has not been written yet (see deferred.hpp). The host's
// convolutions read its parts where they lie, and write its gradient in parts too.

#include "spool/tensor.hpp"

namespace spool::detail {

/// `out` is all of its storage, which no other tensor can see yet.
void defer_cat(const Tensor& out, std::vector<Tensor> parts);

/// None, unless `t` is such a `cat`.
std::vector<Tensor> parts_of(const Tensor& t);

}  // namespace spool::detail
