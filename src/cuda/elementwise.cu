// Elementwise formulas, copies and fills. The formula is a value that all threads branch on alike,
// and a kernel has those of one arity: either the short ones, or the long ones.

#include <utility>
#include <variant>

#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

constexpr int most_inputs = 3;
constexpr int output = most_inputs;
/// Formulas go by their place in `formula::Any`. This one gives its input.
constexpr int identity = std::variant_size_v<formula::Any>;

/// An access for dense arrays that differ in dtype, as under `Autocast` or with a mask. It loads
/// bytes whatever they are, so only the decoding branches.
struct Mixed {
  using Real = float;
  static constexpr int width = 8;
  using Values = Pack<float, width>;

  struct Loaded {
    [[nodiscard]] __device__ Values values() const {
      if (dtype == DType::float32) return decoded<float, width>(words);
      if (dtype == DType::bfloat16) return decoded<__nv_bfloat16, width>(words);
      return dtype == DType::float16 ? decoded<__half, width>(words)
                                     : decoded<std::uint8_t, width>(bytes);
    }

    uint4 words[2];
    uint2 bytes;
    DType dtype;
  };

  static bool suits(const Array& a, bool is_written) {
    return is_aligned(a.data) && (is_floating_point(a.dtype) ? a.dtype != DType::float64
                                  : is_written               ? a.dtype == DType::boolean
                                                             : element_size(a.dtype) == 1);
  }

  __device__ static Loaded load(const Array& from, std::int64_t at) {
    const bool is_byte = from.dtype == DType::boolean || from.dtype == DType::uint8;
    const bool is_long = from.dtype == DType::float32;
    const char* const first = static_cast<const char*>(from.data) + (at << (is_long   ? 2
                                                                            : is_byte ? 0
                                                                                      : 1));
    Loaded loaded = {{}, {}, from.dtype};
    if (is_byte) loaded.bytes = *reinterpret_cast<const uint2*>(first);
    if (!is_byte) loaded.words[0] = reinterpret_cast<const uint4*>(first)[0];
    if (is_long) loaded.words[1] = reinterpret_cast<const uint4*>(first)[1];
    return loaded;
  }

  __device__ static void store(const Array& to, std::int64_t at, const Values& values) {
    switch (to.dtype) {
      case DType::float32: store_words<float, uint4>(to, at, values); break;
      case DType::bfloat16: store_words<__nv_bfloat16, uint4>(to, at, values); break;
      case DType::float16: store_words<__half, uint4>(to, at, values); break;
      default: store_words<bool, uint2>(to, at, values);
    }
  }
};

template <class T>
struct Map {
  /// Whether an array moves along the output's innermost dim. If not, one value serves a pack.
  [[nodiscard]] SPOOL_SHARED bool is_streamed(int i) const { return strides.strides[i][0] != 0; }

  int formula = identity;
  Array arrays[most_inputs + 1];
  T numbers[most_inputs] = {};  ///< For the inputs that are not present.
  Strides<most_inputs + 1> strides;
};

template <class Formula, class T, int Width, int Arity>
__device__ Pack<T, Width> apply(const Pack<T, Width> (&in)[Arity]) {
  Pack<T, Width> out{};
  if constexpr (Formula::kind != formula::Kind::floating || std::is_floating_point_v<T>) {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if constexpr (Arity == 1) out[i] = Formula()(in[0][i]);
      if constexpr (Arity == 2) out[i] = Formula()(in[0][i], in[1][i]);
      if constexpr (Arity == 3) out[i] = Formula()(in[0][i], in[1][i], in[2][i]);
    }
  }
  return out;
}

/// Finds formula number `index`, which is from `Low` up to `High`, by halves.
template <bool IsLong, int Low, int High, class Values, int Arity>
__device__ Values apply_numbered(int index, const Values (&in)[Arity]) {
  if constexpr (High - Low == 1) {
    using Formula = std::variant_alternative_t<Low, formula::Any>;
    Values out = in[0];
    if constexpr (Formula::is_long == IsLong && Formula::arity == Arity) out = apply<Formula>(in);
    return out;
  } else {
    constexpr int middle = (Low + High) / 2;
    return index < middle ? apply_numbered<IsLong, Low, middle>(index, in)
                          : apply_numbered<IsLong, middle, High>(index, in);
  }
}

/// Makes `packs` packs, from element number `first`.
template <class Access, int Arity, bool IsLong>
__global__ void map_packs(const __grid_constant__ Map<typename Access::Real> map,
                          std::int64_t first, std::int64_t packs) {
  using Values = typename Access::Values;
  using Inputs = Pack<typename Access::Loaded, Arity>;
  const auto load = [&](std::int64_t position) {
    const auto at = map.strides.offsets(position);
    Inputs inputs = {};
    for (int i = 0; i < Arity; ++i) {
      if (map.is_streamed(i)) inputs[i] = Access::load(map.arrays[i], at.of[i]);
    }
    return inputs;
  };
  const auto use = [&](std::int64_t position, const Inputs& inputs) {
    const auto at = map.strides.offsets(position);
    Values in[Arity];
#pragma unroll
    for (int i = 0; i < Arity; ++i) {
      const Array& array = map.arrays[i];
      in[i] = map.is_streamed(i) ? inputs[i].values()
              : array.present()  ? Values::of(array.get<typename Access::Real>(at.of[i]))
                                 : Values::of(map.numbers[i]);
    }
    Access::store(
        map.arrays[output], at.of[output],
        map.formula == identity ? in[0] : apply_numbered<IsLong, 0, identity>(map.formula, in));
  };
  in_flight<Arity == 1 ? 4 : 2>(items(packs).times(Access::width, first), load, use);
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

template <class Access>
void map_elements(Device device, const Map<typename Access::Real>& map, std::size_t arity,
                  std::int64_t first, std::int64_t end) {
  static constexpr std::array kernels = {map_packs<Access, 1, false>, map_packs<Access, 1, true>,
                                         map_packs<Access, 2, false>, map_packs<Access, 2, true>,
                                         map_packs<Access, 3, false>, map_packs<Access, 3, true>};
  const std::int64_t packs = (end - first) / Access::width;
  enqueue(device, kernels[(2 * (arity - 1)) + (is_long(map.formula) ? 1 : 0)],
          grid_for(packs, arity == 1 ? 4 : 2), map, first, packs);
}

/// How many of the first elements can be taken in packs. A few that are left over need a launch of
/// their own, which only a long run repays.
std::int64_t packed_count(const Map<float>& map) {
  constexpr std::int64_t long_run = 4096;
  const auto& s = map.strides;
  const std::int64_t rest = s.rank == 1 && s.count > long_run ? s.count % Mixed::width : 0;
  for (int i = 0; i <= output; ++i) {
    if (i != output && !map.is_streamed(i)) continue;
    const bool lines_up = rest > 0 ? s.strides[i][0] == 1 : s.run(i) % Mixed::width == 0;
    if (!lines_up || !Mixed::suits(map.arrays[i], i == output)) return 0;
  }
  return s.count - rest;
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
    std::int64_t packed = 0;
    if constexpr (std::is_same_v<T, float>) {
      packed = packed_count(map);
      map_elements<Mixed>(out.device(), map, inputs.size(), 0, packed);
    }
    map_elements<Untyped<T>>(out.device(), map, inputs.size(), packed, out.numel());
  });
}

}  // namespace

template <>
void compute(const kernel::Copy& call) {
  const auto& [from, to] = call;
  const Input input = {&from, {}};
  const DType dtype = element_size(from.dtype()) == 1 && is_floating_point(to.dtype())
                          ? DType::float32
                          : from.dtype();
  run(identity, dtype, dtype, {&input, 1}, to);
}

template <>
void compute(const kernel::Fill& call) {
  const auto& [value, out] = call;
  const Input input = {nullptr, value};
  const DType dtype = is_floating_point(out.dtype()) ? out.dtype() : value.dtype();
  run(identity, dtype, dtype, {&input, 1}, out);
}

template <>
void compute(const kernel::Map& call) {
  const auto& [formula, dtype, inputs, out] = call;
  run(static_cast<int>(formula.index()), dtype, dtype_of_numbers(formula, dtype), inputs, out);
}

}  // namespace spool::cuda
