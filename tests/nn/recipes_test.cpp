// Training that is not the plain loop. The same recipes are in fixtures/make_recipes.py.

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

Tensor given(const Shape& shape, std::int64_t salt) { return noise(shape, salt).to(accelerator()); }

template <class M>
M filled(M model) {
  fill(model, accelerator());
  return model;
}

nn::Sequential mlp(std::int64_t inputs, std::int64_t outputs) {
  return filled(nn::Sequential(nn::Linear(inputs, 5), nn::Tanh(), nn::Linear(5, outputs)));
}

nn::Sequential backbone() {
  return nn::Sequential(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3), nn::ReLU(), nn::Flatten());
}

Tensor state(const nn::Module& model) { return flat(model.state_dict()); }

void check_against_pytorch(const char* name, const Tensors& results) {
  CHECK(error_of(flat(results), io::load(fixture("recipes.safetensors")).at(name)) < 1e-10);
}

}  // namespace

TEST_CASE("WGAN-GP") {
  const auto generator = filled(nn::Sequential(nn::Linear(3, 16), nn::Tanh()));
  const auto critic =
      filled(nn::Sequential(nn::Conv2d(1, 2, 3), nn::GroupNorm(1, 2), nn::LeakyReLU(0.2),
                            nn::Flatten(), nn::Linear(8, 1, {.bias = false})));
  optim::Adam for_critic(critic, {.lr = 0.01, .betas = {0, 0.9}});
  optim::Adam for_generator(generator, {.lr = 0.01, .betas = {0, 0.9}});
  for (int i = 0; i < 2; ++i) {
    const Tensor real = given({4, 1, 4, 4}, 100 + i);
    const Tensor fake = generator(given({4, 3}, 200 + i)).reshape(real.shape());
    Tape tape;
    const Tensor mixed = tape.watch(lerp(real, fake, abs(given({4, 1, 1, 1}, 300))));
    const Tensor slope = tape.grad(sum(critic(mixed)), mixed);
    const Tensor penalty = mean(square(norm(slope.flatten(1), {.dim = 1}) - 1));
    for_critic.step(tape.backward(mean(critic(fake)) - mean(critic(real)) + (10 * penalty)));

    Tape second;
    for_generator.step(
        second.backward(-mean(critic(generator(given({4, 3}, 400 + i)).reshape(real.shape())))));
  }
  check_against_pytorch("wgan", {state(generator), state(critic)});
}

TEST_CASE("a Polyak-averaged target network") {
  const nn::Sequential online = mlp(3, 2);
  nn::Sequential target = mlp(3, 2);
  target.freeze();
  optim::SGD sgd(online, {.lr = 0.1});
  for (int i = 0; i < 3; ++i) {
    Tape tape;
    const Tensor wanted = given({4}, 100 + i) + (0.9 * amax(target(given({4, 3}, 200 + i)), 1));
    sgd.step(tape.backward(smooth_l1_loss(online(given({4, 3}, 300 + i)).select(1, 0), wanted)));
    const StateDict fast = online.state_dict();
    for (const auto& [name, slow] : target.named_parameters())
      slow.assign(lerp(slow, fast.at(name), 0.25));
  }
  check_against_pytorch("polyak", {state(online), state(target)});
}

TEST_CASE("fine-tuning on a frozen backbone") {
  const auto net = filled(nn::Sequential(backbone(), nn::Linear(12, 2)));
  net[0].freeze();
  optim::AdamW adam(net, {.lr = 0.05, .weight_decay = 0.5});
  for (int i = 0; i < 3; ++i) {
    Tape tape;
    adam.step(
        tape.backward(cross_entropy(net(given({4, 2, 4, 4}, 100 + i)), given({4}, 200 + i) > 0)));
  }
  check_against_pytorch("fine_tune", {state(net)});
}

TEST_CASE("a saliency map leaves batch norm's statistics alone") {
  const auto net = filled(nn::Sequential(backbone(), nn::Dropout(), nn::Linear(12, 2)));
  const auto score = [&](const Tensor& image) { return net(image).select(1, 1); };
  check_against_pytorch("saliency", {grad(score)(given({1, 2, 4, 4}, 100)), state(net)});

  Tape tape({.training = false, .watch_parameters = false});
  const Tensor image = tape.watch(given({1, 2, 4, 4}, 100));
  check_against_pytorch("saliency", {tape.backward(score(image))[image], state(net)});
}

TEST_CASE("MAML") {
  const nn::Sequential net = mlp(3, 1);
  optim::SGD sgd(net, {.lr = 0.5});
  const auto loss = [&](std::int64_t salt) {
    return mse_loss(net(given({4, 3}, salt)), given({4, 1}, salt + 1));
  };
  {
    Tape tape;
    StateDict fast;
    for (const auto& [name, parameter] : net.named_parameters()) fast[name] = parameter;
    for (int inner = 0; inner < 2; ++inner) {
      const nn::Substitute adapted(net, fast);
      const Tensor support = loss(100);
      for (auto& [name, w] : fast) w = w - (0.3 * tape.grad(support, w));
    }
    const nn::Substitute adapted(net, fast);
    sgd.step(tape.backward(loss(200)));
  }
  check_against_pytorch("maml", {state(net)});
}

TEST_CASE("truncated backpropagation through an LSTM") {
  const auto lstm = filled(nn::LSTM(3, 2, {.num_layers = 2}));
  optim::RMSprop rmsprop(lstm);
  const Tensors inputs = split(given({12, 2, 3}, 100), 4);
  const Tensors targets = split(given({12, 2, 2}, 101), 4);
  nn::LSTMState carried;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tape tape;
    const auto [output, last] = lstm(inputs[i], carried);
    carried = last.detach();
    Gradients gradients = tape.backward(mse_loss(output, targets[i]));
    gradients.clip_norm(0.05);
    rmsprop.step(gradients);
  }
  check_against_pytorch("truncated", {state(lstm)});
}

TEST_SUITE_END();
