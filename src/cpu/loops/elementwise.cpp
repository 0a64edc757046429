// Only the innermost loops are compiled for each formula. They see rows of plain arrays: the
// tensors' own where possible, and otherwise blocks that a `Walk` has converted.

#include <utility>

#include "cpu/moves/nest.hpp"
#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet_math.hpp"

namespace spool::cpu {

namespace {

constexpr std::size_t most_inputs = 3;

/// In loops as light as these, asking for memory early helps a Xeon and slows AMD's Zen.
#if defined(__znver3__) || defined(__znver4__) || defined(__znver5__)
constexpr bool fetches_ahead = false;
#else
constexpr bool fetches_ahead = true;
#endif

template <class T>
struct Rows {
  std::array<const T*, most_inputs> in;
  void* out;
  std::int64_t size;
  // Only a formula of packets is given anything but these defaults.
  std::int64_t count = 1;
  std::array<std::int64_t, most_inputs + 1> strides = {};  ///< From row to row, the output's last.
  /// Taken with each position. With 0, one packet stands for a whole row.
  std::array<std::int64_t, most_inputs> masks = {-1, -1, -1};
};

template <class Formula, class T>
constexpr bool takes_packets = std::is_floating_point_v<T> && Formula::takes_vectors;

template <class Formula, class T, std::size_t... I>
[[gnu::flatten]] void loop(const Rows<T>& rows) {
  constexpr Formula formula;
  const std::int64_t size = rows.size;
  std::array in = {rows.in[I]...};
  auto* out = static_cast<std::conditional_t<Formula::kind == formula::Kind::predicate, bool, T>*>(
      rows.out);
  if constexpr (takes_packets<Formula, T>) {
    const std::array masks = {rows.masks[I]...};
    for (std::int64_t row = 0;;) {
      for_each_packet<T>(size, [&](std::int64_t i, auto count) {
        if constexpr (fetches_ahead) {
          prepare_to_write(out + i);
          (prepare_to_read(in[I] + (i & masks[I])), ...);
        }
        store(out + i, formula(load(in[I] + (i & masks[I]), count)...), count);
      });
      if (++row == rows.count) return;
      ((in[I] += rows.strides[I]), ...);
      out += rows.strides.back();
    }
  } else if constexpr (std::is_floating_point_v<T> || Formula::kind != formula::Kind::floating) {
    for (std::int64_t i = 0; i < size; ++i) out[i] = formula(in[I][i]...);
  }
}

template <class T>
struct Job {
  void (*loop)(const Rows<T>& rows);
  bool takes_packets;
  DType result;
  const std::span<const Input>& inputs;
  std::array<T, most_inputs> numbers;
  const Tensor& out;
};

template <class Formula, class T, std::size_t... I>
constexpr auto loop_for(std::index_sequence<I...> /*inputs*/) {
  return loop<Formula, T, I...>;
}

/// A small op on plain arrays would spend longer on its loops' set-up than on arithmetic. Returns
/// whether it was one.
template <class T>
bool run_plainly(const Job<T>& job) {
  Rows<T> rows = {{}, address(job.out), job.out.numel()};
  if (rows.size > 4 * block_size || !is_dense(job.out)) return false;
  std::array<Packet<T>, most_inputs> numbers;
  for (std::size_t i = 0; i < job.inputs.size(); ++i) {
    const Tensor* t = job.inputs[i].tensor;
    if (t != nullptr && t->dtype() != dtype_of<T>) return false;
    if (t != nullptr && t->numel() == rows.size &&
        (rows.size == 1 || t->strides() == job.out.strides())) {
      rows.in[i] = address<T>(*t);
    } else if (job.takes_packets && (t == nullptr || t->numel() == 1)) {
      numbers[i] = broadcast(t != nullptr ? *address<T>(*t) : job.numbers[i]);
      rows.in[i] = reinterpret_cast<const T*>(&numbers[i]);
      rows.masks[i] = 0;
    } else {
      return false;
    }
  }
  job.loop(rows);
  return true;
}

/// A broadcast or a slice needs no copies if each input gives whole rows, or one value for each.
/// Returns whether that was so.
template <class T>
bool run_by_rows(const Job<T>& job) {
  const Tensor& out = job.out;
  std::array<const T*, most_inputs> data{};
  std::array<Shape, most_inputs> strides;
  for (std::size_t i = 0; i < job.inputs.size(); ++i) {
    const Tensor* t = job.inputs[i].tensor;
    if (t != nullptr && t->dtype() != dtype_of<T>) return false;
    data[i] = t != nullptr ? address<T>(*t) : &job.numbers[i];
    if (t != nullptr) strides[i] = broadcast_strides(*t, out.shape());
  }
  const Dims order = memory_order(out);
  Nest<most_inputs + 1> nest;
  for (std::size_t d = order.size(); d-- > 0;) {
    const auto of = [&](std::size_t i) { return strides[i].empty() ? 0 : strides[i][order[d]]; };
    nest.add(out.shape()[order[d]], {of(0), of(1), of(2), out.strides()[order[d]]});
  }
  const auto steps = nest[0].strides;
  if (nest[0].size < lanes<T> || steps.back() != 1 ||
      std::ranges::any_of(steps, [](std::int64_t step) { return step != 0 && step != 1; }))
    return false;

  parallel_for(out.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    constexpr std::int64_t most_rows = 128;
    std::array<std::array<Packet<T>, most_rows>, most_inputs> repeated;
    nest.for_each_patch(
        begin, end, most_rows, [&](const auto& at, std::int64_t count, std::int64_t size) {
          Rows<T> rows = {{}, address<T>(out) + at.back(), size, count, nest[1].strides};
          for (std::size_t i = 0; i < job.inputs.size(); ++i) {
            rows.in[i] = data[i] + at[i];
            if (steps[i] == 1) continue;
            for (std::int64_t r = 0; r < count; ++r)
              repeated[i][r] = broadcast(rows.in[i][r * rows.strides[i]]);
            rows.in[i] = reinterpret_cast<const T*>(repeated[i].data());
            rows.strides[i] = lanes<T>;
            rows.masks[i] = 0;
          }
          job.loop(rows);
        });
  });
  return true;
}

template <class T>
void run_by_blocks(const Job<T>& job) {
  const std::span<const Input> inputs = job.inputs;
  const Dims order = memory_order(job.out);
  const Walk target(job.out, order);
  std::array<Walk, most_inputs> sources;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor != nullptr) sources[i] = Walk(*inputs[i].tensor, job.out.shape(), order);
  }
  parallel_for(job.out.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    std::array<Block<T>, most_inputs> buffers;
    Block<T> result;
    for (std::int64_t at = begin; at < end; at += block_size) {
      const std::int64_t size = std::min(block_size, end - at);
      void* const direct = target.in_place(at, size, job.result);
      Rows<T> rows = {{}, direct != nullptr ? direct : result.data(), size};
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].tensor == nullptr && at == begin)
          std::fill_n(buffers[i].data(), size, job.numbers[i]);
        rows.in[i] = inputs[i].tensor == nullptr ? buffers[i].data()
                                                 : sources[i].fetch(at, size, buffers[i].data());
      }
      job.loop(rows);
      if (direct == nullptr) target.write(at, size, job.result, result.data());
    }
  });
}

/// `number` as a `T`, having first been rounded to `dtype`.
template <class T>
T rounded(Scalar number, DType dtype) {
  if (std::is_floating_point_v<T> && dtype == dtype_of<T>) return number.to<T>();
  alignas(8) std::array<std::byte, 8> bytes{};
  T value{};
  store_scalar(number, dtype, bytes.data());
  convert_one(dtype, bytes.data(), dtype_of<T>, &value);
  return value;
}

}  // namespace

template <>
void compute(const kernel::Map& call) {
  const auto& [formula, dtype, inputs, out] = call;
  if (out.numel() == 0) return;
  with_number(dtype, [&]<class T>(T) {
    static constexpr auto loops = []<class... F>(const std::variant<F...>*) {
      return std::array{
          std::pair(loop_for<F, T>(std::make_index_sequence<F::arity>()), takes_packets<F, T>)...};
    }(static_cast<const formula::Any*>(nullptr));
    const auto [own, is_packed] = loops[formula.index()];
    Job<T> job = {own,    is_packed, is_predicate(formula) ? DType::boolean : dtype_of<T>,
                  inputs, {},        out};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].tensor == nullptr)
        job.numbers[i] = rounded<T>(inputs[i].number, dtype_of_numbers(formula, dtype));
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (out.dtype() == job.result &&
          (run_plainly(job) || (job.takes_packets && run_by_rows(job))))
        return;
    }
    run_by_blocks(job);
  });
}

}  // namespace spool::cpu
