// A convolution's `Epilogue`, for kernels to apply while the sums are still in registers.

#pragma once

#include "cpu/simd/stored.hpp"

namespace spool::cpu {

template <class S>
struct Finish {
  using T = Wide<S>;

  Finish(const Epilogue& epilogue, const Tensor& out)
      : out(address<S>(out)),
        addend(address_or_null<S>(epilogue.addend)),
        low(static_cast<T>(epilogue.low)),
        high(static_cast<T>(epilogue.high)) {}

  /// What is to be stored at `place`, which is within `out`.
  Packet<T> operator()(Packet<T> sum, const S* place, auto count) const {
    if (addend != nullptr) sum += load(addend + (place - out), count);
    sum = sum < low ? broadcast(low) : sum;
    return sum > high ? broadcast(high) : sum;
  }

  /// For sums that have been stored already.
  void apply(S* sums, std::int64_t size) const {
    for_each_packet<T>(size, [own = *this, sums](std::int64_t i, auto count) {
      store(sums + i, own(load(sums + i, count), sums + i, count), count);
    });
  }

  const S* out;
  const S* addend;  ///< It lies as `out` does, or is null.
  T low;
  T high;
};

}  // namespace spool::cpu
