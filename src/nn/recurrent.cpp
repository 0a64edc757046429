// A GRU is run as an LSTM is, with another step and an undefined cell state.

#include "spool/nn/recurrent.hpp"

#include "nn/building.hpp"
#include "ops/op.hpp"
#include "spool/detail/recurrence.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::nn {

using namespace detail;

namespace {

using State = LSTMState;

struct Kind {
  const char* name;
  std::int64_t gates;
  bool has_cell;
  Unrolled (*run)(const Recurrence& layer);
};

constexpr Kind lstm = {"LSTM", 4, true, run_lstm};
constexpr Kind lstm_cell = {"LSTMCell", 4, true, run_lstm};
constexpr Kind gru = {"GRU", 3, false, run_gru};
constexpr Kind gru_cell = {"GRUCell", 3, false, run_gru};

/// A module's `parameter`.
using Declare = std::function<Parameter(const std::string& name, const Tensor& value)>;

RecurrentWeights make_weights(const Kind& kind, std::int64_t in, std::int64_t hidden, bool bias,
                              const std::string& suffix, const Declare& declare, Location where) {
  const Call call(kind.name, where);
  require_positive("input_size", in);
  require_positive("hidden_size", hidden);
  const std::int64_t rows = checked_numel({kind.gates, hidden});
  const auto made = [&](const char* name, const Shape& shape) {
    return shape.size() == 2 || bias ? declare(name + suffix, initial(shape, hidden)) : Parameter();
  };
  return {made("weight_ih", {rows, in}), made("weight_hh", {rows, hidden}), made("bias_ih", {rows}),
          made("bias_hh", {rows})};
}

std::vector<RecurrentWeights> make_layers(const Kind& kind, std::int64_t in, std::int64_t hidden,
                                          const RecurrentOptions& options, const Declare& declare,
                                          Location where) {
  const Call call(kind.name, where);
  require_positive("num_layers", options.num_layers);
  require_chance("dropout", options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  std::vector<RecurrentWeights> all;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      all.push_back(make_weights(kind, layer == 0 ? in : directions * hidden, hidden, options.bias,
                                 fmt::format("_l{}{}", layer, direction == 0 ? "" : "_reverse"),
                                 declare, where));
    }
  }
  return all;
}

/// Checks a call, and returns the state that it starts from. A cell has 0 `layers`.
State first_state(const Kind& kind, const RecurrentWeights& first, const Tensor& input,
                  const State& given, std::int64_t layers, bool batch_first) {
  const Tensor weight = first.weight_ih.detach();
  const Op op(kind.name, Location::unknown(),
              {{"input", input},
               {"weight", weight},
               optional_arg("hidden state", given.h),
               optional_arg("cell state", given.c)});
  const auto suits = [&](const Tensor& state) {
    return !state.defined() || state.dtype() == weight.dtype() ||
           state.dtype() == arithmetic_type(weight.dtype());
  };
  if (!op.lowers() && !(input.dtype() == weight.dtype() && suits(given.h) && suits(given.c)))
    op.require_same_floating_dtype();
  const std::int64_t least_rank = layers > 0 ? 2 : 1;
  const char* layout =
      layers == 0 ? "[N, features]" : (batch_first ? "[N, L, features]" : "[L, N, features]");
  if (input.dim() != least_rank) op.require_rank("input", input, least_rank + 1, layout);
  if (input.size(-1) != weight.size(1)) {
    op.fail<ShapeError>(fmt::format("input has {} features but the layer expects {}",
                                    input.size(-1), weight.size(1)),
                        fmt::format("input must be {}", layout));
  }
  const bool is_batched = input.dim() > least_rank;
  if (layers > 0 && input.size(is_batched && batch_first ? 1 : 0) == 0)
    op.fail<ShapeError>("the sequence is empty");

  Shape shape;
  if (layers > 0) shape.push_back(layers);
  if (is_batched) shape.push_back(input.size(layers > 0 && !batch_first ? 1 : 0));
  shape.push_back(first.weight_hh.size(1));
  if (kind.has_cell && given.h.defined() != given.c.defined())
    op.fail<ValueError>("the state has only one of h and c", "pass both, or neither");
  for (const Arg& arg : {optional_arg("hidden", given.h), optional_arg("cell", given.c)}) {
    if (arg.tensor == nullptr || arg.tensor->shape() == shape) continue;
    op.fail<ShapeError>(
        fmt::format("the {} state is {}, but must be {}", arg.name, arg.tensor->shape(), shape),
        layers > 0 ? "a state is [layers * directions, N, hidden], even with batch_first" : "");
  }
  if (given.h.defined()) return given;
  const Tensor zero = zeros(shape, {weight.dtype(), op.device()});
  return {zero, kind.has_cell ? zero : Tensor()};
}

/// One layer in one direction, over `input` [L, N, features] or [L, features]. It advances `state`.
Tensor run_layer(const Kind& kind, const RecurrentWeights& w, const Tensor& input, bool reverse,
                 State& state) {
  const bool is_batched = input.dim() == 3;
  const auto in = [&](const Tensor& t) { return is_batched || !t.defined() ? t : t.unsqueeze(-2); };
  const auto out = [&](const Tensor& t) { return is_batched || !t.defined() ? t : t.squeeze(-2); };
  // A state takes steps too small for 16 bits, so such a layer runs in float32. What carries its
  // memory to the next call stays so: the cell, or with none, the hidden state.
  const DType dtype = w.weight_ih.dtype();
  const bool is_narrow = element_size(dtype) == 2;
  const auto wide = [&](const Tensor& t) { return is_narrow ? in_arithmetic_type(t) : t; };
  const auto narrow = [&](const Tensor& t) { return is_narrow ? t.to(dtype) : t; };
  const Unrolled result =
      kind.run({wide(in(input)), wide(w.weight_ih), wide(w.weight_hh), wide(w.bias_ih),
                wide(w.bias_hh), wide(in(state.h)), wide(in(state.c)), reverse});
  state = {out(kind.has_cell ? narrow(result.hidden) : result.hidden), out(result.cell)};
  return out(narrow(result.outputs));
}

State run_cell(const Kind& kind, const RecurrentWeights& w, const Tensor& input,
               const State& given) {
  State state = first_state(kind, w, input, given, 0, false);
  static_cast<void>(run_layer(kind, w, input.unsqueeze(0), false, state));
  return state;
}

bool drops(const RecurrentOptions& options) {
  return options.dropout > 0 && options.num_layers > 1;
}

LSTMOutput run_layers(const Kind& kind, const std::vector<RecurrentWeights>& all,
                      const RecurrentOptions& options, bool training, const Tensor& input,
                      const State& given) {
  const State first =
      first_state(kind, all.front(), input, given, std::ssize(all), options.batch_first);
  const bool swaps = options.batch_first && input.dim() == 3;
  Tensor x = swaps ? input.transpose(0, 1) : input;
  Tensors last_h;
  Tensors last_c;
  const auto run_next = [&](bool reverse) {
    const std::int64_t i = std::ssize(last_h);
    State state = {first.h.select(0, i), kind.has_cell ? first.c.select(0, i) : Tensor()};
    Tensor output = run_layer(kind, all[i], x, reverse, state);
    last_h.push_back(state.h);
    last_c.push_back(state.c);
    return output;
  };
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    if (layer > 0) x = dropout(x, {options.dropout, training});
    x = options.bidirectional ? cat({run_next(false), run_next(true)}, -1) : run_next(false);
  }
  return {swaps ? x.transpose(0, 1) : x, {stack(last_h), kind.has_cell ? stack(last_c) : Tensor()}};
}

}  // namespace

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options,
           Location where)
    : all_weights(make_layers(
          lstm, input_size, hidden_size, options,
          [this](const auto& name, const auto& value) { return parameter(name, value); }, where)),
      options_(options) {}

LSTMOutput LSTM::forward(const Tensor& input, const LSTMState& state) const {
  return run_layers(lstm, all_weights, options_, drops(options_) && training(), input, state);
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options,
         Location where)
    : all_weights(make_layers(
          gru, input_size, hidden_size, options,
          [this](const auto& name, const auto& value) { return parameter(name, value); }, where)),
      options_(options) {}

GRUOutput GRU::forward(const Tensor& input, const Tensor& state) const {
  const LSTMOutput result =
      run_layers(gru, all_weights, options_, drops(options_) && training(), input, {state});
  return {result.output, result.state.h};
}

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options,
                   Location where)
    : RecurrentWeights(make_weights(
          lstm_cell, input_size, hidden_size, options.bias, "",
          [this](const auto& name, const auto& value) { return parameter(name, value); }, where)) {}

LSTMState LSTMCell::forward(const Tensor& input, const LSTMState& state) const {
  return run_cell(lstm_cell, *this, input, state);
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options,
                 Location where)
    : RecurrentWeights(make_weights(
          gru_cell, input_size, hidden_size, options.bias, "",
          [this](const auto& name, const auto& value) { return parameter(name, value); }, where)) {}

Tensor GRUCell::forward(const Tensor& input, const Tensor& state) const {
  return run_cell(gru_cell, *this, input, {state}).h;
}

}  // namespace spool::nn
