// However a program spells it, a resumed run has the rates of one that never stopped.

#include <cmath>
#include <memory>

#include "support.hpp"

TEST_SUITE_BEGIN("optim");

namespace {

using Schedules = std::vector<std::unique_ptr<optim::LRScheduler>>;

struct Run {
  Run() { sgd.add_group({b}, {.lr = 0.03}); }

  template <class Schedule, class... Args>
  void add(const Args&... args) {
    schedules.push_back(std::make_unique<Schedule>(sgd, args...));
  }

  void update() {
    Tape tape;
    sgd.step(tape.backward(sum(a + b)));
  }

  void step_up(std::int64_t steps) const {
    while (schedules.back()->steps() < steps) {
      for (const auto& schedule : schedules) schedule->step();
    }
  }

  /// The rates of each update, until the schedules are at `steps`.
  Reals train(std::int64_t steps) {
    Reals rates;
    while (schedules.back()->steps() < steps) {
      rates.insert(rates.end(), {sgd.lr(0), sgd.lr(1)});
      update();
      step_up(schedules.back()->steps() + 1);
      if (schedules.back()->steps() == scales_at) sgd.set_lr(sgd.lr() * 0.3);
    }
    return rates;
  }

  Parameter a{"a", zeros({1})};
  Parameter b{"b", zeros({1})};
  optim::SGD sgd{{a}, {.lr = 0.7}};
  Schedules schedules;
  std::int64_t scales_at = -1;
};

using Recipe = void (*)(Run&);

void drops(Run& run) { run.add<optim::MultiStepLR>(Integers{2, 4, 7}); }
void warm_up(Run& run) { run.add<optim::LinearLR>(optim::LinearLROptions{0, 1, 4}); }
void cosine(Run& run) {
  run.add<optim::CosineAnnealingLR>(6, optim::CosineAnnealingLROptions{0.01});
}
void to_zero(Run& run) { run.add<optim::CosineAnnealingLR>(5); }

void lambdas(Run& run) {
  run.add<optim::LambdaLR>(
      [](std::int64_t s) { return std::min(0.3 * static_cast<double>(s + 1), 1.0); });
  run.add<optim::LambdaLR>([](std::int64_t s) { return std::pow(0.9, s); });
}

void chained(Run& run) {
  run.add<optim::LinearLR>();
  cosine(run);
  run.add<optim::StepLR>(2);
}

void sequential(Run& run) {
  const optim::LinearLR first(run.sgd, {0.1, 1, 3});
  const optim::CosineAnnealingLR second(run.sgd, 8);
  run.add<optim::SequentialLR>(optim::SequentialLR::Schedules{first, second}, Integers{3});
}

const std::map<std::string, Recipe> recipes = {
    {"drops", drops},     {"warm_up", warm_up}, {"cosine", cosine},        {"to_zero", to_zero},
    {"lambdas", lambdas}, {"chained", chained}, {"sequential", sequential}};

/// An optimiser's state as format 1 has it.
StateDict without_schedules(StateDict state) {
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("schedules."); });
  return state;
}

struct Saved {
  Saved(Recipe recipe, std::int64_t steps, std::int64_t scales_at = -1)
      : recipe(recipe), steps(steps) {
    run.scales_at = scales_at;
    recipe(run);
    run.train(steps);
    optimizer = run.sgd.state_dict();
    for (const auto& schedule : run.schedules) schedules.push_back(schedule->state_dict());
  }

  /// Each letter makes the schedules (m), loads the optimiser (o), steps them up (r), loads their
  /// states (s), or loads the first one's state and steps the others up (x).
  void resume(Run& resumed, std::string_view spelling) const {
    resumed.scales_at = run.scales_at;
    for (const char letter : spelling) {
      if (letter == 'm') recipe(resumed);
      if (letter == 'o') resumed.sgd.load_state_dict(optimizer);
      if (letter == 'r') resumed.step_up(steps);
      for (std::size_t i = 0; i < resumed.schedules.size(); ++i) {
        optim::LRScheduler& schedule = *resumed.schedules[i];
        if (letter == 's' || (letter == 'x' && i == 0)) schedule.load_state_dict(schedules[i]);
        while (letter == 'x' && schedule.steps() < steps) schedule.step();
      }
    }
  }

  Recipe recipe;
  std::int64_t steps;
  Run run;
  StateDict optimizer;
  std::vector<StateDict> schedules;
};

void check_close(const Reals& rates, const Reals& expected) {
  REQUIRE(rates.size() == expected.size());
  for (std::size_t i = 0; i < rates.size(); ++i)
    CHECK(std::abs(rates[i] - expected[i]) <= 1e-12 * expected[i]);
}

}  // namespace

TEST_CASE("a schedule resumes to the bit, stepped up or loaded, before or after its optimiser") {
  for (const auto& recipe : recipes) {
    for (const std::int64_t steps : {0, 1, 3, 5}) {
      for (const std::int64_t scales_at : {-1, 3}) {
        Saved saved(recipe.second, steps, scales_at);
        const Reals expected = saved.run.train(9);
        for (const std::string spelling :
             {"mor", "omr", "mro", "mos", "oms", "mso", "mox", "omx", "mxo", "moor", "mors"}) {
          INFO(recipe.first, " at ", steps, " as ", spelling, ", scaled at ", scales_at);
          Run resumed;
          saved.resume(resumed, spelling);
          CHECK(reals(flat(resumed.sgd.state_dict())) == reals(flat(saved.optimizer)));
          CHECK(resumed.train(9) == expected);
        }
      }
    }
  }
}

TEST_CASE("a schedule may be stepped up to before or after the saved step") {
  for (const Recipe recipe : {drops, warm_up, cosine, sequential}) {
    for (const std::int64_t steps : {1, 4, 5}) {
      const Reals expected = Saved(recipe, steps).run.train(9);
      Saved saved(recipe, 3);
      saved.steps = steps;
      for (const std::string spelling : {"mor", "omr", "mro"}) {
        INFO(steps, " as ", spelling);
        Run resumed;
        saved.resume(resumed, spelling);
        CHECK(resumed.train(9) == expected);
      }
    }
  }
}

TEST_CASE("a state that is saved again before the schedule is stepped up still resumes") {
  Saved saved(drops, 5);
  Run between;
  saved.resume(between, "mo");
  saved.optimizer = between.sgd.state_dict();
  Run resumed;
  saved.resume(resumed, "omr");
  CHECK(resumed.sgd.lr() == doctest::Approx(0.007));
}

TEST_CASE("an optimiser's state that has no record of its schedules resumes where that is sure") {
  for (const auto& recipe : recipes) {
    for (const std::int64_t steps : {1, 3, 5}) {
      Saved saved(recipe.second, steps);
      saved.optimizer = without_schedules(saved.optimizer);
      const Reals expected = saved.run.train(9);
      for (const std::string spelling : {"mor", "omr", "mro", "mos", "oms", "mso"}) {
        INFO(recipe.first, " at ", steps, " as ", spelling);
        Run resumed;
        saved.resume(resumed, spelling);
        check_close(resumed.train(9), expected);
      }
    }
  }

  Saved scaled(drops, 5, 3);
  scaled.optimizer = without_schedules(scaled.optimizer);
  for (const char* spelling : {"mor", "omr"}) {
    Run resumed;
    scaled.resume(resumed, spelling);
    REFUSES(ValueError, "rate 0.007, 0.0003, but the rate that was loaded is 0.0021, 0.0003",
            resumed.update());
  }
  Run as_advised;
  scaled.resume(as_advised, "mro");
  check_close(as_advised.train(9), scaled.run.train(9));
}

TEST_CASE("a schedule that is made after a load and not stepped up starts from the loaded rate") {
  for (const Recipe recipe : {drops, to_zero}) {
    Run resumed;
    Saved(drops, 3).resume(resumed, "o");
    recipe(resumed);
    Run fresh;
    for (const std::size_t group : {0, 1}) fresh.sgd.set_lr(fresh.sgd.lr(group) * 0.1, group);
    recipe(fresh);
    check_close(resumed.train(5), fresh.train(5));
  }
}

TEST_CASE("a schedule that the program has forgotten to resume is refused") {
  for (const Recipe recipe : {drops, warm_up, cosine, lambdas, sequential}) {
    Run resumed;
    Saved(recipe, 3).resume(resumed, "mo");
    REFUSES(ValueError, "a schedule is still at step 0", resumed.update());
    resumed.step_up(3);
    CHECK(resumed.train(9) == Saved(recipe, 3).run.train(9));
  }
}

TEST_CASE("a schedule may start again where the program has made that right") {
  const Recipe periodic = [](Run& run) { run.add<optim::StepLR>(2); };
  Run at_a_drop;
  Saved(periodic, 4).resume(at_a_drop, "mo");
  check_close(at_a_drop.train(5), Saved(periodic, 4).run.train(9));

  Run shifted;
  shifted.add<optim::MultiStepLR>(Integers{1, 4});
  Saved(drops, 3).resume(shifted, "o");
  check_close(shifted.train(6), Saved(drops, 3).run.train(9));
}

TEST_CASE("a rate that is set by hand around stepping up") {
  const Saved saved(drops, 5);
  Run after;
  saved.resume(after, "mor");
  after.sgd.set_lr(after.sgd.lr() / 2);
  after.train(7);
  CHECK(after.sgd.lr() == doctest::Approx(0.00035));

  for (const std::string first : {"mo", "o"}) {
    const std::string rest = first == "o" ? "mr" : "r";
    Run reset;
    saved.resume(reset, first);
    reset.sgd.set_lr(0.7);
    saved.resume(reset, rest);
    CHECK(reset.sgd.lr() == doctest::Approx(0.007));

    Run unclear;
    saved.resume(unclear, first);
    unclear.sgd.set_lr(0.001);
    REFUSES(ValueError, "for step 0 or for the saved step", saved.resume(unclear, rest));
  }
}

TEST_CASE("a schedule with other options is stepped up along its own curve") {
  const Recipe longer = [](Run& run) { run.add<optim::CosineAnnealingLR>(9); };
  Saved saved(to_zero, 5);
  saved.recipe = longer;
  Run resumed;
  saved.resume(resumed, "mor");
  CHECK(resumed.train(9) == Saved(longer, 5).run.train(9));
  Run unclear;
  REFUSES(ValueError, "not clear which", saved.resume(unclear, "omr"));
}

TEST_CASE("schedules that follow one another, or are stepped at different paces, resume") {
  Run live;
  warm_up(live);
  live.train(4);
  live.schedules.clear();
  drops(live);
  live.train(3);
  const StateDict state = live.sgd.state_dict();
  const Reals expected = live.train(9);
  for (const bool repeats_warm_up : {false, true}) {
    Run resumed;
    resumed.sgd.load_state_dict(state);
    if (repeats_warm_up) {
      warm_up(resumed);
      resumed.step_up(4);
      resumed.schedules.clear();
    }
    drops(resumed);
    resumed.step_up(3);
    CHECK(resumed.train(9) == expected);
  }

  Run first;
  lambdas(first);
  first.update();
  first.schedules[0]->step();
  Run second;
  lambdas(second);
  second.sgd.load_state_dict(first.sgd.state_dict());
  second.schedules[0]->step();
  CHECK(second.train(5) == first.train(5));
}

TEST_CASE("an optimiser that is taken back within a run scales its schedule, as set_lr does") {
  Saved saved(drops, 1);
  saved.run.train(5);
  saved.run.sgd.load_state_dict(saved.optimizer);
  CHECK(saved.run.sgd.lr() == 0.7);
  saved.run.train(7);
  CHECK(saved.run.sgd.lr() == doctest::Approx(0.07));
}

TEST_CASE("the checksums of schedules' options, which are in saved states, stay the same") {
  // One more than Python's zlib.crc32 of texts such as "StepLR 2 0.1".
  Run run;
  chained(run);
  drops(run);
  sequential(run);
  const StateDict state = run.sgd.state_dict();
  Integers checksums(state.at("schedules.count").item<std::size_t>());
  for (std::size_t i = 0; i < checksums.size(); ++i)
    checksums[i] = state.at(fmt::format("schedules.{}.options", i)).item<std::int64_t>();
  CHECK(checksums == Integers{3052925212, 1972243631, 1897128280, 1221033295, 1091578334});
}

TEST_SUITE_END();
