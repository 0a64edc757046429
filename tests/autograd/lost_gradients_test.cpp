// Programs whose gradient would be of something other than what they meant.

#include <cmath>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

Tensor number(double value) { return full({}, value, {DType::float32, accelerator()}); }
double value_of(const Tensor& t) { return t.item<double>(); }

}  // namespace

TEST_CASE("the result of a finished tape is refused by a later one, unless it is detached") {
  const Parameter g("g", number(2));
  const Parameter d("d", number(3));
  Tensor fake;
  {
    const Tape first;
    fake = g * 1;
  }
  CHECK(value_of(fake * d) == 6);
  Tape second;
  const std::string text = REFUSES(TapeError, "b comes from a tape that has finished", d * fake);
  CHECK(has(text, "detach()"));
  CHECK(has(text, "nest the tapes"));
  REFUSES(TapeError, "has finished", d * exp(fake.reshape({1})));
  const Tensor watched = second.watch(fake);
  CHECK(value_of(second.backward(d * fake.detach() + d * watched)[d]) == 4);
}

TEST_CASE("what an inner tape or a transform gave is no finished tape's") {
  const Parameter w("w", number(2));
  const Tensor output = vjp([](const Tensor& x) { return x * x; }, number(3), number(1)).output;
  Tape outer;
  Tensor attacked;
  {
    Tape inner;
    const Tensor x = inner.watch(number(1));
    attacked = 2 * x;
    CHECK(value_of(inner.backward(attacked)[x]) == 2);
  }
  CHECK(value_of(outer.backward(w * attacked * output)[w]) == 18);
}

TEST_CASE("a term that was computed behind the tape's back is refused") {
  const Parameter w("w", number(3));
  const Tensor early = square(w);
  const Tensor slope = grad([&](const Tensor& x) { return w * x * x; })(number(1));
  Tape tape;
  Tensor elsewhere;
  std::thread([&] { elsewhere = square(w); }).join();
  for (const Tensor& term : {early, elsewhere, slope, mse_loss(early, number(1))}) {
    REFUSES(TapeError, "can train nothing", tape.backward(term + w));
    REFUSES(TapeError, "can train nothing", tape.backward(-mean(stack({w, 2 * term})) / 3));
    REFUSES(TapeError, "can train nothing", tape.backward(lerp(w, term, 0.5) / number(2)));
    REFUSES(TapeError, "can train nothing", tape.grad(w - term, w));
  }
  REFUSES(TapeError, "did not record output", tape.grad(early, w));
  const Tensor loss = w + early.detach();
  Tape inner;
  REFUSES(TapeError, "can train nothing", inner.backward(loss + w));
}

TEST_CASE("targets and rollouts that were computed with no tape stay constants") {
  const Parameter w("w", number(3));
  const Parameter frozen("frozen", number(1));
  frozen.freeze();
  const Tensor target = w * 2;
  const Tensor offset = frozen * 2;
  const Tensor chances = softmax(stack({w, w}), 0);
  Tape tape;
  CHECK(value_of(tape.grad(square(w - target), w)) == -6);
  CHECK(value_of(tape.grad((w - target) * number(5), w)) == 5);
  CHECK(value_of(tape.grad(target + (w * target), w)) == 6);
  CHECK(value_of(tape.grad(
            kl_div(log_softmax(stack({w, w}), 0), chances, {.reduction = Reduction::sum}), w)) ==
        0);
  const Tensor paused = [&] {
    const NoGrad pause;
    return w * 2;
  }();
  CHECK(value_of(tape.backward(w + offset + paused + target.detach())[w]) == 1);
}

TEST_CASE("a gradient with respect to a tensor that the output cannot have used is refused") {
  const Tensor unwatched = sin(number(1));
  Tape tape;
  const Tensor x = tape.watch(ones({4, 2}));
  const Tensor column = x.slice(1, 0, 1);
  const Tensor other = x.slice(1, 1, 2);
  const Tensor y = sum(x * x);
  REFUSES(TapeError, "made after the output, by the slice", tape.grad(y, x.slice(1, 0, 1)));
  REFUSES(TapeError, "made after the output", tape.grad(y, tape.watch(ones({}))));
  REFUSES(TapeError, "made after the output", tape.grad(unwatched, x));
  REFUSES(TapeError, "but from its base", tape.grad(y, column));
  CHECK(reals(tape.grad(sum(other), column)) == Reals(4, 0));
  CHECK(reals(tape.grad(sum(tape.grad(sum(3 * x), x)), x)) == Reals(8, 0));

  const Tensor alias = tape.watch(y);
  const Tensor loss = 2 * y;
  const Tensor late = tape.watch(ones({}));
  const Gradients grads = tape.backward(loss);
  for (const Tensor& t : {alias, late}) REFUSES(TapeError, "watched after the loss", grads[t]);
}

TEST_CASE("a function that bypasses its argument through a module is refused") {
  nn::Linear net(2, 1);
  const Tensor x = ones({1, 2});
  const Tensor flat = parameters_to_vector(net.parameters());
  const auto assigns = [&](const Tensor& w) {
    net.weight.assign(w * 1);
    return sum(net(x));
  };
  const auto unflattens = [&](const Tensor& all) {
    vector_to_parameters(all, net.parameters());
    return net(x);
  };
  const auto loads = [&](const Tensor& w) {
    net.load_state_dict({{"weight", w}, {"bias", zeros({1})}});
    return net(x);
  };
  REFUSES(TapeError, "nn::Substitute", grad(assigns)(net.weight));
  REFUSES(TapeError, "nn::Substitute", jacobian(unflattens, flat));
  REFUSES(TapeError, "nn::Substitute", hessian(loads, net.weight));
  REFUSES(TapeError, "nn::Substitute", jacobian([&](const Tensor&) { return net(x); }, flat));
  const auto decays = [&](const Tensor& w) { return sum(net(x)) + sum(w * w); };
  REFUSES(TapeError, "reads the parameter weight", grad(decays)(net.weight));
  const auto ignores_one = [&](const Tensor& input, const Tensor&) { return net(input); };
  REFUSES(TapeError, "reads the parameter bias", jacobian(ignores_one, {x, net.bias}));
  {
    Tape tape;
    REFUSES(TapeError, "nn::Substitute", assigns(tape.watch(x)));
    const nn::Linear other(2, 2);
    REFUSES(TapeError, "nn::Substitute", net.weight.assign(other(x)));
    net.weight.assign(clamp(net.weight, -1, 1));
    net.bias.assign(lerp(net.bias.detach(), other.bias.slice(0, 1), 0.5));
  }

  const auto substitutes = [&](const Tensor& w) {
    const nn::Substitute scope(net, {{"weight", w}});
    return sum(net(x));
  };
  CHECK(reals(grad(substitutes)(net.weight)) == Reals{1, 1});
  CHECK(reals(grad(net)(net.weight)) == reals(net.weight));
  CHECK(reals(hessian(net, x)) == Reals(4, 0));
  CHECK(reals(jacobian(grad(net), x)) == Reals(4, 0));
}

TEST_CASE("gradients of two optimisers are clipped one at a time") {
  const Parameter g("g", number(10));
  const Parameter d("d", number(0.5));
  const optim::SGD of_g({g});
  const optim::SGD of_d({d});
  Tape tape;
  Gradients grads = tape.backward(d * g);
  REFUSES(ValueError, "belong to different optimisers", grads.clip_norm(1));
  CHECK(grads.clip_norm(1, of_g) == 0.5);
  CHECK(grads.clip_norm(1, std::vector<Parameter>()) == 0);
  CHECK(value_of(grads[d]) == 10);
  CHECK(grads.clip_norm(1, {d, d}) == 10);
  CHECK(value_of(grads[d]) == doctest::Approx(1));
  CHECK(value_of(grads[g]) == 0.5);
}

TEST_CASE("clip_norm is right where the squares leave the range") {
  for (const auto& [dtype, unit] : {std::pair(DType::float32, 1e-30),
                                    {DType::float32, 5e37},
                                    {DType::float64, 1e200},
                                    {DType::float64, 1e-200}}) {
    const Parameter w("w", zeros({2}, {dtype, accelerator()}));
    Gradients grads;
    grads.set(w, (tensor<double>({3, 4}) * unit).to(dtype).to(accelerator()));
    CHECK(grads.clip_norm(1e-3) / unit == doctest::Approx(5));
    if (unit > 1) CHECK(error_of(grads[w] * 5e3, Reals{3, 4}) < 1e-6);
  }
}

TEST_CASE("a checkpoint notices a second run with other values") {
  const auto run = [](const auto& f, const auto& change) {
    Tape tape;
    const Tensor x = tape.watch(arange(300, {DType::float32, accelerator()}));
    const Tensor y = checkpoint(f, x);
    change();
    return tape.backward(sum(y))[x];
  };
  int shift = 1;
  Tensor mask = arange(300, {.device = accelerator()}) < 7;
  const auto shifted = [&](const Tensor& v) { return sin(v + shift); };
  const auto masked = [&](const Tensor& v) { return v * mask; };
  REFUSES(TapeError, "computed other values", run(shifted, [&] { ++shift; }));
  REFUSES(TapeError, "computed other values", run(masked, [&] { mask = flip(mask, 0); }));
  CHECK(value_of(sum(run(masked, [&] { mask = flip(flip(mask, 0), 0); }))) == 7);
}

TEST_CASE("a computed list that is empty never means everything") {
  const Parameter w("w", ones({2, 3}));
  Tape tape;
  const Dims none;
  REFUSES(ValueError, "list of dims is empty", sum(w, none));
  REFUSES(ValueError, "list of dims is empty", mean(w, std::vector<int>()));
  REFUSES(ValueError, "list of dims is empty", any(w, none));
  REFUSES(ValueError, "list of dims is empty", norm(w, {.dim = none}));
  REFUSES(ValueError, "list of dims is empty", roll(w, 1, none));
  CHECK(sum(w, {}, {.keepdim = true}).shape() == Shape(1, 1));
  CHECK(value_of(sum(ones({}), none)) == 1);
  CHECK(tape.backward(sum(w), {.wrt = std::vector<Parameter>()}).parameters().empty());
}

TEST_CASE("a loss of derivatives names the offset that it lost") {
  const nn::Sequential net{nn::Linear(1, 3), nn::Tanh(), nn::Linear(3, 1)};
  optim::SGD sgd(net);
  {
    Tape tape;
    const Tensor x = tape.watch(ones({2, 1}));
    const Gradients grads = tape.backward(sum(square(tape.grad(sum(net(x)), x))));
    REFUSES(ValueError, "2.bias: the loss has only derivatives", sgd.step(grads));
  }
  {
    Tape tape;
    const Gradients grads = tape.backward(sum(square(jacobian(net, ones({1})))));
    REFUSES(ValueError, "{.bias = false}", sgd.step(grads));
  }
  Tape tape;
  const Tensor x = tape.watch(ones({2}));
  REFUSES(TapeError, "made only of derivatives", tape.backward(sum(tape.grad(sum(3 * x), x))));
}

TEST_CASE("reading and writing the rows of a state array takes linear memory") {
  constexpr std::int64_t rows = 400;
  constexpr std::size_t whole = rows * 256 * sizeof(float);
  for (const bool is_in_place : {true, false}) {
    cpu::empty_cache();
    const std::size_t before = cpu::memory_stats().allocated_bytes;
    Tape tape;
    const Tensor p = tape.watch(full({}, 0.5));
    Tensor state = ones({rows, 256});
    std::int64_t moves = 0;
    for (std::int64_t i = 1; i < rows; ++i) {
      const Tensor last = state.slice(0, i - 1, i);
      const float* const place = state.data<float>().data();
      state = is_in_place ? slice_scatter(std::move(state), p * last, 0, i, i + 1)
                          : where(arange(rows).unsqueeze(1) == i, p * last, state);
      moves += state.data<float>().data() != place ? 1 : 0;
    }
    // The sum of i p^(i - 1) is 1 / (1 - p)^2.
    CHECK(value_of(tape.backward(sum(state))[p]) == doctest::Approx(4 * 256));
    CHECK(cpu::memory_stats().peak_bytes - before < 8 * whole);
    if (is_in_place) CHECK(moves == 1);
  }
}

TEST_CASE("a printed tape shows the buffers that views and checkpoints hold") {
  Tape tape;
  const Tensor x = tape.watch(ones({4, 256}));
  const Tensor part = sin(x.slice(0, 0, 2));
  CHECK(has(to_string(tape), "saves float32[2, 256] (a view of 4.0 KiB)"));
  const Tensor again = checkpoint([](const Tensor& v) { return sin(sum(v, 1)); }, x);
  CHECK(has(to_string(tape), "saves float32[4, 256]"));
}

TEST_SUITE_END();
