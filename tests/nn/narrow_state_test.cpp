// What accumulates in a module of 16-bit floats goes where it would in float32.

#include <array>
#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

constexpr std::array narrow_dtypes = {DType::float16, DType::bfloat16};

/// Every batch has the mean 1000 and the biased variance 512^2, which float16 cannot hold.
void check_tracks(nn::Layer& layer, DType dtype, double unbiased) {
  layer.to(devices().front());
  layer.to(dtype);
  layer.set_mode(Mode::train);
  const Tensor x = tensor<float>({488, 1512, 488, 1512}, {2, 1, 2}, {dtype, devices().front()});
  for (int step = 0; step < 100; ++step) CHECK(layer(x).dtype() == dtype);
  const double left = std::pow(0.9, 100);
  const StateDict state = layer.state_dict();
  CHECK(error_of(state.at("running_mean"), Reals{1000 * (1 - left)}) < 1e-5);
  CHECK(error_of(state.at("running_var"), Reals{left + (512 * 512 * unbiased * (1 - left))}) <
        1e-5);
  layer.set_mode(Mode::eval);
  CHECK(error_of(layer(x).select(0, 0), Reals{-1 / std::sqrt(unbiased), 1 / std::sqrt(unbiased)}) <
        1e-2);
}

/// With no weights, each gate is its bias.
void set_gates(nn::Module& layer, const std::vector<float>& biases, DType dtype) {
  for (const auto& [name, parameter] : layer.named_parameters())
    parameter.assign(name.starts_with("bias_ih") ? tensor(biases) : zeros(parameter.shape()));
  layer.to(devices().front());
  layer.to(dtype);
}

}  // namespace

TEST_CASE("running statistics stay float32 in a module of 16 bits") {
  for (const DType dtype : narrow_dtypes) {
    nn::BatchNorm1d batch(1);
    check_tracks(batch, dtype, 4.0 / 3);
    CHECK(batch.weight.dtype() == dtype);
    nn::InstanceNorm1d instance(1, {.affine = true, .track_running_stats = true});
    check_tracks(instance, dtype, 2);

    StateDict narrow = batch.state_dict();
    narrow["running_mean"] = narrow["running_var"] = full({1}, 3, {dtype});
    batch.load_state_dict(narrow);
    CHECK(batch.running_var.dtype() == DType::float32);
    CHECK(reals(batch.running_var) == Reals{3});
    batch.to(DType::float64);
    CHECK(batch.running_var.dtype() == DType::float64);

    const Parameter running("running", ones({1}, {dtype}));
    REFUSES(DTypeError, "running statistics of 16 bits",
            batch_norm(ones({2, 1}, {dtype}), running, running, {}, {}, {.training = true}));
  }
}

TEST_CASE("a recurrent state takes steps that 16 bits would round away") {
  constexpr int length = 200;
  const double kept = 1 / (1 + std::exp(-7));
  for (const DType dtype : narrow_dtypes) {
    const Tensor x = zeros({length, 1, 1}, {dtype, devices().front()});
    const Tensor one = ones({1, 1, 1}, {dtype, devices().front()});
    // Each step only multiplies the state by `kept`.
    const Reals expected = {std::pow(kept, length)};
    nn::LSTM lstm(1, 1);
    nn::LSTMCell lstm_cell(1, 1);
    nn::GRU gru(1, 1);
    nn::GRUCell gru_cell(1, 1);
    set_gates(lstm, {0, 7, 0, 0}, dtype);
    set_gates(lstm_cell, {0, 7, 0, 0}, dtype);
    set_gates(gru, {0, 7, 0}, dtype);
    set_gates(gru_cell, {0, 7, 0}, dtype);
    CHECK(lstm(x).output.dtype() == dtype);
    CHECK(gru(x).output.dtype() == dtype);
    CHECK(error_of(lstm(x, {one, one}).state.c, expected) < 1e-4);
    CHECK(error_of(gru(x, one).state, expected) < 1e-4);

    nn::LSTMState state = {one.select(0, 0), one.select(0, 0)};
    Tensor hidden = one.select(0, 0);
    for (const Tensor& step : unbind(x)) {
      state = lstm_cell(step, state);
      hidden = gru_cell(step, hidden);
    }
    CHECK(state.h.dtype() == dtype);
    CHECK(error_of(state.c, expected) < 1e-4);
    CHECK(error_of(hidden, expected) < 1e-4);
  }
}

TEST_SUITE_END();
