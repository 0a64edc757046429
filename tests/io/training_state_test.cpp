#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <numbers>

#include "support.hpp"

TEST_SUITE_BEGIN("io");

namespace {

struct Jittered {
  [[nodiscard]] static int size() { return 10; }
  std::pair<Tensor, int> operator[](int i) const { return {i + randn({2}), i % 2}; }
};

nn::Sequential seeded_net(std::uint64_t seed) {
  manual_seed(seed);
  return nn::Sequential{nn::Linear(2, 4), nn::BatchNorm1d(4), nn::Dropout(0.25), nn::Tanh(),
                        nn::Linear(4, 2)};
}

/// A run with state in every part: dropout, batch norm, augmentation, and steps that overflow.
struct Run {
  explicit Run(std::uint64_t seed = 0, int workers = 2)
      : net(seeded_net(seed)),
        loader(
            Jittered(),
            {.batch_size = 4, .shuffle = true, .num_workers = workers, .device = accelerator()}) {
    net.to(accelerator());
  }

  void train(int epochs, const std::function<void()>& after_step) {
    while (loader.epoch() < epochs) {
      for (const auto& [x, labels] : loader) {
        Tape tape;
        const Autocast autocast(DType::float16);
        const Tensor loss = cross_entropy(net(x), labels);
        skipped += scaler.step(adam, tape.backward(scaler.scale(loss))) ? 0 : 1;
        total_loss += loss.item<double>();
        ++steps;
        after_step();
      }
      schedule.step();
    }
  }

  nn::Sequential net;
  data::DataLoader<std::pair<Tensor, int>> loader;
  optim::AdamW adam{net, {.lr = 0.01}};
  optim::CosineAnnealingLR schedule{adam, 5};
  GradScaler scaler{{.init_scale = 0x1p17, .growth_interval = 2}};
  int steps = 0;
  std::size_t skipped = 0;
  double total_loss = 0;
  io::TrainingState state{{"model", net},       {"optimizer", adam},       {"schedule", schedule},
                          {"scaler", scaler},   {"loader", loader},        {"steps", steps},
                          {"skipped", skipped}, {"total_loss", total_loss}};
};

}  // namespace

// The next test runs this one in a process of its own.
TEST_CASE("a run that is killed after five steps" * doctest::skip()) {
  const char* path = std::getenv("SPOOL_TEST_RUN");
  REQUIRE(path != nullptr);
  Run run(exists(path) ? 99 : 0);
  run.state.resume(path);
  const int first = run.steps;
  run.train(4, [&] {
    if (run.steps == first + 5) std::raise(SIGKILL);
    run.state.save(path);
  });
  run.state.save(path);
}

TEST_CASE("a run that is killed and resumed ends with the bits of one that was not") {
  const TempDir dir;
  Run whole(0, 0);
  whole.train(4, [] {});
  whole.state.save(dir / "whole");
  CHECK(whole.skipped > 0);
  CHECK(whole.skipped < 8);

  const std::string command = fmt::format(
      "SPOOL_TEST_RUN='{}' exec '{}' --no-skip '--test-case=a run that is killed after five steps' "
      ">/dev/null",
      dir / "killed", std::filesystem::read_symlink("/proc/self/exe").string());
  for (const int status : {SIGKILL, SIGKILL, 0}) REQUIRE(std::system(command.c_str()) == status);
  CHECK(read_file(dir / "killed") == read_file(dir / "whole"));
}

TEST_CASE("a run resumes from any step") {
  const TempDir dir;
  Run whole;
  whole.train(2, [&] { whole.state.save(dir / std::to_string(whole.steps)); });
  whole.state.save(dir / "whole");
  for (int step = 1; step <= whole.steps; ++step) {
    Run resumed(step);
    CHECK(!resumed.state.resume(dir / "absent"));
    CHECK(resumed.state.resume(dir / std::to_string(step)));
    resumed.train(2, [] {});
    resumed.state.save(dir / "resumed");
    CHECK(read_file(dir / "resumed") == read_file(dir / "whole"));
  }
}

TEST_CASE("a run resumes with its parts in any order, or with its schedule stepped up") {
  const TempDir dir;
  const auto state_of = [](Run& run, const std::string& order) {
    io::TrainingState state({{"model", run.net}});
    for (const char part : order) {
      if (part == 'o') state.add({"optimizer", run.adam});
      if (part == 's') state.add({"schedule", run.schedule});
      if (part == 'l') state.add({"loader", run.loader});
    }
    state.add({"scaler", run.scaler});
    return state;
  };
  for (const std::string order : {"sol", "los", "lo"}) {
    Run whole;
    whole.train(3, [&] { state_of(whole, order).save(dir / std::to_string(whole.steps)); });
    for (int step = 1; step <= whole.steps; ++step) {
      INFO(order, " at ", step);
      Run resumed(step);
      state_of(resumed, order).load(dir / std::to_string(step));
      while (resumed.schedule.steps() < resumed.loader.epoch()) resumed.schedule.step();
      resumed.train(3, [] {});
      CHECK(reals(flat(resumed.net.state_dict())) == reals(flat(whole.net.state_dict())));
    }
  }
}

TEST_CASE("a schedule is stepped up after an optimiser's state of format 1") {
  Run run;
  run.adam.load_state_dict(
      strip_prefix(io::load(fixture("training_state_format_1.safetensors")), "optimizer."));
  run.schedule.step();
  run.train(1, [] {});
  CHECK(run.adam.lr() == doctest::Approx(0.005 * (1 + std::cos(0.4 * std::numbers::pi))));
}

TEST_CASE("format 1 of a training state still loads, and goes on with the same batches") {
  Run run;
  run.state.load(fixture("training_state_format_1.safetensors"));
  CHECK(run.steps == 4);
  CHECK(run.schedule.steps() == 1);
  CHECK(run.loader.epoch() == 1);
  Run fresh;
  for (int i = 0; i < 4; ++i) static_cast<void>(fresh.loader.next());
  CHECK(reals(run.loader.next()[0]) == reals(fresh.loader.next()[0]));
  const StateDict saved = io::load(fixture("training_state_format_1.safetensors"));
  CHECK(run.scaler.get_scale() == saved.at("scaler.scale").item<double>());
  const StateDict loaded = run.adam.state_dict();
  for (const auto& [key, value] : strip_prefix(saved, "optimizer.")) {
    if (key != "format") CHECK(reals(loaded.at(key)) == reals(value));
  }
}

TEST_CASE("a rank that resumes from the root's file goes on with its own random numbers") {
  const TempDir dir;
  const io::TrainingState state(std::initializer_list<io::TrainingState::Part>{});
  const auto draws_of = [](std::uint64_t seed) {
    manual_seed(seed);
    static_cast<void>(rand({3}));
  };
  draws_of(1);
  const Reals expected = reals(rand({3}));
  draws_of(0);
  state.save(dir / "root");

  setenv("PMI_RANK", "1", 1);
  manual_seed(1);
  state.load(dir / "root");
  state.save(dir / "own");
  CHECK(reals(rand({3})) == expected);
  manual_seed(7);
  state.load(dir / "own");
  unsetenv("PMI_RANK");
  CHECK(reals(rand({3})) == expected);
}

TEST_CASE("tensors, parameters and generators are parts too") {
  const TempDir dir;
  Tensor history = ones({2}, {.device = accelerator()});
  const Parameter w("w", ones({1}));
  Generator generator(5);
  const io::TrainingState state({{"history", history}, {"w", w}, {"generator", generator}});
  state.save(dir / "run");
  history = history.slice(0, 1);
  w.assign(zeros({1}));
  generator.manual_seed(6);
  state.load(dir / "run");
  CHECK(history.numel() == 2);
  CHECK(history.device() == accelerator());
  CHECK(w.item<double>() == 1);
  CHECK(generator.initial_seed() == 5);
}

TEST_CASE("a load that is refused changes no part") {
  const TempDir dir;
  Run trained;
  trained.train(1, [] {});
  trained.state.save(dir / "good");
  Run run(1);
  run.state.save(dir / "before");
  const auto load_with = [&](const std::string& key, const Tensor& value) {
    StateDict saved = io::load(dir / "good");
    value.defined() ? void(saved[key] = value) : void(saved.erase(key));
    io::save(dir / "bad", saved);
    run.state.load(dir / "bad");
  };
  REFUSES(ValueError, "load \"loader\": position is 11",
          load_with("loader.position", full({}, 11)));
  REFUSES(ShapeError, "load \"model\": 0.bias is [1]", load_with("model.0.bias", ones({1})));
  REFUSES(ValueError, "load \"steps\"", load_with("steps.value", full({}, INT64_MAX)));
  REFUSES(ValueError, "has no part named \"steps\"", load_with("steps.value", {}));
  REFUSES(ValueError, "also holds critic", load_with("critic.weight", ones({1})));
  REFUSES(FileError, "has format 2", load_with("training_state_format", full({}, 2)));
  REFUSES(FileError, "no training state", load_with("training_state_format", {}));
  REFUSES(ValueError, "already a part named \"model\"", run.state.add({"model", run.steps}));
  run.state.save(dir / "after");
  CHECK(read_file(dir / "after") == read_file(dir / "before"));
}

TEST_SUITE_END();
