#include "support.hpp"

TEST_SUITE_BEGIN("optim");

namespace {

struct Run {
  Parameter w{"w", zeros({1})};
  optim::SGD sgd{{w}, {.lr = 0.5}};

  /// The rates of the next `count` steps.
  Reals rates(const std::vector<optim::LRScheduler*>& schedules, int count = 20) const {
    Reals found;
    for (int i = 0; i < count; ++i) {
      found.push_back(sgd.lr());
      for (optim::LRScheduler* schedule : schedules) schedule->step();
    }
    return found;
  }
};

void check_rates(const char* name, const Reals& rates) {
  INFO(std::string(name));
  CHECK(error_of(io::load(fixture("training.safetensors")).at(name), rates) < 1e-15);
}

template <class Schedule, class... Args>
void check_schedule(const char* name, const Args&... args) {
  Run run;
  Schedule schedule(run.sgd, args...);
  check_rates(name, run.rates({&schedule}));
}

}  // namespace

TEST_CASE("twenty rates of each schedule are PyTorch's") {
  check_schedule<optim::StepLR>("StepLR", 6, optim::StepLROptions{0.5});
  check_schedule<optim::MultiStepLR>("MultiStepLR", Integers{3, 11, 11});
  check_schedule<optim::LinearLR>("LinearLR");
  check_schedule<optim::CosineAnnealingLR>("CosineAnnealingLR", 20,
                                           optim::CosineAnnealingLROptions{0.1});
  check_schedule<optim::LambdaLR>(
      "LambdaLR", [](std::int64_t steps) { return 1 / static_cast<double>(steps + 2); });

  Run run;
  const optim::LinearLR warm_up(run.sgd, {.start_factor = 0.1, .total_iters = 4});
  const optim::CosineAnnealingLR cosine(run.sgd, 16);
  optim::SequentialLR schedule(run.sgd, {warm_up, cosine}, {4});
  check_rates("SequentialLR", run.rates({&schedule}));
}

TEST_CASE("two schedules multiply, and resume from their states") {
  struct Chained : Run {
    optim::LinearLR warm_up{sgd};
    optim::StepLR drops{sgd, 3, {.gamma = 0.5}};
  };
  Chained first;
  Chained second;
  Reals rates = first.rates({&first.warm_up, &first.drops}, 3);
  second.drops.load_state_dict(first.drops.state_dict());
  second.warm_up.load_state_dict(first.warm_up.state_dict());
  const Reals rest = second.rates({&second.warm_up, &second.drops}, 17);
  CHECK(rest == first.rates({&first.warm_up, &first.drops}, 17));
  rates.insert(rates.end(), rest.begin(), rest.end());
  check_rates("chained", rates);
}

TEST_CASE("a warm-up may start from 0") {
  Run run;
  optim::LinearLR warm_up(run.sgd, {.start_factor = 0, .total_iters = 2});
  CHECK(run.rates({&warm_up}, 4) == Reals{0, 0.25, 0.5, 0.5});

  Run other;
  optim::LinearLR first(other.sgd, {.start_factor = 0, .total_iters = 2});
  optim::StepLR second(other.sgd, 1, {.gamma = 0.5});
  CHECK(other.rates({&first}, 2) == Reals{0, 0.25});
  CHECK(other.rates({&second}, 3) == Reals{0.5, 0.25, 0.125});

  Run joined;
  optim::SequentialLR both(
      joined.sgd, {optim::LinearLR(joined.sgd, {0, 1, 2}), optim::StepLR(joined.sgd, 1, {0.5})},
      {2});
  CHECK(joined.rates({&both}, 4) == Reals{0, 0.25, 0.5, 0.25});
}

TEST_CASE("mistakes in a schedule") {
  Run run;
  Run other;
  optim::StepLR drops(run.sgd, 1);
  REFUSES(ValueError, "step_size is 0", optim::StepLR(run.sgd, 0));
  REFUSES(ValueError, "total_iters is 0", optim::LinearLR(run.sgd, {.total_iters = 0}));
  REFUSES(ValueError, "1 schedules and 1 milestones", optim::SequentialLR(run.sgd, {drops}, {3}));
  REFUSES(ValueError, "another optimiser", optim::SequentialLR(other.sgd, {drops, drops}, {3}));
  REFUSES(ValueError, "lacks the number steps", drops.load_state_dict({{"format", full({}, 1)}}));
  other.sgd.add_group({other.w}, {.lr = 1});
  REFUSES(ValueError, "nothing for the state's param_groups.1",
          drops.load_state_dict(optim::StepLR(other.sgd, 1).state_dict()));
  CHECK(run.sgd.lr() == 0.5);
}

TEST_SUITE_END();
