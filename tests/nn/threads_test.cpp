// What threads may share. scripts/check-all runs these under ThreadSanitizer.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("nn");

namespace {

/// Runs each function on a thread of its own, over and over, until the first has run `rounds`
/// times.
void race(int rounds, const std::vector<std::function<void()>>& functions) {
  std::vector<std::jthread> others;
  others.reserve(functions.size());
  for (std::size_t i = 1; i < functions.size(); ++i) {
    others.emplace_back([&, i](const std::stop_token& stop) {
      while (!stop.stop_requested()) functions[i]();
    });
  }
  for (int round = 0; round < rounds; ++round) functions.front()();
}

}  // namespace

TEST_CASE("a thread that reads during steps sees whole values, and a snapshot sees whole steps") {
  struct Pair : nn::Module {
    Parameter a = parameter("a", zeros({70'000}));
    Parameter b = parameter("b", zeros({70'000}));
  } net;
  optim::SGD sgd(net, {.lr = 1});
  std::atomic<int> torn = 0;
  const auto train = [&] {
    Tape tape;
    sgd.step(tape.backward(sum(net.a) + sum(net.b)));
  };
  const auto read = [&] {
    const Tensor a = net.a;
    torn += (amax(a) != amin(a)).item<int>();
    const StateDict state = net.state_dict();
    torn += any(state.at("a") != state.at("b")).item<int>();
  };
  race(200, {train, read});
  CHECK(torn == 0);
  CHECK(amax(net.b).item<double>() == -200);
}

TEST_CASE("no step is lost when threads train one parameter") {
  const Parameter w("w", zeros({100}));
  optim::SGD shared({w}, {.lr = 1});
  optim::SGD own({w}, {.lr = 1});
  std::atomic<int> steps = 0;
  const auto with = [&](optim::SGD& sgd) {
    return [&] {
      Tape tape;
      sgd.step(tape.backward(sum(w)));
      ++steps;
    };
  };
  race(500, {with(shared), with(shared), with(own)});
  CHECK(reals(w) == Reals(100, -steps));
}

TEST_CASE("threads may serve, explain, save, pin and extend a model while another trains it") {
  nn::Sequential net{nn::Linear(4, 4), nn::BatchNorm1d(4), nn::Dropout()};
  optim::Adam adam(net);
  optim::StepLR schedule(adam, 10);
  GradScaler scaler({.init_scale = 2});
  data::DataLoader loader(data::TensorDataset(randn({64, 4})), {.batch_size = 8, .num_workers = 1});
  const auto batch = [&] { return std::get<0>(loader.next()); };
  std::atomic<int> unsound = 0;
  const auto train = [&] {
    Tape tape;
    scaler.step(adam, tape.backward(scaler.scale(mean(square(net(batch()))))));
    schedule.step();
  };
  const auto serve = [&] { unsound += any(isnan(net(batch()))).item<int>(); };
  const auto explain = [&] {
    Tape tape({.training = false});
    const Tensor x = tape.watch(batch());
    unsound += any(isnan(tape.backward(sum(net(x)))[x])).item<int>();
  };
  const auto manage = [&] {
    net.load_state_dict(net.state_dict());
    for (const StateDict& state :
         {adam.state_dict(), schedule.state_dict(), scaler.state_dict(), loader.state_dict()})
      unsound += state.empty() ? 1 : 0;
    net.set_mode(Mode::automatic);
    net.to(DType::float32);
    if (net.size() < 40) net.append(nn::Identity());
  };
  race(200, {train, serve, explain, explain, manage});
  CHECK(unsound == 0);
}

TEST_CASE("a tape or a running profiler refuses to be read by another thread") {
  const Tape tape;
  const Profiler profiler;
  std::thread([&] {
    CHECK_THROWS_AS(static_cast<void>(to_string(tape)), TapeError);
    CHECK_THROWS_AS(static_cast<void>(tape.to_dot()), TapeError);
    CHECK_THROWS_AS(static_cast<void>(profiler.by_op()), ValueError);
  }).join();
}

TEST_CASE("host threads share the kernels' pool, and get the bits that one alone does") {
  const Threads four(4);
  const Tensor x = randn({8, 4000});
  const auto compute = [&] { return matmul(tanh(x.expand({8, 8, 4000})), x.transpose(0, 1)); };
  const Tensor alone = compute();
  std::atomic<int> different = 0;
  const auto compare = [&] { different += any(compute() != alone).item<int>(); };
  race(30, {compare, compare, compare});
  CHECK(different == 0);
}

TEST_CASE("a forked child computes in parallel, whatever its parent was doing") {
  const Threads two(2);
  const Parameter w("w", ones({1 << 18}));
  const auto is_right = [&] { return sum(w + 1).item<double>() == 1 << 19; };
  const auto fork_one = [&] {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(is_right() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  };
  CHECK(is_right());
#ifdef __SANITIZE_ADDRESS__  // Its allocator is not safe to fork while another thread uses it.
  fork_one();
#else
  race(20, {fork_one, [&] { is_right(); }});
#endif
}

TEST_SUITE_END();
