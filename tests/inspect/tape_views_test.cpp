// What the page does with its data is tested in a browser, by tests/page/.

#include <nlohmann/json.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("inspect");

namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

json data_of(const std::string& page) {
  const std::string opening = R"(type="application/json">)";
  const std::size_t begin = page.find(opening) + opening.size();
  return json::parse(page.substr(begin, page.find("</script>", begin) - begin));
}

Texts numbers(const json& value) { return value.at("numbers").get<Texts>(); }

struct Named : nn::Layer {
  explicit Named(const std::string& name) : inner(child(name, nn::Sequential(nn::Linear(2, 2)))) {}
  Tensor forward(Tensor x) const override { return relu(inner(x)); }
  nn::Sequential& inner;
};

}  // namespace

TEST_CASE("a graph has each entry with its shape, device and saved values, inside its modules") {
  for (const Device device : devices()) {
    Named net("block");
    net.to(device);
    Tape tape;
    const Tensor loss = sum(net(ones({3, 2}, {.device = device})));
    const std::string dot = tape.to_dot();
    const std::size_t outer = dot.find(R"x(label="block")x");
    const std::size_t inner = dot.find(R"x(label="0 (Linear)")x");
    CHECK(dot.find("relu(") < outer);
    CHECK(outer < inner);
    CHECK(inner < dot.find("parameter block.0.weight"));
    CHECK(has(dot, fmt::format(R"(relu(%2)\nfloat32[3, 2]  {}\nsaves float32[3, 2])", device)));
    CHECK(has(dot, "n2 -> n3;"));
    static_cast<void>(tape.backward(loss));
    CHECK(!has(tape.to_dot(), "saves"));
  }
}

TEST_CASE("a page has the values, the parts of a gradient at a fork, and their sum") {
  for (const Device device : devices()) {
    Tape tape({.keep_values = true});
    const Tensor x = tape.watch(tensor<float>({1, 2}, {2}).to(device));
    const Tensor loss = sum((x * tensor<float>({1, 2, 3, 4}, {2, 2}).to(device)) + (3 * x));
    const json data = data_of(tape.to_html(loss));
    CHECK(numbers(data["entries"].back()["value"]) == Texts{"34"});

    std::map<std::string, Texts> parts;
    for (const json& step : data["sweep"]) {
      for (const json& give : step["gives"]) {
        if (give["to"] == 0) parts[give["summedFrom"]] = numbers(give["part"]);
      }
    }
    CHECK(parts == std::map<std::string, Texts>{{"", {"6", "6"}}, {"[2, 2]", {"4", "6"}}});
    CHECK(data["sweep"].back()["at"] == 0);
    CHECK(numbers(data["sweep"].back()["gradient"]) == Texts{"10", "12"});
  }
}

TEST_CASE("making a page leaves every tape, and the gradients, as they were") {
  const Tensor input = pattern({4, 5});
  const auto f = [](const Tensor& x) { return softmax(relu(x) * x, 1).slice(0, 1, 3); };
  Tensors gradients;
  for (const bool looks : {false, true}) {
    const Tape outer;
    Tape tape({.keep_values = looks});
    const Tensor x = tape.watch(input);
    const Tensor loss = sum(square(checkpoint(f, x)));
    const std::string before = to_string(tape) + to_string(outer);
    if (looks) CHECK(tape.to_html(loss) == tape.to_html(loss));
    CHECK(to_string(tape) + to_string(outer) == before);
    gradients.push_back(tape.backward(loss)[x]);
  }
  CHECK(reals(gradients[0]) == reals(gradients[1]));
}

TEST_CASE("a small value is shown as it was, though its buffer was reused or refilled") {
  std::vector<float> memory = {1, 2, 3, 4};
  for (const bool keep_values : {false, true}) {
    memory[0] = 1;
    Tape tape({.keep_values = keep_values});
    const Tensor x = tape.watch(borrow(std::span<const float>(memory), {2, 2}));
    const Tensor loss = sum((x.transpose(0, 1) + 1) + 1);
    memory[0] = 9;
    const json entries = data_of(tape.to_html(loss))["entries"];
    CHECK(numbers(entries[0]["value"]) == Texts{"1", "2", "3", "4"});
    CHECK(numbers(entries[1]["value"]) == Texts{"1", "3", "2", "4"});
    CHECK(numbers(entries[2]["value"]) == Texts{"2", "4", "3", "5"});
  }
}

TEST_CASE("a large value has a summary if it was saved or kept, and memory is counted once") {
  for (const bool keep_values : {false, true}) {
    Tape tape({.keep_values = keep_values});
    const Tensor x = tape.watch(arange(100, {.dtype = DType::float32}));
    const Tensor y = relu(x - 49);
    const json entries = data_of(tape.to_html(sum(y * y)))["entries"];
    CHECK(entries[1].contains("value") == keep_values);
    CHECK(entries[2]["value"]["summary"].dump() ==
          R"([["min","0"],["mean","12.75"],["max","50"],["norm","207.2"],["zeros","50%"]])");
    CHECK(entries[2]["savedBytes"] == 400);
    CHECK(entries[3]["savedBytes"] == 0);
  }
}

TEST_CASE("a page shows NaN under CheckNumerics, empty tensors, several outputs, and meta") {
  Tape tape;
  const Tensor x = tape.watch(full({100}, -1.0));
  const Tensor loss = sum(sqrt(x)) + sum(x.slice(0, 0, 0));
  const CheckNumerics check;
  CHECK(has(tape.to_html(loss), R"(["not finite","100"])"));

  for (const Device device : {accelerator(), Device::meta()}) {
    nn::LSTM lstm(2, 3);
    lstm.to(device);
    const Tape recurrent;
    const json data =
        data_of(recurrent.to_html(sum(lstm(ones({2, 1, 2}, {.device = device})).state.c)));
    CHECK(has(data["entries"][data["sweep"].back()["at"].get<int>()]["call"], "parameter"));
    CHECK(data["sweep"].back()["gradient"].contains("numbers") == (device != Device::meta()));
  }
}

TEST_CASE("a page has the line of each call, and its text only if that is asked for") {
  Tape tape;
  const Tensor loss = tape.watch(ones({})) * 2;  // This very line.
  const json data = data_of(tape.to_html(loss, {.show_source = true}));
  CHECK(data["entries"][1]["where"] == fmt::format("tape_views_test.cpp:{}", __LINE__ - 2));
  CHECK(has(data["excerpts"][0]["lines"][2], "This very line."));
  CHECK(!has(tape.to_html(loss), "This very line."));
}

TEST_CASE("a page, a graph and a trace name a source file, but not its folder") {
  const Profiler profiler;
  Tape tape;
  const Location where = Location::current("/home/private/train.cpp", 7);
  const Tensor loss = tape.watch(ones({1}), where).select(0, 0, where);
  const TempDir dir;
  profiler.save_trace(dir / "trace");
  for (const std::string& text :
       {tape.to_html(loss), tape.to_html(loss, {.show_source = true}), tape.to_dot(),
        fmt::format("{}", tape), to_string(profiler), read_file(dir / "trace")}) {
    CHECK(has(text, "train.cpp:7"));
    CHECK(!has(text, "private"));
  }
}

TEST_CASE("names stay text") {
  const std::string name = "</script><!--\"\\&amp;\n\xff TAPE_AS_JSON";
  const Named net(name);
  const Tape tape;
  const std::string page = tape.to_html(sum(net(ones({2}))), {.title = name});
  CHECK(!has(page, "<!--"));
  CHECK(data_of(page)["title"] == "</script><!--\"\\&amp;\n\ufffd TAPE_AS_JSON");
  CHECK(has(tape.to_dot(), R"(label="</script><!--\"\\&amp;amp;\\x0a)"));
}

TEST_CASE("to_html refuses what backward would") {
  Tape tape;
  const Tensor x = tape.watch(ones({2}));
  REFUSES(TapeError, "to_html: loss has 2 elements", tape.to_html(x));
  REFUSES(TapeError, "did not record loss", tape.to_html(ones({})));
  CHECK(numbers(data_of(tape.to_html(x, {.seed = x * 3}))["sweep"][0]["gradient"]) ==
        Texts{"3", "3"});
  const Tensor loss = sum(x);
  static_cast<void>(tape.backward(loss));
  REFUSES(TapeError, "used up", tape.to_html(loss));
}

TEST_SUITE_END();
