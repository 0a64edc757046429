// A run's folder, stopping and resuming, and starting from other weights.

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "model/resnet.hpp"
#include "segment/program.hpp"
#include "training/folder.hpp"

TEST_SUITE_BEGIN("segment");

namespace {

namespace fs = std::filesystem;

void write_three(const TempDir& dir) {
  for (const char* name : {"a", "b", "c"}) write_pair(dir, name, halves(20, 20, 9), 0, 255);
}

std::string model_in(const TempDir& dir, const std::string& run) {
  return read_file(dir / (run + "/model.safetensors"));
}

/// Starts training, and sends it a signal once it has saved.
std::string interrupt(const TempDir& dir, const std::string& flags, int signal) {
  const std::string command = fmt::format("cd '{}' && exec '{}' {} --save-every 1 {} >log 2>&1",
                                          dir / "", SPOOL_SEGMENT, train, flags);
  const std::string earlier = read_file(dir / "run/unfinished.safetensors");
  const pid_t child = fork();
  if (child == 0) _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
  int status = 0;
  while (read_file(dir / "run/unfinished.safetensors") == earlier) {
    REQUIRE(waitpid(child, &status, WNOHANG) == 0);
    usleep(500);
  }
  kill(child, signal);
  waitpid(child, &status, 0);
  CHECK((signal == SIGKILL ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == signal);
  return read_file(dir / "log");
}

}  // namespace

TEST_CASE("a run that is stopped, and then killed, resumes to the bits of one that was not") {
  const TempDir dir;
  write_three(dir);
  const std::string flags = tiny + "--steps 150 --validate-every 2";
  check_succeeds(dir, "train --images images --masks masks --out whole" + flags, "step 150/150");
  CHECK(has(interrupt(dir, flags, SIGINT), "run the same command with --resume"));
  CHECK(has(check_succeeds(dir, predict, "Wrote 3 of 3"), "has not finished"));
  check_fails(dir, train, "holds an unfinished run");
  check_fails(dir, train + " --resume --seed 1", "--seed is 1, but the run in run began with 0");
  check_fails(dir, train + " --resume --minutes 1", "began with none");
  check_fails(dir, train + " --resume --fold 1", "a run on other images");

  const std::string image = read_file(dir / "images/a.png");
  write_pair(dir, "a", halves(20, 20, 9), 0, 255);
  check_fails(dir, train + " --resume", "a run on other images");
  write_file(dir / "images/a.png", image);

  interrupt(dir, "--resume", SIGKILL);
  check_succeeds(dir, train + flags + " --resume", "step 150/150");
  CHECK((model_in(dir, "run") == model_in(dir, "whole")));
  CHECK((read_file(dir / "run/loss.svg") == read_file(dir / "whole/loss.svg")));
  check_succeeds(dir, train + " --resume", "nothing to resume");
}

TEST_CASE("a finished model is replaced only when asked, and only by a finished one") {
  const TempDir dir;
  write_three(dir);
  check_succeeds(dir, train + tiny + "--steps 1", "Wrote");
  const auto files = [&] {
    return model_in(dir, "run") + read_file(dir / "run/metrics.json") +
           read_file(dir / "run/plan.json");
  };
  const std::string before = files();
  check_fails(dir, train + tiny + "--steps 2", "pass --overwrite");
  interrupt(dir, tiny + "--steps 150 --overwrite", SIGINT);
  CHECK((files() == before));
  check_succeeds(dir, train + " --resume", "step 150/150");
  CHECK((files() != before));

  write_file(dir / "run/model.safetensors", "some other program's");
  check_fails(dir, train, "holds a finished model");
  fs::remove(dir / "run/model.safetensors");
  check_fails(dir, train, "run/report.html would be replaced");
}

TEST_CASE("two runs cannot share a folder") {
  const TempDir dir;
  write_three(dir);
  const segment::FolderLock other(dir / "run");
  check_fails(dir, train + " --overwrite", "another run is using run");
}

TEST_CASE("a run by the clock records the flags that repeat it to the bit") {
  const TempDir dir;
  write_three(dir);
  check_succeeds(dir, train + tiny + "--minutes 0.02 --names '255=a b' --ignore=-1", "Wrote");
  const auto command = json_in(dir / "run/plan.json")["command"].get<std::string>();
  CHECK(!has(command, "--minutes"));
  check_succeeds(dir, command.substr(command.find(' ')) + " --out again", "Wrote");
  CHECK((model_in(dir, "run") == model_in(dir, "again")));
  CHECK((read_file(dir / "run/loss.svg") == read_file(dir / "again/loss.svg")));
}

TEST_CASE("the model that is kept is that of the best validation") {
  const TempDir dir;
  write_three(dir);
  // The held-out mask is the opposite of what is taught, so learning makes the score worse.
  write_pair(dir, "c", halves(20, 20, 9), 255, 0);
  check_succeeds(dir, train + tiny + "--steps 30 --lr 0.02 --validate-every 1", "Wrote");
  const nlohmann::json metrics = json_in(dir / "run/metrics.json");
  double best = 0;
  for (const auto& validation : metrics["validations"])
    best = std::max(best, validation["mean_iou"].get<double>());
  CHECK(metrics["validations"].back()["mean_iou"].get<double>() < best);
  CHECK(metrics["mean_iou"].get<double>() == doctest::Approx(best));
}

TEST_CASE("the files of format 1 predict the same masks, and resume") {
  const TempDir dir;
  fs::copy(fixture("segment_format_1"), dir / "", fs::copy_options::recursive);
  check_succeeds(dir, "predict --model finished --images images --out now --format png",
                 "Wrote 5 of 5");
  for (int i = 0; i < 5; ++i) {
    const Tensor then = vision::read_mask(dir / fmt::format("predicted/{}.png", i)).values;
    CHECK(any(then != amax(then)).item<bool>());
    CHECK(error_of(vision::read_mask(dir / fmt::format("now/{}.png", i)).values, then) == 0);
  }
  const std::string folders = " --images images --masks masks ";
  check_fails(dir, "train --out finished" + folders, "holds a finished model");

  check_fails(dir, "train --out unfinished --resume --merge 200=1" + folders,
              "a run on other images");
  check_succeeds(dir, "train --out unfinished --resume" + folders, "Resuming after step 39");
  const nlohmann::json metrics = json_in(dir / "unfinished/metrics.json");
  CHECK(metrics["steps"] == 400);
  CHECK(metrics["mean_iou"].get<double>() ==
        doctest::Approx(json_in(dir / "finished/metrics.json")["mean_iou"].get<double>())
            .epsilon(0.05));

  // A U-Net of width 2 and depth 1 whose head always prefers its second class, of 16 bits.
  check_succeeds(dir,
                 fmt::format("predict --model '{}' --images images/1.png --out one",
                             fixture("segment_format_1.safetensors")),
                 "Wrote 1 of 1");
  CHECK(error_of(vision::read_mask(dir / "one/1.png").values, full({19, 22}, 40000)) == 0);
}

// From a run on the images of segment_format_1/ that was stopped late, and a mask from its model.
// Its flags were `--bands visible --width 2 --depth 1 --steps 400 --position y`.
TEST_CASE("the files of format 2 predict the same masks, and resume") {
  const TempDir dir;
  fs::copy(fixture("segment_format_1"), dir / "", fs::copy_options::recursive);
  fs::copy(fixture("segment_format_2"), dir / "run", fs::copy_options::recursive);
  check_succeeds(dir, "predict --model run --images images/2.png --out now", "Wrote 1 of 1");
  const Tensor then = vision::read_mask(dir / "run/2.png").values;
  CHECK(any(then != amax(then)).item<bool>());
  CHECK(error_of(vision::read_mask(dir / "now/2.png").values, then) == 0);
  check_succeeds(dir, "predict --model run --images images/2.png --out run", "Wrote 1 of 1");
  check_succeeds(dir, train + " --resume", "step 400/400");
}

TEST_CASE("an earlier model gives its weights, and its head to the classes that it knew") {
  const TempDir dir;
  write_three(dir);
  check_succeeds(dir, train + tiny + "--steps 2 --position none", "Wrote");
  for (const std::string name : {"a", "b", "c"})
    vision::write_mask(dir / ("masks/" + name + ".png"),
                       {(halves(20, 20, 9) * 100) + (halves(20, 20, 14) * 155)});
  const std::string again =
      "train --images images --masks masks --out next --init run --steps 1 --lr 1e-9 ";
  check_fails(dir, again + "--width 8", "the model of --init has 4");
  check_succeeds(dir, again + "--position x", "with 3 classes");
  const StateDict before = io::load(dir / "run/model.safetensors");
  const StateDict after = io::load(dir / "next/model.safetensors");
  CHECK(error_of(after.at("merge.0.0.weight"), before.at("merge.0.0.weight")) < 1e-6);
  CHECK(error_of(after.at("head.weight").slice(0, 0, 3, 2), before.at("head.weight")) < 1e-6);
  CHECK(error_of(after.at("down.0.0.weight"),
                 pad(before.at("down.0.0.weight"), {0, 0, 0, 0, 0, 1})) < 1e-6);
}

TEST_CASE("an encoder's filters for RGB serve grey images, and other files are refused") {
  const TempDir dir;
  write_three(dir);
  StateDict weights = segment::ResNet("resnet18", 3, 4, 0.1).state_dict();
  weights["fc.bias"] = zeros({1000});
  io::save(dir / "resnet.safetensors", weights);
  const std::string flags =
      " --encoder resnet.safetensors --steps 1 --lr 1e-9 --batch 2 --position none";
  check_succeeds(dir, train + flags, "resnet18");
  const StateDict model = io::load(dir / "run/model.safetensors");
  CHECK(error_of(model.at("encoder.conv1.weight").squeeze(1), sum(weights.at("conv1.weight"), 1)) <
        1e-6);
  CHECK(error_of(model.at("encoder.layer3.1.conv2.weight"), weights.at("layer3.1.conv2.weight")) <
        1e-6);
  check_succeeds(dir, predict, "Wrote 3 of 3");

  check_fails(dir, train + " --overwrite --encoder run", "does not have the weights of a ResNet");
}

TEST_SUITE_END();
