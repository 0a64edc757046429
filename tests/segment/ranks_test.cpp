#include "segment/program.hpp"

TEST_SUITE_BEGIN("segment");

TEST_CASE("only train takes several ranks, and never as separate runs") {
  const TempDir dir;
  const Outcome predicting = run_segment(dir, predict, "PMI_SIZE=2");
  CHECK(predicting.status == 1);
  CHECK(has(predicting.text, "only train can use several ranks"));

  // As under the launcher of another MPI.
  const Outcome training =
      run_segment(dir, "train --steps 1", "LSAN_OPTIONS=detect_leaks=0 SLURM_STEP_NUM_TASKS=2");
  CHECK(training.status == 1);
  CHECK_MESSAGE(
      (has(training.text, "MPI sees only this process") || has(training.text, "has no MPI")),
      training.text);
}

#ifdef SPOOL_MPIEXEC

constexpr const char* two_ranks =
    "OMP_NUM_THREADS=1 LSAN_OPTIONS=detect_leaks=0 " SPOOL_MPIEXEC " -n 2";

TEST_CASE("two ranks train one model, and report it once") {
  const TempDir dir;
  for (int i = 0; i < 5; ++i)
    write_pair(dir, std::to_string(i), halves(32, 32, 8 + (4 * i)), 0, 255);
  const Outcome outcome = run_segment(dir, train + tiny + "--steps 3 --device cpu", two_ranks);
  INFO(outcome.text);
  REQUIRE(outcome.status == 0);
  CHECK(has(outcome.text, "on cpu in 2 ranks"));
  CHECK(outcome.text.find("Wrote") == outcome.text.rfind("Wrote"));
  CHECK(exists(dir / "run/metrics.json"));
  CHECK(!exists(dir / "run/unfinished.safetensors"));
  check_succeeds(dir, predict, "predicted");
}

TEST_CASE("a folder that the root cannot write ends every rank, with the cause") {
  const TempDir dir;
  write_file(dir / "taken", "");
  const Outcome outcome =
      run_segment(dir, "train --steps 3 --device cpu --out taken/run", two_ranks);
  CHECK(outcome.status != 0);
  CHECK_MESSAGE(has(outcome.text, "rank 0 failed: cannot write to the folder"), outcome.text);
}

#endif

TEST_SUITE_END();
