// Where there are many tiles, the filters are transformed once, and blocks of tiles stream past.

#pragma once

#include "cpu/winograd/problem.hpp"

namespace spool::cpu::winograd {

/// From the second call with a `weight`, whose filters they are, it keeps them transformed.
template <class T>
void sweep_forward(const Problem<T>& p, const Filters<T>& filters, const Tensor& weight,
                   const T* bias, PixelReader* reader);

/// The filters' gradient is that of the convolution `back` from the output's gradient, turned. That
/// way round it takes the same transformed tiles as the input's gradient, which is written too if
/// there are `filters` for it. `x` has at most `most_rows` channels, and `gradient` no gaps.
template <class T>
void sweep_back(const Problem<T>& back, const Filters<T>* filters, const JoinedImages<T>& x,
                const Filters<T>& gradient);

}  // namespace spool::cpu::winograd
