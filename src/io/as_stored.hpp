#pragma once

#include "core/backend.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace spool::detail {

/// `t` as files hold it: row-major, in the host's memory.
inline Tensor as_stored(const Tensor& t) {
  require_values(t);
  return packed(t, row_major(t.shape().size()), t.dtype()).to(Device::cpu());
}

}  // namespace spool::detail
