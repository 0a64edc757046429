// What `vmap` does with whole functions. The op table checks each op's batch rule.

#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("autograd");

namespace {

Tensor values(const Shape& shape, std::int64_t salt) {
  return noise(shape, salt).to(devices().front());
}

Tensor labels(const Integers& each) { return tensor(each).to(devices().front()); }

template <class F>
Tensor looped(const F& f, const Tensor& x) {
  Tensors results;
  for (const Tensor& sample : unbind(x)) results.push_back(f(sample));
  return stack(results);
}

nn::Sequential small_net() {
  return nn::Sequential(nn::Conv2d(2, 3, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                        nn::Linear(12, 4), nn::LayerNorm(4), nn::Linear(4, 3));
}

}  // namespace

TEST_CASE("vmap takes samples from any dim, and puts them in any") {
  const Tensor a = values({2, 5, 3}, 1);
  const Tensor b = values({3}, 2);
  const auto product = [](const Tensor& m, const Tensor& v) { return matmul(m, v); };
  const Tensor expected = matmul(a, b);
  CHECK(error_of(vmap(product, {.in_dims = {1, std::nullopt}, .out_dims = -1})(a, b), expected) <
        1e-14);
  CHECK(error_of(vmap(product, {.in_dims = {-2, std::nullopt}})({a, b}), expected.transpose(0, 1)) <
        1e-14);

  const auto both = [&](const Tensors& x) { return Tensors{sum(x[0]), b, Tensor(), x[0]}; };
  const Tensors results = vmap(both, {.out_dims = {0, 1, 0, 1}})(Tensors{a});
  CHECK(error_of(results[0], sum(a, {1, 2})) < 1e-14);
  CHECK(error_of(results[1], stack({b, b}, 1)) == 0);
  CHECK_FALSE(results[2].defined());
  CHECK(error_of(results[3], a.transpose(0, 1)) == 0);
}

TEST_CASE("vmap gives the same in chunks, and for one sample or none") {
  const auto f = [](const Tensor& x) { return softmax(x * sum(x), 0).slice(0, 1); };
  const Tensor x = values({7, 3}, 1);
  CHECK(error_of(vmap(f, {.chunk_size = 3})(x), looped(f, x)) < 1e-14);
  CHECK(error_of(vmap(f)(x.slice(0, 0, 1)), looped(f, x.slice(0, 0, 1))) < 1e-14);
  CHECK(vmap(f)(x.slice(0, 0, 0)).shape() == Shape(0, 2));
}

TEST_CASE("vmap nests with itself and with every transform") {
  const Tensor x = values({3, 4}, 1);
  const Tensor y = values({5, 4}, 2);
  const auto distance = [](const Tensor& a, const Tensor& b) { return norm(a - b); };
  const auto to_each = vmap(distance, {.in_dims = {std::nullopt, 0}});
  CHECK(error_of(vmap(to_each, {.in_dims = {0, std::nullopt}})(x, y),
                 norm(x.unsqueeze(1) - y.unsqueeze(0), {.dim = 2})) < 1e-14);

  int calls = 0;
  const auto f = [&](const Tensor& t) {
    ++calls;
    return tanh(matmul(y, t)) * logsumexp(t, 0);
  };
  const auto total = [&](const Tensor& t) { return sum(f(t)); };
  const std::vector<std::function<Tensor(const Tensor&)>> transformed = {
      grad(total),
      [&](const Tensor& t) { return jvp(f, t, square(t)).product; },
      [&](const Tensor& t) { return vjp(f, t, y.select(1, 0)).product; },
      [&](const Tensor& t) { return jacobian(f, t); },
      [&](const Tensor& t) { return hessian(total, t); },
      [&](const Tensor& t) { return checkpoint(f, t); }};
  for (const auto& g : transformed) {
    calls = 0;
    const Tensor mapped = vmap(g)(x);
    CHECK(calls == 1);
    CHECK(error_of(mapped, looped(g, x)) < 1e-13);
    const auto by_loop = [&](const Tensor& t) { return looped(g, t); };
    CHECK(error_of(jacobian(vmap(g), x), jacobian(by_loop, x)) < 1e-12);
  }
}

TEST_CASE(
    "per-sample gradients of a module are those of each sample alone, and can be trained on") {
  nn::Sequential model = small_net();
  fill(model, devices().front());
  const Tensor images = values({4, 2, 6, 6}, 1);
  const Tensor classes = labels({0, 2, 1, 2});
  const auto gradients = [&](const Tensor& x, const Tensor& y) {
    Tape tape({.training = false});
    return tape.grad(cross_entropy(model(x.unsqueeze(0)), y.unsqueeze(0)), model.parameters());
  };

  Tape tape({.training = false});
  const Tensors all = vmap(gradients)(images, classes);
  Tensor mapped_size = values({}, 1);
  Tensor looped_size = mapped_size;
  for (const Tensor& each : all) mapped_size += sum(square(each));
  for (std::int64_t i = 0; i < 4; ++i) {
    const Tensors own = gradients(images.select(0, i), classes.select(0, i));
    for (std::size_t k = 0; k < own.size(); ++k) {
      CHECK(error_of(all[k].select(0, i), own[k]) < 1e-12);
      looped_size += sum(square(own[k]));
    }
  }
  CHECK(error_of(flat(tape.grad(mapped_size, model.parameters())),
                 flat(tape.grad(looped_size, model.parameters()))) < 1e-10);
}

TEST_CASE("vmap runs an ensemble through Substitute") {
  nn::Sequential model = small_net();
  fill(model, devices().front());
  const Tensor x = values({2, 2, 6, 6}, 1);
  const auto with = [&](const Tensor& weight) {
    const nn::Substitute member(model, {{"0.weight", weight}});
    return model(x);
  };
  const Tensor weights = values({3, 3, 2, 3, 3}, 2);
  CHECK(error_of(vmap(with)(weights), looped(with, weights)) < 1e-12);
}

TEST_CASE("a bias that only a derivative ignores is still known to the optimiser") {
  nn::Sequential net(nn::Linear(1, 4), nn::Tanh(), nn::Linear(4, 1));
  optim::SGD sgd(net, {.lr = 0.1});
  const auto slope = grad([&](const Tensor& x) { return sum(net(x)); });
  const Tensor x = linspace(0, 1, 3).unsqueeze(1);
  const auto refusal = [&](const auto& slopes) {
    Tape tape;
    const Gradients gradients = tape.backward(sum(square(slopes())));
    return REFUSES(ValueError, "2.bias", sgd.step(gradients));
  };
  CHECK(refusal([&] { return vmap(slope)(x); }) == refusal([&] { return looped(slope, x); }));
}

TEST_CASE("NoGrad and detach inside vmap cut the gradient") {
  const Parameter w("w", values({3}, 1));
  const auto f = [&](const Tensor& x) {
    Tensor frozen;
    {
      const NoGrad constant;
      frozen = exp(x * w);
    }
    return frozen * x * w * (x * w).detach() * w.detach();
  };
  Tape tape;
  const Tensor x = tape.watch(values({2, 3}, 2));
  CHECK(error_of(flat(tape.grad(sum(vmap(f)(x)), {x, w})),
                 flat(tape.grad(sum(looped(f, x)), {x, w}))) < 1e-14);
}

TEST_CASE("random ops draw afresh for each sample, and the trace draws nothing") {
  const TensorOptions here = {.device = devices().front()};
  const auto noisy = [&](const Tensor& x) { return x + rand({4}, here); };
  manual_seed(3);
  const Tensor mapped = vmap(noisy)(zeros({5, 4}, here));
  manual_seed(3);
  CHECK(error_of(mapped, rand({5, 4}, here)) == 0);

  const Tensor halves = full({1, 4, 64, 4}, 0.5, here);
  for (const auto& draw : std::vector<std::function<Tensor(const Tensor&)>>{
           [](const Tensor& t) { return randn_like(t); },
           [](const Tensor& t) { return randint_like(t, 0, 9); },
           [&](const Tensor&) { return randperm(64, here); },
           [](const Tensor& t) { return bernoulli(t); },
           [](const Tensor& t) { return multinomial(t.flatten(), 9); },
           [](const Tensor& t) { return multinomial(t.flatten(), 9, {.replacement = true}); },
           [](const Tensor& t) { return dropout2d(t.transpose(1, 2), {.training = true}); },
           [](const Tensor& t) {
             return scaled_dot_product_attention(t, t, t, {.dropout_p = 0.5});
           }}) {
    int calls = 0;
    const Tensor two =
        vmap([&](const Tensor& t) { return ++calls, draw(t); })(stack({halves, halves}));
    CHECK(calls == 1);
    CHECK(two.select(0, 0).shape() == draw(halves).shape());
    CHECK(error_of(two.select(0, 0), two.select(0, 1)) > 0);
  }

  // The gradient of each sample has that sample's mask.
  const auto dropped = [](const Tensor& x) {
    const Product y =
        vjp([](const Tensor& t) { return dropout(t, {.training = true}); }, x, ones_like(x));
    return Tensors{y.output, y.product};
  };
  const Tensors both = vmap(dropped)(ones({2, 64}, here));
  CHECK(error_of(both[0], both[1]) == 0);
  CHECK(error_of(both[0].select(0, 0), both[0].select(0, 1)) > 0);

  Tape tape;
  const Tensor x = tape.watch(ones({2, 64}, here));
  const Tensor y =
      checkpoint(vmap([](const Tensor& t) { return square(dropout(t, {.training = true})); }), x);
  CHECK(error_of(tape.backward(sum(y))[x], 2 * y) == 0);
}

TEST_CASE("a function that no graph can stand for is called for each sample") {
  const Tensor x = values({5, 3}, 1);
  const auto twice = [](const Tensors& in) {
    return CustomResult{{in[0] * 2}, [](const Tensors& g) { return Tensors{g[0] * 2}; }};
  };
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& t) { return sum(t).item<double>() > 0 ? t : -t; },
      [](const Tensor& t) { return tensor(t.to_vector<double>()); },
      [](const Tensor& t) {
        try {
          return t * sum(t).item<double>();
        } catch (const std::exception&) {
          return t;
        }
      },
      [](const Tensor& t) {
        Generator own(7);
        return t + rand_like(t, {.generator = &own});
      },
      [](const Tensor& t) {
        manual_seed(7);
        return t + rand_like(t);
      },
      [](const Tensor& t) {
        default_generator() = Generator(7);
        return t + rand_like(t);
      },
      [](const Tensor& t) { return Parameter("w", t) * 2; },
      [&](const Tensor& t) { return custom_op("twice", {t}, twice)[0]; }};
  for (const auto& f : functions) {
    CHECK(error_of(vmap(f)(x), looped(f, x)) == 0);
    CHECK(error_of(vmap(vmap(f))(x.unsqueeze(0)), looped(f, x).unsqueeze(0)) == 0);
  }
  CHECK(error_of(jacobian(functions.back(), x).reshape({15, 15}), 2 * eye(15)) == 0);
  REFUSES(ShapeError, "for sample 0 but",
          vmap([](const Tensor& t) { return masked_select(t, t > 0); })(x));
}

TEST_CASE("a refusal that the function catches for the first sample decides no other") {
  const auto f = [](const Tensor& label) {
    try {
      return one_hot(label, 2);
    } catch (const ValueError&) {
      return zeros({2}, {DType::int64, label.device()});
    }
  };
  CHECK(integers(vmap(f)(labels({5, 1, 0}))) == Integers{0, 0, 0, 1, 1, 0});
  REFUSES(ValueError, "catches the refusal", TracedGraph(f, {labels({5}).squeeze(0)}));
}

TEST_CASE("borrowed memory keeps its gradient under vmap, is copied once, and may be refilled") {
  std::array<float, 3> memory = {1, 2, 3};
  const Tensor lent = borrow(std::span<const float>(memory), {1, 3});
  {
    Tape tape;
    const Tensor w = tape.watch(lent);
    const auto f = [&](const Tensor& y) { return sum(y * y * w.flatten()); };
    CHECK(reals(tape.grad(sum(vmap(grad(f))(ones({2, 3}))), w)) == Reals{4, 4, 4});
  }
  CHECK(TracedGraph([&](const Tensor& x) { return x * lent * lent; }, {ones({1, 3})}).size() == 4);
  const auto refills = [&](const Tensor& x) {
    const Tensor first = x * lent;
    memory[0] = 10;
    return first + (x * lent);
  };
  CHECK(reals(vmap(refills)(ones({1, 1, 3}))) == Reals{11, 4, 6});
}

TEST_CASE("vmap checks the values of every sample") {
  const auto loss = [](const Tensor& x, const Tensor& y) { return cross_entropy(x, y); };
  const int line = __LINE__ - 1;
  const std::string text =
      REFUSES(ValueError, "cross_entropy: target[2, 0] is 3, but must be from 0 to 2",
              vmap(loss)(values({3, 3}, 1), labels({0, 1, 3})));
  CHECK(has(text, fmt::format("vmap_test.cpp:{}", line)));
  REFUSES(ValueError, "target[2, 0] is 3",
          vmap(loss, {.chunk_size = 2})(values({3, 3}, 1), labels({0, 1, 3})));
  const Tensor table = values({2, 3}, 1);
  REFUSES(ValueError, "input[1] is 2",
          vmap([&](const Tensor& i) { return embedding(i, table); })(labels({0, 2})));
  REFUSES(ValueError, "other[1] is 0", vmap([](const Tensor& i) { return 6 % i; })(labels({2, 0})));
  const CheckNumerics check;
  REFUSES(ValueError, "log: result is NaN",
          vmap([](const Tensor& t) { return log(t); })(labels({1, -1})));
}

TEST_CASE("a sample of another size than the first loses nothing to overflow") {
  const Tensor x = tensor<float>({1, 2, 3e38F, 2e38F}, {2, 2}).to(devices().front());
  for (const auto& f : std::vector<std::function<Tensor(const Tensor&)>>{
           [](const Tensor& t) { return mean(t); }, [](const Tensor& t) { return stddev(t); },
           [](const Tensor& t) { return norm(t / 2); }}) {
    CHECK(error_of(vmap(f)(x) / looped(f, x), Reals{1, 1}) < 1e-6);
  }
}

TEST_CASE("a loss does not overflow for a later sample's label") {
  const Tensor logits = tensor<float>({3e38F, -3e38F, 0, 0}, {2, 2}).to(devices().front());
  const auto loss = [&](const Tensor& y) { return cross_entropy(logits, y); };
  CHECK(error_of(vmap(loss)(labels({0, 0, 1, 0}).reshape({2, 2})), Reals{0.35, 3e38}) < 1e-6);
}

TEST_CASE("vmap refuses misuse") {
  const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
  const Tensor x = values({3, 2}, 1);
  REFUSES(ShapeError, "inputs[0] has 3 samples but inputs[1] has 2",
          vmap(add)(x, x.transpose(0, 1)));
  REFUSES(ShapeError, "inputs[1] has no dim 0 to map", vmap(add)(x, sum(x)));
  REFUSES(ValueError, "in_dims lists 1 dim, but the function has 2 inputs",
          vmap(add, {.in_dims = {0}})(x, x));
  REFUSES(ValueError, "no input is mapped",
          vmap(add, {.in_dims = {std::nullopt, std::nullopt}})(x, x));
  REFUSES(ValueError, "chunk_size is 0", vmap(add, {.chunk_size = 0})(x, x));
  REFUSES(ValueError, "inputs[1] is undefined", vmap(add)(x, Tensor()));

  Tensor escaped;
  static_cast<void>(vmap([&](const Tensor& t) { return escaped = t * 2; })(x));
  REFUSES(ValueError, "holds only an example", escaped + 1);
  REFUSES(ValueError, "holds only an example", escaped.to_vector<double>());
  REFUSES(ValueError, "holds only an example", escaped.detach());
  const auto on_a_thread = [](const Tensor& t) {
    std::thread([&] { REFUSES(ValueError, "holds only an example", t + 1); }).join();
    return t;
  };
  static_cast<void>(vmap(on_a_thread)(x));

  nn::BatchNorm1d norm(2);
  const StateDict before = norm.state_dict();
  const Tape tape({.training = true});
  REFUSES(ValueError, "may not change running_mean", vmap(norm)(randn({3, 4, 2})));
  const auto looks_first = [&](const Tensor& t) { return norm(t * sum(t).item<float>()); };
  REFUSES(ValueError, "may not change running_mean", vmap(looks_first)(randn({3, 4, 2})));
  const auto twice_soft = [](const Tensor& t) {
    return cross_entropy(softmax(t, 0), zeros_like(t));
  };
  REFUSES(ValueError, "must be logits", vmap(twice_soft)(x));
  CHECK(error_of(flat(norm.state_dict()), flat(before)) == 0);
}

TEST_CASE("a Jacobian's memory is bounded, however many rows it has") {
  const TensorOptions on_meta = {.device = Device::meta()};
  const Tensor wide = zeros({1 << 20, 4}, on_meta);
  const Tensor narrow = zeros({512, 1 << 20}, on_meta);
  meta::reset_peak_memory_stats();
  const std::size_t before = meta::memory_stats().peak_bytes;
  const auto f = [&](const Tensor& x) { return matmul(narrow, tanh(matmul(wide, x))); };
  CHECK(jacobian(f, zeros({4}, on_meta)).shape() == Shape(512, 4));
  CHECK(meta::memory_stats().peak_bytes - before < std::size_t{100} << 20U);
}

TEST_SUITE_END();
