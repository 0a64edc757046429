// classify and gpt, run as a user runs them. scripts/check-all trains them in full.

#include <sys/wait.h>

#include <cstdlib>

#include "gpt/model.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("examples");

namespace {

/// Runs a program inside `dir`, and returns what it printed.
std::string run(const TempDir& dir, const std::string& command, bool succeeds = true) {
  const int status = std::system(
      fmt::format("cd '{}' && '{}'/{} >log 2>&1", dir / "", SPOOL_PROGRAMS, command).c_str());
  std::string text = read_file(dir / "log");
  INFO(command, "\n", text);
  CHECK(WIFEXITED(status));
  CHECK((WEXITSTATUS(status) == 0) == succeeds);
  return text;
}

const std::string tiny = " --context 3 --width 4 --layers 1 --heads 1 --length 1";

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

void write_idx(const std::string& path, const Tensor& values) {
  std::string bytes = {0, 0, 8, static_cast<char>(values.dim())};
  for (const std::int64_t size : values.shape())
    bytes += {0, 0, static_cast<char>(size / 256), static_cast<char>(size % 256)};
  for (const std::int64_t value : integers(values)) bytes += static_cast<char>(value);
  write_file(path, bytes);
}

}  // namespace

TEST_CASE("gpt's cached and uncached logits agree") {
  const gpt::Sizes sizes = {.alphabet = 11, .context = 12, .width = 16, .layers = 2, .heads = 2};
  gpt::Model model(sizes);
  model.to(DType::float64);
  const Tensor tokens = randint(0, 11, {2, 12});
  gpt::Cache cache(sizes);
  Tensors pieces;
  for (const Tensor& piece : split(tokens, {5, 1, 1, 4, 1}, 1))
    pieces.push_back(model(piece, &cache));
  CHECK(error_of(cat(pieces, 1), model(tokens, nullptr)) < 1e-13);
}

TEST_CASE("gpt learns a text that a bigram model cannot, and samples it") {
  const TempDir dir;
  std::string text;
  for (int i = 0; i < 40; ++i) text += "aaébb";
  write_file(dir / "text", text);
  const std::string train =
      "gpt train text --steps 60 --context 6 --width 32 --layers 1 --length 1";
  CHECK(has(run(dir, train), "Held-out loss 0.1"));
  CHECK(
      has(run(dir, "gpt sample --prompt aaé --length 12 --temperature 0.1"), "aaébbaaébbaaébb\n"));
  const std::string trained = read_file(dir / "gpt.safetensors");
  CHECK(!has(run(dir, train + " --resume"), "step"));
  CHECK(has(run(dir, train + " --resume --heads 2", false), "other sizes"));
  CHECK(read_file(dir / "gpt.safetensors") == trained);
  CHECK(has(run(dir, "gpt sample --prompt x", false), "\"x\" is not in the text"));
  CHECK(has(run(dir, "gpt train text --overwrite", false), "at least 650 characters"));
  CHECK(has(run(dir, "gpt train absent --overwrite", false), "absent cannot be read"));
  CHECK(
      has(run(dir, fmt::format("gpt sample --model '{}'", fixture("format_1.safetensors")), false),
          "not written by gpt train"));
}

TEST_CASE("format 1 of gpt's model still samples") {
  const std::string model = fixture("gpt_format_1.safetensors");
  CHECK(
      run(TempDir(), fmt::format("gpt sample --model '{}' --prompt a --length 5 --temperature 0.01",
                                 model)) == "abcabc\n");
}

TEST_CASE("gpt replaces no file unless it is asked to") {
  const TempDir dir;
  write_file(dir / "text", repeated("abc", 20));
  const std::string train = "gpt train text --steps 2" + tiny;
  write_file(dir / "gpt.safetensors", "");
  run(dir, train);
  write_file(dir / "unfinished", read_file(fixture("gpt_unfinished_crlf.safetensors")));
  write_file(dir / "notes", "mine");
  for (const std::string name : {"gpt.safetensors", "unfinished", "notes"}) {
    const std::string before = read_file(dir / name);
    const std::string command = fmt::format("{} --seed 1 --model {}", train, name);
    CHECK(has(run(dir, command, false), name + " is already there"));
    run(dir, command + " --resume", name == "gpt.safetensors");
    run(dir, command + " --resume --overwrite", false);
    CHECK(read_file(dir / name) == before);
    run(dir, command + " --overwrite");
    CHECK(read_file(dir / name) != before);
  }
  CHECK(has(run(dir, train + " --model ./text --overwrite", false), "the text itself"));
}

TEST_CASE("gpt reads a text as any editor saves it, and names the cause if it is not UTF-8") {
  const TempDir dir;
  const std::string mark = "\xEF\xBB\xBF";
  const auto train = [&](const std::string& text, bool succeeds = true) {
    write_file(dir / "text", text);
    const std::string log = run(dir, "gpt train text --steps 2 --overwrite" + tiny, succeeds);
    return succeeds ? read_file(dir / "gpt.safetensors") : log;
  };
  const std::string clean = train(repeated("aé\n", 20));
  CHECK(train(mark + repeated("aé\n", 20)) == clean);
  CHECK(train(repeated(mark + repeated("aé\r\n", 10), 2)) == clean);
  CHECK(train(repeated("aé\r", 20)) == clean);
  CHECK(has(train("a\r\n" + repeated("\xE9\n", 40), false), "not UTF-8: line 2 has the byte 0xE9"));
  for (const std::string start : {"\xFF\xFE", ""})
    CHECK(has(train(start + repeated(std::string("a\0b\0", 4), 40), false), "as UTF-16 does"));

  const auto sample = [&](const std::string& prompt, bool succeeds = true) {
    return run(dir, "gpt sample --length 9 --prompt '" + prompt + "'", succeeds);
  };
  CHECK(sample(mark + "é\r\na") == sample("é\na"));
  CHECK(has(sample("\xE9", false), "the prompt is not UTF-8"));
}

// Commit ff3eaee's gpt was stopped at step 100 of this command. The results are those that it gave.
TEST_CASE("a run of gpt that took a byte-order mark, CRLF and Latin-1 as they were goes on so") {
  const TempDir dir;
  write_file(dir / "text", "\xEF\xBB\xBF" + repeated("a\351b\r\n", 20));
  write_file(dir / "gpt.safetensors", read_file(fixture("gpt_unfinished_crlf.safetensors")));
  CHECK(run(dir, "gpt sample --prompt 'b\r\na\351' --length 2 --temperature 0.01") ==
        "b\r\na\351b\r\n");
  CHECK(has(run(dir, "gpt train text --steps 150 --resume" + tiny), "Held-out loss 1.10"));
}

TEST_CASE("classify learns where the bright row is") {
  const TempDir dir;
  const Tensor labels = arange(256) % 4;
  const Tensor images = (one_hot(labels, 4) * 255).unsqueeze(2).expand({256, 4, 4});
  for (const char* part : {"train", "t10k"}) {
    write_idx(dir / fmt::format("{}-images-idx3-ubyte", part), images);
    write_idx(dir / fmt::format("{}-labels-idx1-ubyte", part), labels);
  }
  CHECK(
      has(run(dir, "classify --data . --epochs 15 --mixed --device sim"), "Test accuracy 100.00%"));
  CHECK(has(run(dir, "classify --data . --epochs 15 --resume"), "Test accuracy 100.00%"));
  const std::string finished = read_file(dir / "classify.safetensors");
  CHECK(has(run(dir, "classify --data . --epochs 1", false), "is already there"));
  CHECK(read_file(dir / "classify.safetensors") == finished);
  run(dir, "classify --data . --epochs 1 --overwrite");
  CHECK(read_file(dir / "classify.safetensors") != finished);
  CHECK(has(run(dir, "classify --data absent --overwrite", false), "-ubyte.gz cannot be read"));
}

TEST_SUITE_END();
