// What the kernels of group norm share.

#pragma once

#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

template <class T>
struct GroupStatistics {
  T mean;   ///< Less the group's first value.
  T scale;  ///< The inverse deviation.
  T unit;
};

template <class T>
struct NormProblem {
  NormProblem(const GroupNorm& norm, const Tensor& input, const Tensor& statistics)
      : samples(input.shape()[0]),
        channels(input.shape()[1]),
        positions(input.shape()[2]),
        groups(norm.groups),
        centred(norm.centred),
        eps(norm.eps),
        x(address<T>(input)),
        statistics(address<GroupStatistics<T>>(statistics)),
        weights(vector_or(norm.weight, input, 1)),
        biases(vector_or(norm.bias, input, 0)),
        weight(address<T>(weights)),
        bias(address<T>(biases)) {}

  static Tensor vector_or(const Tensor& given, const Tensor& input, Scalar otherwise) {
    if (given.defined()) return given;
    Tensor same = allocate({input.shape()[1]}, input.dtype(), input.device());
    launch(kernel::Fill{otherwise, same});
    return same;
  }

  std::int64_t samples, channels, positions, groups;
  std::int64_t width = channels / groups;  ///< A group's channels.
  std::int64_t size = width * positions;   ///< A group's elements.
  bool centred;
  double eps;
  const T* x;
  GroupStatistics<T>* statistics;
  Tensor weights, biases;
  const T* weight;
  const T* bias;
};

}  // namespace spool::cpu
