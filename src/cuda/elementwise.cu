// One kernel runs the short formulas, and copies and fills too, and another runs the long ones.
// Each thread takes a pack of neighbours along the output's innermost dim. Like the dtype, the
// formula is a value that all threads branch on alike.

#include <utility>
#include <variant>

#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

constexpr int most_inputs = 3;
constexpr int output = most_inputs;
/// Formulas go by their place in `formula::Any`. This one gives its input.
constexpr int identity = std::variant_size_v<formula::Any>;

template <class T>
struct Map {
  int formula = identity;
  Array arrays[most_inputs + 1];
  T numbers[most_inputs] = {};  ///< For the inputs that are not present.
  Strides<most_inputs + 1> strides;
  std::int64_t packs_per_line = 0;
  std::int64_t packs = 0;
};

template <class Formula, class T>
__device__ Pack<T> apply(const Pack<T> (&in)[most_inputs]) {
  Pack<T> out{};
  if constexpr (Formula::kind != formula::Kind::floating || std::is_floating_point_v<T>) {
    for (int i = 0; i < pack_size; ++i) {
      if constexpr (Formula::arity == 1) out[i] = Formula()(in[0][i]);
      if constexpr (Formula::arity == 2) out[i] = Formula()(in[0][i], in[1][i]);
      if constexpr (Formula::arity == 3) out[i] = Formula()(in[0][i], in[1][i], in[2][i]);
    }
  }
  return out;
}

/// Finds formula number `index`, which is from `Low` up to `High`, by halves. Each of two kernels
/// has only the long formulas or the short ones.
template <bool IsLong, int Low, int High, class T>
__device__ Pack<T> apply_numbered(int index, const Pack<T> (&in)[most_inputs]) {
  if constexpr (High - Low == 1) {
    using Formula = std::variant_alternative_t<Low, formula::Any>;
    Pack<T> out{};
    if constexpr (Formula::is_long == IsLong) out = apply<Formula>(in);
    return out;
  } else {
    constexpr int middle = (Low + High) / 2;
    return index < middle ? apply_numbered<IsLong, Low, middle>(index, in)
                          : apply_numbered<IsLong, middle, High>(index, in);
  }
}

template <class T, bool IsLong>
__global__ void map_packs(const __grid_constant__ Map<T> map) {
  const auto& strides = map.strides.strides;
  for (const std::int64_t pack : items(map.packs)) {
    const std::int64_t line = map.strides.rank == 1 ? 0 : pack / map.packs_per_line;
    const std::int64_t start = (pack - (line * map.packs_per_line)) * pack_size;
    const int count = lanes_from(start, map.strides.sizes[0]);
    const auto at = map.strides.offsets(line, 1);
    Pack<T> in[most_inputs];
#pragma unroll
    for (int i = 0; i < most_inputs; ++i) {
      const Array& array = map.arrays[i];
      in[i] = array.present()
                  ? array.load<T>(at.of[i] + (start * strides[i][0]), count, strides[i][0])
                  : pack_of(map.numbers[i]);
    }
    const Pack<T> out =
        map.formula == identity ? in[0] : apply_numbered<IsLong, 0, identity>(map.formula, in);
    map.arrays[output].store(at.of[output] + (start * strides[output][0]), out, count,
                             strides[output][0]);
  }
}

/// `number` in the type `T`, having first been rounded to `dtype` if that has 16 bits.
template <class T>
T number_as(Scalar number, DType dtype) {
  const T value = number.dtype() == DType::float64 ? converted<T>(number.to<double>())
                                                   : converted<T>(number.to<std::int64_t>());
  if (dtype == DType::float16) return converted<T>(converted<__half>(value));
  return dtype == DType::bfloat16 ? converted<T>(converted<__nv_bfloat16>(value)) : value;
}

bool is_long(int formula) {
  static constexpr auto each = []<class... F>(const std::variant<F...>*) {
    return std::array{F::is_long..., false};
  }(static_cast<const formula::Any*>(nullptr));
  return each[formula];
}

/// Computes in the arithmetic type of `dtype`, with numbers rounded to `numbers_dtype`.
void run(int formula, DType dtype, DType numbers_dtype, std::span<const Input> inputs,
         const Tensor& out) {
  if (out.numel() == 0) return;
  with_number(dtype, [&]<class T>(T) {
    Map<T> map;
    map.formula = formula;
    map.arrays[output] = Array(out);
    std::array<Shape, most_inputs> strides;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].tensor == nullptr) {
        map.numbers[i] = number_as<T>(inputs[i].number, numbers_dtype);
        continue;
      }
      map.arrays[i] = Array(*inputs[i].tensor);
      strides[i] = broadcast_strides(*inputs[i].tensor, out.shape());
    }
    const Dims order = memory_order(out);
    for (std::size_t i = order.size(); i-- > 0;) {
      const std::int64_t dim = order[i];
      const auto of_input = [&](int n) { return strides[n].empty() ? 0 : strides[n][dim]; };
      map.strides.add(out.shape()[dim],
                      {of_input(0), of_input(1), of_input(2), out.strides()[dim]});
    }
    map.packs_per_line = ceil_div(map.strides.sizes[0], pack_size);
    map.packs = out.numel() / map.strides.sizes[0] * map.packs_per_line;
    enqueue(out.device(), is_long(formula) ? map_packs<T, true> : map_packs<T, false>,
            grid_for(map.packs), map);
  });
}

}  // namespace

template <>
void compute(const kernel::Copy& call) {
  const auto& [from, to] = call;
  const Input input = {&from, {}};
  run(identity, from.dtype(), from.dtype(), {&input, 1}, to);
}

template <>
void compute(const kernel::Fill& call) {
  const auto& [value, out] = call;
  const Input input = {nullptr, value};
  run(identity, value.dtype(), value.dtype(), {&input, 1}, out);
}

template <>
void compute(const kernel::Map& call) {
  const auto& [formula, dtype, inputs, out] = call;
  run(static_cast<int>(formula.index()), dtype, dtype_of_numbers(formula, dtype), inputs, out);
}

}  // namespace spool::cuda
