// Only the innermost loop is compiled for each formula. It sees plain arrays, which `Walk`
// provides.

#include <utility>

#include "cpu/cpu_backend.hpp"
#include "cpu/nest.hpp"
#include "cpu/packet.hpp"
#include "cpu/parallel.hpp"
#include "cpu/walk.hpp"

namespace spool::cpu {
namespace {

constexpr std::size_t most_inputs = 3;

template <class T>
using Arrays = std::array<const T*, most_inputs>;
template <class T>
using Loop = void (*)(Arrays<T> in, void* out, std::int64_t size);

template <class Formula, class T, std::size_t... I>
[[gnu::flatten]] void loop(Arrays<T> in, void* out, std::int64_t size) {
  constexpr Formula formula;
  if constexpr (Formula::kind == formula::Kind::predicate) {
    for (std::int64_t i = 0; i < size; ++i) static_cast<bool*>(out)[i] = formula(in[I][i]...);
  } else if constexpr (std::is_floating_point_v<T> && Formula::takes_vectors) {
    for_each_packet<T>(size, [&](std::int64_t i, auto count) {
      store(static_cast<T*>(out) + i, formula(load(in[I] + i, count)...), count);
    });
  } else if constexpr (std::is_floating_point_v<T> || Formula::kind == formula::Kind::numeric) {
    for (std::int64_t i = 0; i < size; ++i) static_cast<T*>(out)[i] = formula(in[I][i]...);
  }
}

template <class Formula, class T, std::size_t... I>
Loop<T> loop_for(std::index_sequence<I...> /*inputs*/) {
  return loop<Formula, T, I...>;
}

/// A small op on plain arrays would spend longer on walks than on arithmetic. Returns whether it
/// was one.
template <class T>
bool run_plainly(Loop<T> loop, std::span<const Input> inputs,
                 const std::array<T, most_inputs>& numbers, const Tensor& out) {
  const std::int64_t size = out.numel();
  if (size > 4 * block_size || !is_dense(out)) return false;
  std::array<Block<T>, most_inputs> buffers;
  Arrays<T> in{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* t = inputs[i].tensor;
    if (t == nullptr && size <= block_size) {
      in[i] = std::fill_n(buffers[i].data(), size, numbers[i]) - size;
    } else if (t != nullptr && t->dtype() == dtype_of<T> && t->numel() == size &&
               t->strides() == out.strides()) {
      in[i] = address<T>(*t);
    } else {
      return false;
    }
  }
  loop(in, address(out), size);
  return true;
}

/// A broadcast with long enough rows needs no copies: each input gives a row, or one value for it.
/// Returns whether it was one.
template <class T>
bool run_by_rows(Loop<T> loop, std::span<const Input> inputs,
                 const std::array<T, most_inputs>& numbers, const Tensor& out) {
  constexpr std::int64_t shortest_row = 32;
  Arrays<T> data{};
  std::array<Shape, most_inputs> strides;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* t = inputs[i].tensor;
    if (t != nullptr && t->dtype() != dtype_of<T>) return false;
    data[i] = t != nullptr ? address<T>(*t) : &numbers[i];
    if (t != nullptr) strides[i] = broadcast_strides(*t, out.shape());
  }
  const Dims order = memory_order(out);
  Nest<most_inputs + 1> nest;
  for (std::size_t d = order.size(); d-- > 0;) {
    const auto of = [&](std::size_t i) { return strides[i].empty() ? 0 : strides[i][order[d]]; };
    nest.add(out.shape()[order[d]], {of(0), of(1), of(2), out.strides()[order[d]]});
  }
  const auto steps = nest[0].strides;
  if (nest[0].size < shortest_row || steps.back() != 1 ||
      std::ranges::any_of(steps, [](std::int64_t step) { return step != 0 && step != 1; }))
    return false;

  const auto result_size = static_cast<std::int64_t>(element_size(out.dtype()));
  parallel_for(out.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    std::array<Block<T>, most_inputs> buffers;
    Arrays<T> repeated{};  // The value that each buffer is full of.
    const std::int64_t most = std::min(nest[0].size, block_size);
    nest.for_each_run(begin, end, [&](const auto& at, std::int64_t count) {
      for (std::int64_t done = 0; done < count; done += block_size) {
        Arrays<T> in{};
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          const T* const first = data[i] + at[i];
          in[i] = steps[i] == 1 ? first + done : buffers[i].data();
          if (steps[i] == 0 && std::exchange(repeated[i], first) != first)
            std::fill_n(buffers[i].data(), round_up(most, 16), *first);
        }
        loop(in, address(out) + ((at.back() + done) * result_size),
             std::min(block_size, count - done));
      }
    });
  });
  return true;
}

template <class T>
void run(Loop<T> loop, DType loop_result, std::span<const Input> inputs,
         const std::array<T, most_inputs>& numbers, const Tensor& out) {
  const Dims order = memory_order(out);
  const Walk target(out, order);
  std::array<Walk, most_inputs> sources;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor != nullptr) sources[i] = Walk(*inputs[i].tensor, out.shape(), order);
  }
  parallel_for(out.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    std::array<Block<T>, most_inputs> buffers;
    Block<T> result;
    Arrays<T> in{};
    for (std::int64_t at = begin; at < end; at += block_size) {
      const std::int64_t size = std::min(block_size, end - at);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].tensor == nullptr && at == begin)
          std::fill_n(buffers[i].data(), size, numbers[i]);
        in[i] = inputs[i].tensor == nullptr ? buffers[i].data()
                                            : sources[i].fetch(at, size, buffers[i].data());
      }
      void* direct = target.in_place(at, size, loop_result);
      loop(in, direct != nullptr ? direct : result.data(), size);
      if (direct == nullptr) target.write(at, size, loop_result, result.data());
    }
  });
}

}  // namespace

void CpuBackend::elementwise(const formula::Any& formula, DType dtype,
                             std::span<const Input> inputs, const Tensor& out) {
  with_number(dtype, [&]<class T>(T) {
    std::array<T, most_inputs> numbers{};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].tensor != nullptr) continue;
      const DType rounded = dtype_of_numbers(formula, dtype);
      if (std::is_floating_point_v<T> && rounded == dtype_of<T>) {
        numbers[i] = inputs[i].number.template to<T>();
        continue;
      }
      alignas(8) std::array<std::byte, 8> bytes{};
      store_scalar(inputs[i].number, rounded, bytes.data());
      convert_one(rounded, bytes.data(), dtype_of<T>, &numbers[i]);
    }
    const Loop<T> loop = std::visit(
        []<class F>(F) { return loop_for<F, T>(std::make_index_sequence<F::arity>()); }, formula);
    const DType result = is_predicate(formula) ? DType::boolean : dtype_of<T>;
    if (out.dtype() == result &&
        (run_plainly<T>(loop, inputs, numbers, out) || run_by_rows<T>(loop, inputs, numbers, out)))
      return;
    run<T>(loop, result, inputs, numbers, out);
  });
}

}  // namespace spool::cpu
