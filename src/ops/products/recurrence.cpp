// What does not depend on the state is done once for the whole sequence: the input's part of the
// gates and, in the fused LSTM, the gradient of the hidden weight.

#include "spool/detail/recurrence.hpp"

#include "ops/graph/tracer.hpp"
#include "ops/primitive.hpp"
#include "ops/products/absorbing.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::detail {

namespace {

/// Runs `advance(the input's part of the gates, state)` for each time.
template <class Advance>
Unrolled unroll(const Tensor& of_input, Unrolled state, bool reverse, const Advance& advance) {
  const Tensors parts = unbind(of_input);
  Tensors outputs(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::size_t at = reverse ? parts.size() - 1 - i : i;
    advance(parts[at], state);
    outputs[at] = state.hidden;
  }
  return {stack(outputs), state.hidden, state.cell};
}

enum Argument : std::uint8_t { gates_arg, weight_arg, hidden_arg, cell_arg };

Unrolled composed_lstm(const Tensors& x, bool reverse) {
  return unroll(
      x[gates_arg], {{}, x[hidden_arg], x[cell_arg]}, reverse,
      [&](const Tensor& of_input, Unrolled& state) {
        const Tensors gates = chunk(of_input + linear(state.hidden, x[weight_arg]), 4, -1);
        state.cell = (sigmoid(gates[1]) * state.cell) + (sigmoid(gates[0]) * tanh(gates[2]));
        state.hidden = sigmoid(gates[3]) * tanh(state.cell);
      });
}

/// One of the states [L + 1, N, size].
Tensor state_at(const Tensor& states, std::int64_t index) {
  return view_of(states, without(states.shape(), 0), without(states.strides(), 0),
                 index * states.strides()[0]);
}

/// Its outputs are the hidden states and the last cell, and then the history, for the gradient.
struct Lstm {
  static constexpr std::size_t differentiable = 2;

  std::array<Tensor, 5> run(const Op& op) const {
    const Tensor of_input = widened(op[gates_arg], row_major(3));
    const std::int64_t length = of_input.shape()[0];
    const DType dtype = of_input.dtype();
    const Shape states = with_inserted(op[hidden_arg].shape(), 0, length + 1);
    const LstmHistory history = {op.allocate(of_input.shape(), dtype), op.allocate(states, dtype),
                                 op.allocate(states, dtype), reverse};
    launch(
        kernel::Copy{op[hidden_arg], state_at(history.hiddens, history.before(history.time(0)))});
    launch(kernel::Copy{op[cell_arg], state_at(history.cells, history.before(history.time(0)))});
    Tensor weight = op[weight_arg].detach().transpose(0, 1);
    if (length > 4) weight = weight.contiguous();  // Once, and not by each product.
    launch(op.device(), kernel::Lstm{history, of_input, weight});
    return {narrowed(history.hiddens, 0, history.after(0), length),
            copy_of(state_at(history.cells, history.after(history.time(length - 1)))),
            history.gates, history.hiddens, history.cells};
  }

  static Slots needs(std::size_t /*input*/) { return all_args | results(2, 5); }

  [[nodiscard]] Tensors composed(const Tensors& x) const {
    const Unrolled unrolled = composed_lstm(x, reverse);
    return {unrolled.outputs, unrolled.cell};
  }

  bool fused_vjp(Step& step) const {
    const LstmHistory history = {step.output(2), step.output(3), step.output(4), reverse};
    const Tensor& weight = step.input(weight_arg);
    const Tensor& of_last_cell = step.later_gradients.front();
    const Tensor seen = narrowed(history.hiddens, 0, history.before(0), history.length());
    const Tensor doutputs =
        widened(step.gradient.defined() ? step.gradient : zeros_like(seen), row_major(3));
    const Tensor dgates = allocate_like(history.gates, weight.dtype());
    const Tensor dhidden = zeros_like(step.input(hidden_arg));
    const Tensor dcell = allocate_like(dhidden, weight.dtype());
    launch(kernel::Copy{of_last_cell.defined() ? of_last_cell : dhidden, dcell});
    launch(weight.device(),
           kernel::LstmGradient{history, weight, {doutputs, dhidden, dcell, dgates}});
    if (step.wants(weight_arg)) {
      step.give(weight_arg,
                absorbing_matmul(dgates.flatten(0, 1).transpose(0, 1), seen.flatten(0, 1)));
    }
    if (step.wants(gates_arg)) step.give(gates_arg, dgates);
    if (step.wants(hidden_arg)) step.give(hidden_arg, dhidden);
    if (step.wants(cell_arg)) step.give(cell_arg, dcell);
    return true;
  }

  Tensors batch(Batch& batch) const {
    if (batch.is_mapped(weight_arg)) return batch.compose(*this);
    batch.fold(gates_arg, 1);
    batch.fold(hidden_arg, 0);
    batch.fold(cell_arg, 0);
    const Tensors outputs = batch.apply(*this);
    return {batch.unfolded(outputs[0], 1), outputs[1]};
  }

  [[nodiscard]] Attributes attributes() const { return named("reverse", reverse); }

  bool reverse;
};

Unrolled fused_lstm(const Tensors& x, bool reverse) {
  const Op op("lstm", Location::unknown(),
              {{"input", x[gates_arg]},
               {"weight", x[weight_arg]},
               {"hidden state", x[hidden_arg]},
               {"cell state", x[cell_arg]}});
  const auto outputs = op.apply(Lstm{reverse});
  return {outputs[0], outputs[0].select(0, reverse ? 0 : -1), outputs[1]};
}

/// `Op::whole` for a layer. An outline skips the loop over time, unless a tape needs its steps.
template <class Run>
Unrolled whole_layer(const char* name, const Recurrence& layer, const Run& run) {
  if (!Tracing::is_outlining()) return run();
  const std::array args = {Arg("input", layer.input),
                           Arg("weight_ih", layer.weight_ih),
                           Arg("weight_hh", layer.weight_hh),
                           optional_arg("bias_ih", layer.bias_ih),
                           optional_arg("bias_hh", layer.bias_hh),
                           Arg("hidden", layer.hidden),
                           optional_arg("cell", layer.cell)};
  const bool skips = varies(layer.weight_hh) || varies(layer.input);
  const auto like = [&](const Shape& shape) {
    return stand_in(shape, layer.hidden.dtype(), layer.hidden.device());
  };
  const Shape state = layer.hidden.shape();
  const Unrolled made =
      skips && !Op(name, layer.input.device(), args).is_recorded()
          ? Unrolled{like(with_inserted(state, 0, layer.input.size(0))), like(state), like(state)}
          : run();
  std::array outputs = {made.outputs, made.hidden, made.cell};
  outline_whole(name, args, std::span(outputs).first(layer.cell.defined() ? 3 : 2),
                named("reverse", layer.reverse));
  return {outputs[0], outputs[1], layer.cell.defined() ? outputs[2] : Tensor()};
}

}  // namespace

Unrolled run_lstm(const Recurrence& layer) {
  const Tensor of_input =
      linear(layer.input, layer.weight_ih,
             layer.bias_ih.defined() ? layer.bias_ih + layer.bias_hh : Tensor());
  // Under `Autocast` only that product has 16 bits, so that the steps can be fused.
  const DType dtype = arithmetic_type(of_input.dtype());
  const Tensors x = {of_input.to(dtype), layer.weight_hh.to(dtype), layer.hidden, layer.cell};
  const bool can_fuse =
      layer.hidden.dtype() == dtype && layer.cell.dtype() == dtype && of_input.numel() > 0;
  return whole_layer("lstm", layer, [&] {
    return can_fuse ? fused_lstm(x, layer.reverse) : composed_lstm(x, layer.reverse);
  });
}

Unrolled run_gru(const Recurrence& layer) {
  const Tensor of_input = linear(layer.input, layer.weight_ih, layer.bias_ih);
  const Tensor weight = layer.weight_hh.to(of_input.dtype());
  const Tensor bias = layer.bias_hh.defined() ? layer.bias_hh.to(weight.dtype()) : Tensor();
  const auto advance = [&](const Tensor& part, Unrolled& state) {
    const Tensors x = chunk(part, 3, -1);
    const Tensors h = chunk(linear(state.hidden, weight, bias), 3, -1);
    const Tensor fresh = tanh(x[2] + (sigmoid(x[0] + h[0]) * h[2]));
    state.hidden = fresh + (sigmoid(x[1] + h[1]) * (state.hidden - fresh));
  };
  return whole_layer("gru", layer, [&] {
    return unroll(of_input, {{}, layer.hidden, {}}, layer.reverse, advance);
  });
}

}  // namespace spool::detail
