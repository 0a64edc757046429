#include <nlohmann/json.hpp>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("io");

namespace {

Profiler::Row named(const std::vector<Profiler::Row>& rows, const std::string& name) {
  const auto found = std::ranges::find(rows, name, &Profiler::Row::name);
  REQUIRE_MESSAGE(found != rows.end(), name);
  return *found;
}

double total_of(const std::vector<Profiler::Row>& rows) {
  double total = 0;
  for (const Profiler::Row& row : rows) total += row.forward_seconds + row.backward_seconds;
  return total;
}

struct Named : nn::Layer {
  nn::Linear& inner = child("a \"b\"\n<c>\xFF", nn::Linear(2, 2));
  Tensor forward(Tensor x) const override { return inner(x); }
};

}  // namespace

TEST_CASE("a profile counts each call and byte once, by op, by module and by line") {
  for (const Device device : devices()) {
    nn::Sequential net(nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, 2));
    net.to(device);
    const Tensor x = ones({16, 4}, {.device = device});
    Profiler profiler;
    const int line = __LINE__ + 1;
    const Tensor doubled = x * 2;
    Tape tape;
    static_cast<void>(tape.backward(var(net(doubled))));
    profiler.stop();
    static_cast<void>(exp(x));

    const std::vector<Profiler::Row> ops = profiler.by_op();
    CHECK(named(ops, "linear").calls == 2);
    CHECK(named(ops, "linear").backward_seconds > 0);
    CHECK(named(ops, "mul").backward_seconds == 0);
    // The ops that `var` is made of, and their rules, belong to it.
    CHECK(named(ops, "var").backward_seconds > 0);
    for (const Profiler::Row& row : ops) CHECK((row.name != "exp" && row.name != "square"));

    const Profiler::Row own = named(profiler.by_line(), fmt::format("profiler_test.cpp:{}", line));
    CHECK(own.calls == 1);
    CHECK(own.allocated_bytes == 16 * 4 * 4);
    CHECK(named(profiler.by_module(), "1 (Tanh)").calls == 1);
    CHECK(named(profiler.by_module(), "1 (Tanh)").backward_seconds > 0);

    CHECK(total_of(ops) <= profiler.seconds());
    CHECK(total_of(ops) == doctest::Approx(total_of(profiler.by_module())).scale(0));
    CHECK(total_of(ops) == doctest::Approx(total_of(profiler.by_line())).scale(0));
    CHECK(has(fmt::format("{}", profiler), "2 (Linear)"));
  }
}

TEST_CASE("a trace is JSON whatever the names, and its events nest") {
  const TempDir dir;
  const Named net;
  const Tensor x = ones({1, 2});
  const Profiler profiler;
  static_cast<void>(net(x));
  profiler.save_trace(dir / "trace.json");
  const nlohmann::json trace = nlohmann::json::parse(read_file(dir / "trace.json"));
  CHECK(trace["otherData"]["spool.format"] == 1);
  const nlohmann::json& layer = trace["traceEvents"].at(1);
  const nlohmann::json& op = trace["traceEvents"].back();
  CHECK(layer["name"] == "a \"b\"\n<c>\uFFFD (Linear)");
  CHECK(op["name"] == "linear");
  CHECK(op["args"]["bytes"] == 8);
  const auto end_of = [](const nlohmann::json& event) {
    return event["ts"].get<double>() + event["dur"].get<double>();
  };
  CHECK(layer["ts"] <= op["ts"]);
  CHECK(end_of(op) <= end_of(layer) + 1e-6);
  CHECK(!has(to_string(profiler), "\n<c>"));
  REFUSES(FileError, "cannot be written", profiler.save_trace("/no/such/folder/trace.json"));
}

TEST_CASE("a profiler keeps to its thread, survives errors, and may not be nested") {
  const Tensor x = ones({2});
  Profiler profiler;
  REFUSES(ValueError, "another profiler", Profiler());
  REFUSES(ShapeError, "do not broadcast", x + ones({3}));
  std::thread([&] {
    static_cast<void>(x + x);
    REFUSES(ValueError, "another thread", profiler.stop());
  }).join();
  static_cast<void>(x + x);
  profiler.stop();
  CHECK(named(profiler.by_op(), "add").calls == 2);
  const Profiler next;
  CHECK(next.by_op().empty());
}

TEST_SUITE_END();
