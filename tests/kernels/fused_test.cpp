// Each fused kernel against its formula in ordinary ops, in float64 on the host.

#include <cmath>

#include "kernels/reference.hpp"
#include "kernels/rounds.hpp"

TEST_SUITE_BEGIN("kernels");

namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The result, and then the gradient of each input.
Tensors with_gradients(const Function& f, Tensors inputs, const Tensor& seed) {
  Tape tape;
  for (Tensor& input : inputs) input = tape.watch(input);
  Tensors found = {f(inputs)};
  const Gradients gradients = tape.backward(found.front(), {.seed = seed});
  for (const Tensor& input : inputs) found.push_back(gradients[input]);
  return found;
}

Tensor exact(const Tensor& t) { return t.to(Device::cpu()).to(DType::float64); }

void check_against(const Round& round, const Function& fused, const Function& formula,
                   Tensors inputs) {
  const Tensor seed = round.random(fused(inputs).shape());
  const Tensors actual = with_gradients(fused, inputs, seed);
  for (Tensor& input : inputs) input = exact(input);
  const Tensors expected = with_gradients(formula, inputs, exact(seed));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result ", i, " of an input of ", to_string(inputs.front().shape()));
    CHECK(error_of(actual[i], expected[i]) < (i == 0 ? 2 : 10) * round.tolerance);
  }
}

Tensor plain_softmax(const Tensor& x, std::int64_t dim) {
  return exp(x) / sum(exp(x), dim, {.keepdim = true});
}

}  // namespace

TEST_CASE("attention, with any mask") {
  for_each_round(30, [](const Round& round) {
    const std::int64_t queries = 3 + size_to(50);
    const std::int64_t keys = size_to(between(0, 3) == 0 ? 200 : 50);
    const std::int64_t heads = between(1, 3);
    // Whole packets of features may be read where they lie.
    const auto some_features = [] { return between(0, 1) == 0 ? size_to(40) : 16 * between(1, 3); };
    const std::int64_t features = some_features();
    const bool is_causal = between(0, 1) == 0;
    Tensor mask;
    if (between(0, 1) == 0) mask = round.random({2, 1, between(0, 1) == 0 ? 1 : queries, keys});
    if (mask.defined()) mask = between(0, 1) == 0 ? mask > 0 : where(mask > 0.5, -HUGE_VAL, mask);
    const auto formula = [&](const Tensors& x) {
      Tensor powers = exp(matmul(x[0], x[1].transpose(-1, -2)) / std::sqrt(features));
      if (mask.defined()) powers *= mask.dtype() == DType::boolean ? exact(mask) : exp(exact(mask));
      if (is_causal) powers = tril(powers, std::max<std::int64_t>(keys - queries, 0));
      const Tensor total = sum(powers, -1, {.keepdim = true});
      return matmul(powers / where(total == 0, 1, total), x[2]);
    };
    check_against(round,
                  [&](const Tensors& x) {
                    return scaled_dot_product_attention(x[0], x[1], x[2], mask,
                                                        {.is_causal = is_causal});
                  },
                  formula,
                  {round.random({2, heads, queries, features}),
                   round.random({between(1, 2), heads, keys, features}),
                   round.random({2, heads, keys, some_features()})});
  });
}

TEST_CASE(
    "attention's mask may be learned, by an outer tape only, and may hide what is not finite") {
  const Device device = devices().front();
  const Tensor x = noise({2, 5, 3}, 1).to(device);
  const auto formula = [&](const Tensor& q, const Tensor& bias) {
    return matmul(plain_softmax((matmul(q, x.transpose(1, 2)) / std::sqrt(x.size(2))) + bias, 2),
                  x);
  };
  const auto fused = [&](const Tensor& q, const Tensor& bias) {
    return checkpoint(
        [&x, bias](const Tensor& t) { return scaled_dot_product_attention(t, x, x, bias); }, q);
  };
  const auto gradient = [&](const auto& f) {
    Tape outer;
    const Tensor bias = outer.watch(noise({5, 5}, 2).to(device));
    Tape inner;
    const Tensor q = inner.watch(x);
    const Tensor y = sum(square(f(q, bias)));
    return outer.backward(y + sum(square(inner.grad(y, q))))[bias];
  };
  CHECK(error_of(gradient(fused), gradient(formula)) < 1e-10);
  const Tensor nothing = zeros({5, 5}, {DType::boolean, device});
  CHECK(reals(scaled_dot_product_attention(x, x, x * NAN, nothing)) == Reals(30, 0));
}

TEST_CASE("an LSTM in both directions, from a given state") {
  for_each_round(8, [](const Round& round) {
    const std::int64_t batch = size_to(20);
    const std::int64_t size = size_to(40);
    const Tensor input = round.random({between(1, 7), batch, 3});
    nn::LSTM lstm(3, size, {.bidirectional = true});
    lstm.to(round.dtype);
    lstm.to(input.device());
    const auto fused = [&](const Tensors& x) {
      const nn::Substitute scope(lstm, {{"weight_hh_l0", x[3]}, {"weight_hh_l0_reverse", x[3]}});
      const nn::LSTMOutput y = lstm(x[0], {x[1], x[2]});
      return cat({y.output.flatten(), y.state.h.flatten(), y.state.c.flatten()});
    };
    const auto formula = [&](const Tensors& x) {
      Tensors outputs;
      Tensors hiddens;
      Tensors cells;
      for (const std::int64_t direction : {0, 1}) {
        const nn::RecurrentWeights& w = lstm.all_weights[direction];
        const Tensor of_input =
            linear(x[0], exact(w.weight_ih), exact(w.bias_ih) + exact(w.bias_hh));
        Tensor h = x[1].select(0, direction);
        Tensor c = x[2].select(0, direction);
        Tensors steps;
        for (const Tensor& part : unbind(direction == 0 ? of_input : flip(of_input, 0))) {
          const Tensors gates = chunk(part + linear(h, x[3]), 4, 1);
          c = (sigmoid(gates[1]) * c) + (sigmoid(gates[0]) * tanh(gates[2]));
          h = sigmoid(gates[3]) * tanh(c);
          steps.push_back(h);
        }
        outputs.push_back(direction == 0 ? stack(steps) : flip(stack(steps), 0));
        hiddens.push_back(h);
        cells.push_back(c);
      }
      return cat({cat(outputs, 2).flatten(), stack(hiddens).flatten(), stack(cells).flatten()});
    };
    check_against(round, fused, formula,
                  {input, round.random({2, batch, size}), round.random({2, batch, size}),
                   round.random({4 * size, size}) / size});
  });
}

TEST_CASE("fused attention and LSTM have second derivatives") {
  const Device device = devices().front();
  const auto second_order = [&](const std::function<Tensor(const Tensor&)>& f, const Shape& shape) {
    const auto energy = [&](const Tensor& t) { return sum(square(f(t))); };
    const Tensor x = noise(shape, 1).to(device);
    const Tensor along = noise(shape, 2).to(device);
    // The two ends come from the fused gradient, and the product from the composed one.
    const auto slope = [&](double step) {
      return with_gradients([&](const Tensors& t) { return energy(t[0]); }, {x + (step * along)},
                            {})[1];
    };
    const Tensor product = vjp([&](const Tensor& t) { return grad(energy)(t); }, x, along).product;
    CHECK(error_of(product, (slope(1e-5) - slope(-1e-5)) / 2e-5) < 1e-7);
  };
  second_order(
      [](const Tensor& t) {
        return scaled_dot_product_attention(t, sin(t), t, {.is_causal = true});
      },
      {2, 5, 3});
  nn::LSTM lstm(3, 2, {.bidirectional = true});
  fill(lstm, device);
  second_order(
      [&](const Tensor& t) {
        const nn::LSTMOutput y = lstm(t);
        return y.output + sum(y.state.c);
      },
      {4, 2, 3});
}

TEST_CASE("a batch norm and the ReLU after it in a Sequential give what they give apart") {
  for_each_round(24, [](const Round& round) {
    const std::int64_t channels = size_to(70);
    const bool affine = between(0, 3) > 0;
    const Mode mode = between(0, 3) > 0 ? Mode::train : Mode::eval;
    const Tensors inputs = {round.random({2 + size_to(3), channels, size_to(20), 1 + size_to(20)}),
                            round.random({channels}), round.random({channels})};
    const Tensor seed = round.random(inputs[0].shape());
    const auto results = [&](bool together) {
      nn::Sequential net(nn::BatchNorm2d(channels, {.affine = affine}), nn::ReLU());
      net.to(round.dtype);
      net.to(seed.device());
      net.set_mode(mode);
      const Function f = [&](const Tensors& x) {
        const nn::Substitute scope(
            net, affine ? StateDict{{"0.weight", x[1]}, {"0.bias", x[2]}} : StateDict());
        return together ? net(x[0]) : relu(net[0](x[0]));
      };
      Tensors found = with_gradients(f, inputs, seed);
      found.push_back(f(inputs));  // Not recorded.
      const Function slope = [&](const Tensors& x) {
        return vjp([&](const Tensor& t) { return f({t, x[1], x[2]}); }, x[0], seed).product * x[0];
      };
      for (const Tensor& second : with_gradients(slope, inputs, seed)) found.push_back(second);
      found.push_back(net.state_dict().at("0.running_var"));
      return found;
    };
    const Tensors together = results(true);
    const Tensors apart = results(false);
    for (std::size_t i = 0; i < together.size(); ++i) {
      INFO("result ", i);
      CHECK(error_of(together[i], apart[i]) < round.tolerance);
    }
  });
}

TEST_CASE("a constant channel passes no gradient through a batch norm's ReLU, however it rounds") {
  const Device device = devices().front();
  const Tensor values = arange(1, 200, {DType::float32, device}) / 10;
  nn::Sequential net(nn::BatchNorm1d(values.numel()), nn::ReLU());
  net.to(device);
  Tape tape({.training = true});
  const Tensor x = tape.watch(values.expand({7, values.numel()}));
  const Tensor loss = sum(net(x) * arange(7, {DType::float32, device}).unsqueeze(1));
  CHECK(amax(abs(tape.grad(loss, x))).item<double>() == 0);
  CHECK(amax(abs(tape.backward(loss)[x])).item<double>() == 0);
}

TEST_CASE("group norm and layer norm, with weights and biases") {
  for_each_round(40, [](const Round& round) {
    const std::int64_t groups = size_to(6);
    const std::int64_t channels = groups * (1 + size_to(12));
    const bool is_flat = between(0, 2) == 0;
    Tensor input = round.random(is_flat ? Shape(size_to(200), channels, 1)
                                        : Shape(size_to(4), channels, between(2, 400)));
    if (between(0, 1) == 0) input = input.transpose(1, 2).contiguous().transpose(1, 2);
    const auto formula = [&](std::int64_t parts) {
      return [parts](const Tensors& x) {
        const Tensor rows = x[0].reshape({x[0].size(0), parts, -1});
        const Tensor normal = (rows - mean(rows, 2, {.keepdim = true})) /
                              sqrt(var(rows, 2, {.correction = 0, .keepdim = true}) + 0.1);
        return (normal.reshape(x[0].shape()) * x[1].unsqueeze(1)) + x[2].unsqueeze(1);
      };
    };
    const Tensors inputs = {input, round.random({channels}), round.random({channels})};
    check_against(
        round, [&](const Tensors& x) { return group_norm(x[0], groups, x[1], x[2], {.eps = 0.1}); },
        formula(groups), inputs);
    if (!is_flat) return;
    check_against(
        round,
        [&](const Tensors& x) {
          return layer_norm(x[0].squeeze(2), channels, x[1], x[2], {.eps = 0.1}).unsqueeze(2);
        },
        formula(1), inputs);
  });
}

TEST_CASE("softmax and its gradient, along any dim") {
  for_each_round(40, [](const Round& round) {
    const std::int64_t dim = between(0, 2);
    Shape shape = {size_to(20), size_to(20), size_to(20)};
    shape[dim] = size_to(between(0, 3) == 0 ? 700 : 40);
    const Tensor x = round.random(shape);
    check_against(
        round, [&](const Tensors& t) { return softmax(t[0], dim); },
        [&](const Tensors& t) { return plain_softmax(t[0], dim); }, {x});
    check_against(
        round, [&](const Tensors& t) { return log_softmax(t[0], dim); },
        [&](const Tensors& t) { return log(plain_softmax(t[0], dim)); }, {x});
  });
}

TEST_CASE("3-D convolution, depthwise or not, as a sum of 2-D ones") {
  for_each_round(20, [](const Round& round) {
    const std::int64_t groups = between(1, 4);
    const bool is_depthwise = between(0, 1) == 0;
    const std::int64_t in = is_depthwise ? 1 : size_to(5);
    const std::int64_t out = is_depthwise ? groups : groups * size_to(5);
    const std::int64_t stride = between(1, 3);
    const std::int64_t padding = between(0, 4);
    const std::int64_t dilation = between(1, 2);
    const ConvOptions options = {stride, padding, dilation, groups};
    const auto formula = [&](const Tensors& x) {
      const Tensor padded = pad(x[0], {0, 0, 0, 0, padding, padding});
      Tensors slices;
      for (std::int64_t first = 0; first + ((x[1].size(2) - 1) * dilation) < padded.size(2);
           first += stride) {
        Tensor total = x[2].reshape({1, -1, 1, 1});
        for (std::int64_t tap = 0; tap < x[1].size(2); ++tap)
          total += conv2d(padded.select(2, first + (tap * dilation)), x[1].select(2, tap), options);
        slices.push_back(total);
      }
      return stack(slices, 2);
    };
    check_against(round, [&](const Tensors& x) { return conv3d(x[0], x[1], x[2], options); },
                  formula,
                  {round.random({2, groups * in, between(5, 7), 5, 6}),
                   round.random({out, in, between(1, 3), 2, 3}), round.random({out})});
  });
}

TEST_CASE("products with few rows, few columns or a short sum, with a bias") {
  for_each_round(60, [](const Round& round) {
    Shape sizes = {between(60, 400), between(60, 400), between(60, 1200)};
    std::swap(sizes[2], sizes[between(0, 2)]);
    sizes[between(0, 2)] = size_to(17);
    const Tensors inputs = {round.random({sizes[0], sizes[1]}), round.random({sizes[2], sizes[1]}),
                            round.random({sizes[2]})};
    const Tensor expected =
        tensor(reference::matmul(inputs[0].unsqueeze(0), inputs[1].transpose(0, 1).unsqueeze(0)),
               {sizes[0], sizes[2]}) +
        exact(inputs[2]);
    CHECK(error_of(linear(inputs[0], inputs[1], inputs[2]), expected) < round.tolerance);
    const auto as_images = [](const Tensor& t) { return t.unsqueeze(2).unsqueeze(3); };
    CHECK(error_of(conv2d(as_images(inputs[0]), as_images(inputs[1]), inputs[2]),
                   as_images(expected)) < round.tolerance);
  });
}

TEST_SUITE_END();
