#pragma once

#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace spool::cpu {

using namespace detail;

/// Each kernel's is defined in the file of its family. One that is missing is a link error.
template <class Kernel>
void compute(const Kernel& call);

/// [kH, kW, in, out]: a packet runs across output channels.
inline Dims filter_order() { return {2, 3, 1, 0}; }

/// Runs `write(T(), wide)`, where `wide` is `out` itself unless that holds 16-bit floats. It is
/// then a float32 stand-in, and is rounded into `out` afterwards. An empty `out` needs no kernel.
template <class Write>
void produce(const Tensor& out, const Write& write) {
  if (out.numel() == 0) return;
  const Tensor wide = wide_for(out);
  with_real(out.dtype(), [&](auto zero) { write(zero, wide); });
  round_into(wide, out);
}

/// The first element, or null for an undefined tensor.
template <class T>
T* address_or_null(const Tensor& t) {
  return t.defined() ? address<T>(t) : nullptr;
}

}  // namespace spool::cpu
