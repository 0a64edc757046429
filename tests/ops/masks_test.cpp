// What a mask hides reaches no output and no gradient.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The last overflows in scores, and in the gradients of weights.
const Reals poisons = {NAN, HUGE_VAL, -HUGE_VAL, 3e38};

Tensor tested(const Tensor& t, DType dtype = DType::float32) {
  return t.to(is_floating_point(t.dtype()) ? dtype : t.dtype()).to(devices().front());
}

/// `f`, its gradients, and those of a function of its recorded gradients, end to end.
Tensor with_derivatives(const Function& f, const Tensors& inputs) {
  Tensors results;
  for (const bool again : {false, true}) {
    Tape tape;
    Tensors x;
    for (const Tensor& input : inputs) x.push_back(tape.watch(input));
    results.push_back(f(x));
    Tensor loss = sum(sin(results.back()));
    if (again) {
      for (const Tensor& slope : tape.grad(loss, x)) loss += sum(sin(slope));
    }
    const Gradients gradients = tape.backward(loss);
    for (const Tensor& t : x) results.push_back(gradients[t]);
  }
  return flat(results);
}

/// Checks that `f` and its derivatives are the same whatever its inputs hold where `hidden` does.
void check_hides(const Function& f, const Tensors& inputs, const Tensors& hidden,
                 double tolerance = 1e-5) {
  const Tensor expected = with_derivatives(f, inputs);
  REQUIRE(all(isfinite(expected)).item<bool>());
  for (const double poison : poisons) {
    CAPTURE(poison);
    Tensors x = inputs;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (hidden[i].defined())
        x[i] = where(hidden[i], tested(full({}, poison), x[i].dtype()), x[i]);
    }
    CHECK(error_of(with_derivatives(f, x), expected) < tolerance);
  }
}

Tensors query_key_value(std::int64_t queries, std::int64_t keys, DType dtype = DType::float32) {
  return {tested(noise({2, queries, 5}, 1), dtype), tested(noise({2, keys, 5}, 2), dtype),
          tested(noise({2, keys, 3}, 3), dtype)};
}

Tensor from(std::int64_t first, std::int64_t count) { return tested(arange(count) >= first); }

/// The outputs of a module, and the gradients of its input and parameters.
Tensor with_gradients(const nn::Module& module, const Tensor& input,
                      const std::function<Tensor(const Tensor&)>& f) {
  Tape tape;
  const Tensor x = tape.watch(input);
  const Tensor y = f(x);
  const Gradients gradients = tape.backward(sum(sin(y)));
  Tensors results = {y, gradients[x]};
  for (const Parameter& p : module.parameters()) results.push_back(gradients[p]);
  return flat(results);
}

void check_hides(const nn::Module& module, const Tensor& input, const Tensor& hidden,
                 const std::function<Tensor(const Tensor&)>& f, const Reals& values) {
  const Tensor expected = with_gradients(module, input, f);
  REQUIRE(all(isfinite(expected)).item<bool>());
  for (const double poison : values) {
    CAPTURE(poison);
    CHECK(error_of(with_gradients(module, masked_fill(input, hidden, poison), f), expected) < 1e-5);
  }
}

}  // namespace

// One query takes the composed path, and four the fused one.

TEST_CASE("attention averages the values that it sees, whatever is hidden") {
  for (const std::int64_t queries : {1, 4}) {
    for (const double poison : poisons) {
      Tape tape;
      const Tensor query = tape.watch(tested(zeros({queries, 1})));
      const Tensor key = tape.watch(tested(tensor<double>({0, 1, poison}, {3, 1})));
      const Tensor value = tape.watch(tested(tensor<double>({1, 3, poison}, {3, 1})));
      const Tensor out = scaled_dot_product_attention(query, key, value, !from(2, 3));
      const Gradients gradients = tape.backward(mean(out));
      CHECK(reals(out) == Reals(queries, 2));
      CHECK(reals(gradients[query] * queries) == Reals(queries, 0.5));
      CHECK(reals(gradients[key]) == Reals{0, 0, 0});
      CHECK(reals(gradients[value]) == Reals{0.5, 0.5, 0});
    }
  }
}

TEST_CASE("hidden keys, and queries that see nothing, reach no derivative") {
  for (const std::int64_t queries : {3, 37}) {
    const Tensor visible = !(from(queries - 1, queries).unsqueeze(1) || from(17, 20).unsqueeze(0));
    const Tensor shifts = where(visible, tested(noise({queries, 20}, 4)), -HUGE_VAL);
    const Tensors hidden = {from(queries - 1, queries).unsqueeze(1),
                            from(17, 20).unsqueeze(1),
                            from(17, 20).unsqueeze(1),
                            {}};
    for (const double p : {0.0, 0.25}) {
      const auto attend = [&](const Tensors& x) {
        Generator generator(1);
        return scaled_dot_product_attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : visible,
                                            {.dropout_p = p, .generator = &generator});
      };
      Tensors x = query_key_value(queries, 20);
      check_hides(attend, x, hidden);
      x.push_back(shifts);
      check_hides(attend, x, hidden);
    }
  }
}

TEST_CASE("nor do they in 16 bits") {
  const Tensor later = from(4, 6).unsqueeze(1);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const auto attend = [&](const Tensors& x) {
      const Autocast autocast(dtype);
      return scaled_dot_product_attention(x[0], x[1], x[2], !from(4, 6));
    };
    check_hides(attend, query_key_value(5, 6), {{}, later, later}, 1e-2);
    check_hides(attend, query_key_value(5, 6, dtype), {{}, later, later}, 1e-2);
  }
}

TEST_CASE("a key reaches the queries that see it, and no others") {
  for (const std::int64_t length : {3, 40}) {
    const std::int64_t first = length - 1;
    const Tensor last = from(first, length).unsqueeze(1);
    const Tensors x = query_key_value(length, length);
    for (const bool is_causal : {false, true}) {
      const Tensor mask = is_causal ? Tensor() : tril(tested(ones({length, length}) > 0));
      const auto attend = [&](const Tensors& t) {
        return scaled_dot_product_attention(t[0], t[1], t[2], mask, {.is_causal = is_causal});
      };
      check_hides([&](const Tensors& t) { return attend(t).slice(1, 0, first); }, x,
                  {last, last, last});
      for (const int which : {0, 1, 2}) {
        Tensors spoilt = x;
        spoilt[which] = masked_fill(x[which], last, NAN);
        CHECK(all(isnan(attend(spoilt)) == last).item<bool>());
      }
      const Tensor out = attend({x[0], x[1], masked_fill(x[2], last, -HUGE_VAL)});
      CHECK(all((out == -HUGE_VAL) == last).item<bool>());
    }
  }
}

TEST_CASE("a value whose weight is dropped reaches nothing") {
  const Tensors x = query_key_value(4, 6);
  check_hides(
      [](const Tensors& t) {
        return scaled_dot_product_attention(t[0], t[1], t[2], {.dropout_p = 1});
      },
      x, {{}, {}, from(0, 6).unsqueeze(1)});
}

TEST_CASE("scores beyond the range of their type give the right weights") {
  for (const auto& [dtype, size] : {std::pair(DType::float16, 6e4), std::pair(DType::float32, 1e30),
                                    std::pair(DType::float64, 1e300)}) {
    for (const std::int64_t queries : {1, 4}) {
      for (const double sign : {1, -1}) {
        Tape tape;
        const Tensor query = tape.watch(tested(full({queries, 1}, sign * size, f64), dtype));
        const Tensor key = tested(tensor<double>({0.5, 1, 0.25, 1}, {4, 1}) * size, dtype);
        const Tensor value = tape.watch(tested(tensor<double>({1, 2, 4, 8}, {4, 1}), dtype));
        const Tensor out = scaled_dot_product_attention(query, key, value);
        CHECK(reals(out) == Reals(queries, sign > 0 ? 5 : 4));
        const Gradients gradients = tape.backward(mean(out));
        CHECK(reals(gradients[value]) == (sign > 0 ? Reals{0, 0.5, 0, 0.5} : Reals{0, 0, 1, 0}));
      }
    }
  }
}

TEST_CASE("a floating mask of only 0 and 1 is refused") {
  const Tensor x = tested(ones({4, 1, 6}));
  const Tensor flags = tested(tril(ones({4, 4})));
  const Tensor rows = x.squeeze(1);
  nn::MultiheadAttention attention(6, 2);
  nn::TransformerEncoderLayer encoder(6, 2, {.dim_feedforward = 4, .dropout = 0});
  attention.to(x.device());
  encoder.to(x.device());
  const std::string text = "mask holds only 0 and 1";
  REFUSES(ValueError, text, scaled_dot_product_attention(rows, rows, rows, flags));
  REFUSES(ValueError, text,
          scaled_dot_product_attention(rows, rows, rows, ones_like(flags).to(DType::float16)));
  REFUSES(ValueError, text, attention(x, x, x, {.attn_mask = flags}));
  REFUSES(ValueError, text, attention(x, x, x, {.key_padding_mask = flags.slice(0, 1, 2)}));
  REFUSES(ValueError, text, encoder(x, {.src_mask = flags}));
  REFUSES(ValueError, text, encoder(x, {.src_key_padding_mask = flags.slice(0, 1, 2)}));

  for (const Tensor& shifts : {flags * 0, flags - 1, flags * 2})
    CHECK(error_of(scaled_dot_product_attention(rows, rows, rows, shifts), rows) < 1e-6);
  // Only their sum is of 0 and 1.
  CHECK_NOTHROW(static_cast<void>(attention(
      x, x, x, {.key_padding_mask = tested(full({1, 4}, 0.5)), .attn_mask = flags - 0.5})));
}

TEST_CASE("padding reaches no gradient of a layer's input or parameters") {
  // Three sequences of five positions, of which the first two end early.
  const Tensor padding = tested(arange(5).unsqueeze(0) >= tensor<int>({2, 4, 5}, {3, 1}));
  for (const bool batch_first : {false, true}) {
    const Tensor hidden = (batch_first ? padding : padding.transpose(0, 1)).unsqueeze(2);
    const Tensor x = tested(noise({hidden.size(0), hidden.size(1), 4}, 1));
    const auto kept = [&](const Tensor& y) { return masked_fill(y, hidden, 0); };
    nn::MultiheadAttention attention(4, 2, {.batch_first = batch_first});
    attention.to(x.device());
    for (const Tensor& mask : {padding, where(padding, -HUGE_VAL, 0.0)}) {
      const nn::AttendOptions options = {.key_padding_mask = mask, .need_weights = batch_first};
      check_hides(
          attention, x, hidden, [&](const Tensor& t) { return attention(x, t, t, options).output; },
          poisons);
      check_hides(
          attention, x, hidden,
          [&](const Tensor& t) { return kept(attention(t, t, t, options).output); }, poisons);
      const Tensor spoilt = masked_fill(x, hidden, NAN);
      CHECK(all(isfinite(attention(spoilt, spoilt, spoilt, options).output)).item<bool>());
    }
    check_hides(
        attention, x, hidden,
        [&](const Tensor& t) { return kept(attention(t, t, t, {.is_causal = true}).output); },
        poisons);

    nn::TransformerEncoderLayer encoder(4, 2,
                                        {.dim_feedforward = 6,
                                         .dropout = 0,
                                         .batch_first = batch_first,
                                         .norm_first = batch_first});
    encoder.to(x.device());
    for (const nn::EncoderMasks& masks :
         {nn::EncoderMasks{.src_key_padding_mask = padding}, nn::EncoderMasks{.is_causal = true},
          nn::EncoderMasks{.src_mask = tested(triu(ones({5, 5}) > 0, 1))}}) {
      check_hides(
          encoder, x, hidden,
          [&](const Tensor& t) { return kept(encoder(encoder(t, masks), masks)); }, poisons);
    }
    // A NaN that is not padding is not hidden from its own position.
    const Tensor y = encoder(masked_fill(x, hidden, NAN), {.is_causal = true});
    CHECK(all(isnan(y) == hidden).item<bool>());
  }
}

TEST_CASE("a layer's boolean mask hides a NaN in its floating one") {
  nn::MultiheadAttention attention(2, 1);
  const Tensor x = tested(ones({3, 2}));
  attention.to(x.device());
  const Tensor shifts = masked_fill(tested(zeros({3, 3})), from(2, 3), NAN);
  CHECK(reals(attention(x, x, x, {.key_padding_mask = from(2, 3), .attn_mask = shifts}).weights) ==
        Reals{0.5, 0.5, 0, 0.5, 0.5, 0, 0.5, 0.5, 0});
}

TEST_CASE("the ops that choose pass nothing on from what they leave out") {
  const Tensor x = tested(noise({4, 4}, 1));
  const Tensor upper = tested(triu(ones({4, 4}) > 0, 1));
  const Tensor lower = upper.transpose(0, 1);
  check_hides([&](const Tensors& t) { return where(upper, 0, t[0]); }, {x}, {upper});
  check_hides([&](const Tensors& t) { return masked_fill(t[0], upper, 2); }, {x}, {upper});
  check_hides([&](const Tensors& t) { return masked_select(t[0], !upper); }, {x}, {upper});
  check_hides([](const Tensors& t) { return tril(t[0]); }, {x}, {upper});
  check_hides([](const Tensors& t) { return triu(t[0]); }, {x}, {lower});
  const Tensor rows = from(3, 4).unsqueeze(1);
  check_hides([&](const Tensors& t) { return masked_fill(linear(t[0], t[1]), rows, 0); }, {x, x},
              {rows, {}});
}

TEST_CASE("nor does a gradient that is not finite reach what they leave out") {
  const Tensor x = tested(tensor<float>({1, 2, 3, 4}, {2, 2}));
  const auto gradient = [&](const std::function<Tensor(const Tensor&)>& f) {
    return vjp(f, x, full_like(f(x), HUGE_VAL)).product;
  };
  constexpr double inf = HUGE_VAL;
  CHECK(reals(gradient([](const Tensor& t) { return tril(t); })) == Reals{inf, 0, inf, inf});
  CHECK(reals(gradient([](const Tensor& t) { return clamp(t, 1.5, 3.5); })) ==
        Reals{0, inf, inf, 0});
  CHECK(reals(gradient([](const Tensor& t) { return maximum(t, 2.5); })) == Reals{0, 0, inf, inf});
  CHECK(reals(gradient([](const Tensor& t) { return relu(t - 2.5); })) == Reals{0, 0, inf, inf});
  CHECK(reals(gradient([](const Tensor& t) { return amax(t, 1); })) == Reals{0, inf, 0, inf});
  CHECK(reals(gradient([](const Tensor& t) { return max_pool2d(t.unsqueeze(0), 2); })) ==
        Reals{0, 0, 0, inf});
  CHECK(reals(gradient([](const Tensor& t) {
          return embedding(tested(arange(2)), t, {.padding_idx = 0});
        })) == Reals{0, 0, inf, inf});
}

TEST_CASE("a linear layer's weight gets what a sum over the rows with a gradient gives") {
  constexpr double inf = HUGE_VAL;
  const Tensor x = tested(
      tensor<double>({1, inf, inf, NAN, 0, 2, 3, -inf, 4, 5, NAN, NAN, NAN, NAN, NAN}, {3, 5}));
  const Tensor g = tested(tensor<double>({1, -1, 0, 1, 1, inf, 0, 0, 0}, {3, 3}));
  const Tensor dw =
      vjp([&](const Tensor& w) { return linear(x, w); }, tested(ones({3, 5})), g).product;
  CHECK(error_of(dw, Reals{3, inf, NAN, NAN, 5, 1, -inf, -inf, NAN, 5, inf, inf, -inf, inf, inf}) ==
        0);
}

TEST_CASE(
    "padding that the loss leaves out reaches no gradient through norms and recurrent layers") {
  const Tensor is_padding = from(4, 6).reshape({6, 1, 1});
  const Tensor x = tested(noise({6, 5, 8}, 1));
  nn::LSTM lstm(8, 8);
  nn::GRU gru(8, 8);
  nn::LayerNorm layer(8);
  nn::RMSNorm rms(8);
  const std::vector<std::pair<nn::Module*, Function>> layers = {
      {&lstm, [&](const Tensors& t) { return lstm(t[0]).output; }},
      {&gru, [&](const Tensors& t) { return gru(t[0]).output; }},
      {&layer, [&](const Tensors& t) { return softmax(layer(t[0]), -1); }},
      {&rms, [&](const Tensors& t) { return matmul(rms(t[0]), t[0].transpose(1, 2)); }}};
  for (const auto& [module, call] : layers) {
    module->to(devices().front());
    const Function shown = [&](const Tensors& t) { return where(is_padding, 0, call(t)); };
    check_hides(shown, {x}, {is_padding}, 1e-4);
    const auto of_parameters = [&](const Tensor& input) {
      Tape tape;
      return tape.backward(sum(sin(shown({input})))).flatten(module->parameters());
    };
    CHECK(error_of(of_parameters(where(is_padding, NAN, x)), of_parameters(x)) < 1e-5);
  }
}

TEST_SUITE_END();
