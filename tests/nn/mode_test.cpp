// A layer's mode is known or refused.

#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

nn::Sequential normed() { return nn::Sequential{nn::BatchNorm1d(1), nn::Identity()}; }
Tensor batch() { return tensor<float>({4, 6}, {2, 1}); }

/// A fresh batch norm centres a batch in training, and in evaluation leaves it as it is.
bool trains(const nn::Layer& net) { return std::abs(mean(net(batch())).item<double>()) < 1; }
bool drops(const nn::Layer& net) { return any(net(ones({200, 1})) == 0).item<bool>(); }

struct Adapted : nn::Layer {
  nn::BatchNorm1d& norm = child("norm", nn::BatchNorm1d(1));
  nn::Dropout& drop = child("drop", nn::Dropout());
  Parameter gain = parameter("gain", ones({1}));
  Tensor forward(Tensor x) const override { return drop(norm(x)) * gain; }
};

}  // namespace

TEST_CASE("an ordinary step trains, and with no tape a model evaluates") {
  const auto net = normed();
  const optim::SGD sgd(net);
  CHECK_FALSE(trains(net));
  const Tape tape;
  CHECK(trains(net));
  std::thread([&] { CHECK_FALSE(trains(net)); }).join();
}

TEST_CASE("a saliency map, a teacher and a call under NoGrad are refused, and change nothing") {
  const auto net = normed();
  const auto teacher = normed();
  const optim::SGD sgd(net);
  Tape tape;
  const std::string text = REFUSES(TapeError, "no optimiser holds", teacher(batch()));
  CHECK(has(text, "0 (BatchNorm1d)"));
  CHECK(has(text, "Tape({.training = false})"));
  CHECK(has(text, "set_mode(Mode::eval)"));
  {
    const NoGrad pause;
    REFUSES(TapeError, "under NoGrad", net(batch()));
  }
  REFUSES(TapeError, "has watched a tensor", net(tape.watch(batch())));
  for (const auto* model : {&net, &teacher})
    CHECK(model->state_dict().at("0.running_mean").item<double>() == 0);
}

TEST_CASE("a teacher that a trained model only refers to is refused too") {
  struct Student : nn::Layer {
    nn::Linear& head = child("head", nn::Linear(1, 1));
    nn::Sequential teacher{nn::Linear(1, 1), nn::Dropout()};
    Tensor forward(Tensor x) const override { return head(x) - teacher(x).detach(); }
  };
  const Student student;
  const optim::SGD sgd(student);
  const Tape tape;
  REFUSES(TapeError, "no optimiser holds", student(batch()));
  REFUSES(TapeError, "no optimiser holds", student.teacher[1](batch()));
}

TEST_CASE("the innermost scope that states a mode decides") {
  const auto net = normed();
  const Tape outer({.training = true});
  {
    const Tape inner({.training = false});
    const Tape silent;
    CHECK_FALSE(net.training());
    const NoGrad pause({.training = true});
    CHECK(net.training());
    const Tape innermost({.training = false});
    CHECK_FALSE(net.training());
  }
  const NoGrad pause;
  CHECK(trains(net));
}

TEST_CASE("a model with no parameters trains while any optimiser lives") {
  const nn::Dropout layer;
  const Tape tape;
  REFUSES(TapeError, "no optimiser holds", layer(batch()));
  const optim::SGD sgd({Parameter("w", ones({}))});
  CHECK(drops(layer));
}

TEST_CASE("a layer whose result does not depend on the mode is never asked") {
  const nn::Sequential net{nn::Dropout(0), nn::BatchNorm1d(2, {.track_running_stats = false}),
                           nn::InstanceNorm1d(2)};
  const nn::TransformerEncoderLayer encoder(2, 1, {.dropout = 0});
  const nn::LSTM lstm(2, 2);
  Tape tape;
  CHECK(lstm(encoder(net(tape.watch(randn({2, 2, 2}))))).output.shape() == Shape(2, 2, 2));
}

TEST_CASE("a pin or a freeze covers children that are added later") {
  nn::Sequential pinned;
  pinned.set_mode(Mode::train);
  pinned.append(normed());
  CHECK(trains(pinned));

  nn::Sequential frozen;
  frozen.freeze();
  frozen.append(normed());
  frozen.append(nn::Dropout());
  const Tape tape({.training = true});
  CHECK_FALSE(trains(frozen));
  CHECK_FALSE(drops(frozen));
}

TEST_CASE("unfreezing a parameter turns on the dropout around it, but not the norms") {
  nn::Sequential net{Adapted(), Adapted()};
  net.freeze();
  const Adapted& tuned = net.at<Adapted>(0);
  tuned.gain.unfreeze();
  const optim::SGD sgd(net);
  CHECK_FALSE(drops(tuned));
  const Tape tape;
  CHECK(drops(tuned));
  CHECK_FALSE(drops(net[1]));
  CHECK(tuned.norm.num_batches_tracked.item<int>() == 0);
  tuned.gain.freeze();
  CHECK_FALSE(drops(tuned));
}

TEST_CASE("the function dropout follows the module that calls it, in a checkpoint too") {
  struct Dropping : nn::Layer {
    Tensor forward(Tensor x) const override {
      return checkpoint([](const Tensor& v) { return dropout(v, {.p = 0.5}); }, x);
    }
  };
  const Dropping net;
  CHECK_FALSE(drops(net));
  REFUSES(ValueError, "pass {.training = true}", dropout(batch()));
  REFUSES(ValueError, "no module is being called", dropout2d(ones({1, 1, 1, 1})));
  Tape tape({.training = true});
  CHECK(drops(net));
  const Tensor x = tape.watch(ones({50}));
  const Tensor y = net(x);
  CHECK(reals(tape.backward(sum(y))[x]) == reals(y));
}

TEST_CASE("a dropout layer that a forward makes follows that module's pin") {
  struct Making : nn::Layer {
    Tensor forward(Tensor x) const override { return nn::Dropout()(x); }
  } net;
  net.set_mode(Mode::train);
  CHECK(drops(net));
  net.set_mode(Mode::eval);
  const Tape tape({.training = true});
  CHECK_FALSE(drops(net));
}

namespace {

/// Whether the compiler calls any constructor for `T{T()}`. clang takes it to be the inner object.
struct Braces {
  Braces() = default;
  Braces(std::initializer_list<Braces> /*inner*/) : are_seen(true) {}

  bool are_seen = false;
};

}  // namespace

TEST_CASE("a container in the braces of another is its child" *
          doctest::skip(!Braces{Braces()}.are_seen)) {
  const nn::Sequential nested{nn::Sequential{nn::Linear(1, 1), nn::ReLU()}};
  CHECK(nested.size() == 1);
  CHECK(nested.state_dict().contains("0.0.weight"));
  const nn::ModuleList lists{nn::ModuleList{nn::ReLU(), nn::ReLU()}};
  CHECK(lists.size() == 1);
  CHECK(nn::Sequential{normed(), normed(), normed()}.size() == 3);
}

TEST_SUITE_END();
