// Gathering and scattering. Atomic adds would land in any order, and so round differently in each
// run. Instead, a thread makes one element of the result, and looks for the values that go there:
// along a short line of the index, or by binary search in a long one that has been sorted.
// In place, only the elements that the index names get a thread.

#include "core/total.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

/// The longest line of an index that is searched as it is.
constexpr std::int64_t longest_unsorted = 32;

template <class T>
__global__ void gather_elements(const __grid_constant__ Strides<2> strides, Array input,
                                std::int64_t step, Array index, Array out) {
  for (const std::int64_t i : items(strides.count)) {
    const auto at = strides.offsets(i);
    out.set(i, input.get<T>(at.of[0] + (index.get<std::int64_t>(at.of[1]) * step)));
  }
}

struct Scattering {
  Divisor inner;
  Divisor each;         ///< The items along each line.
  std::int64_t count;   ///< Of items.
  std::int64_t places;  ///< The length of the output's lines.
  std::int64_t length;  ///< Of the lines of the next three.
  Array values;
  Array index;
  Array order;       ///< Sorts the index, if it is present.
  Strides<3> lines;  ///< Where their lines start.
  std::int64_t steps[3];
  Collision collision;
  Array base;     ///< Row-major, if it is present.
  bool by_index;  ///< Whether each element of the index is an item, or else each of the output.
};

template <class T>
__global__ void collect_elements(const __grid_constant__ Scattering s, Array out) {
  for (const std::int64_t item : items(s.count)) {
    const std::int64_t outer = item / s.inner / s.each;
    const std::int64_t along = item / s.inner % s.each;
    const std::int64_t inner = item % s.inner;
    const auto line = s.lines.offsets((outer * s.inner) + inner);
    const auto source = [&](std::int64_t k) {
      return s.order.present() ? s.order.get<std::int64_t>(line.of[2] + (k * s.steps[2])) : k;
    };
    const auto target = [&](std::int64_t i) {
      return s.index.get<std::int64_t>(line.of[1] + (i * s.steps[1]));
    };
    const std::int64_t place = s.by_index ? target(along) : along;
    Span found = {0, s.length};
    if (s.order.present()) {
      found = {count_while(s.length, [&](std::int64_t k) { return target(source(k)) < place; }),
               count_while(s.length, [&](std::int64_t k) { return target(source(k)) <= place; })};
    }
    while (found.begin < found.end && target(source(found.end - 1)) != place) --found.end;
    // Of the items for one position, the last does the work.
    if (s.by_index && source(found.end - 1) != along) continue;
    if (s.collision == Collision::last && found.begin < found.end) found.begin = found.end - 1;
    const std::int64_t at = (((outer * s.places) + place) * s.inner) + inner;
    T last = s.base.present() ? s.base.get<T>(at) : 0;
    auto total = WideTotal<T>::of(last);
    for (std::int64_t k = found.begin; k < found.end; ++k) {
      const std::int64_t i = source(k);
      if (target(i) != place) continue;
      last = s.values.get<T>(line.of[0] + (i * s.steps[0]));
      total += last;
    }
    out.set(at, s.collision == Collision::last ? last : total.value());
  }
}

/// The order of each line of `index`. Lines that an expanded index repeats are sorted once.
Tensor order_of(const Tensor& index, std::int64_t dim) {
  Shape shape = index.shape();
  for (std::int64_t d = 0; d < index.dim(); ++d) {
    if (d != dim && index.strides()[d] == 0) shape[d] = 1;
  }
  const Tensor distinct = view_of(index, shape, index.strides());
  const Tensor order = allocate(distinct.shape(), DType::int64, index.device());
  launch(kernel::Sort{distinct, dim, false, order});
  return view_of(order, index.shape(), broadcast_strides(order, index.shape()));
}

}  // namespace

template <>
void compute(const kernel::Gather& call) {
  const auto& [input, dim, index, out] = call;
  if (out.numel() == 0) return;
  Strides<2> strides;
  for (std::int64_t d = out.dim() - 1; d >= 0; --d)
    strides.add(out.shape()[d], {d == dim ? 0 : input.strides()[d], index.strides()[d]});
  with_number(out.dtype(), [&]<class T>(T) {
    enqueue(out.device(), gather_elements<T>, grid_for(out.numel()), strides, Array(input),
            input.strides()[dim], Array(index), Array(out));
  });
}

template <>
void compute(const kernel::Scatter& call) {
  const auto& [base, values, dim, index, collision, out] = call;
  const bool in_place = base.defined() && address(base) == address(out);
  if (values.numel() == 0) {
    if (!in_place) base.defined() ? launch(kernel::Copy{base, out}) : launch(kernel::Fill{0, out});
    return;
  }
  const Tensor start = laid_out(base, row_major(out.shape().size()));
  const std::int64_t length = index.shape()[dim];
  const Tensor order = length > longest_unsorted ? order_of(index, dim) : Tensor();
  const auto strides = [&](std::int64_t d) {
    return std::array{values.strides()[d], index.strides()[d],
                      order.defined() ? order.strides()[d] : 0};
  };
  const bool by_index = in_place && values.numel() < out.numel();
  const Tensor& model = by_index ? values : out;
  Scattering s = {lines_along(out.shape(), dim).inner,
                  model.shape()[dim],
                  model.numel(),
                  out.shape()[dim],
                  length,
                  Array(values),
                  Array(index),
                  Array(order),
                  {},
                  {},
                  collision,
                  Array(start),
                  by_index};
  std::ranges::copy(strides(dim), s.steps);
  for (std::int64_t d = out.dim() - 1; d >= 0; --d) {
    if (d != dim) s.lines.add(out.shape()[d], strides(d));
  }
  with_number(out.dtype(), [&]<class T>(T) {
    enqueue(out.device(), collect_elements<T>, grid_for(s.count), s, Array(out));
  });
}

}  // namespace spool::cuda
