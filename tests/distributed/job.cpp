// A training program in which rank 1 goes wrong, in the way that the argument names.

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <spool/distributed.hpp>
#include <spool/spool.hpp>
#include <thread>

using namespace spool;

namespace {

void train(distributed::Group& group, const std::string& fault) {
  nn::Linear net(2, 2);
  group.broadcast(net);
  optim::SGD sgd(net);
  for (int step = 0; step < 4; ++step) {
    const bool strikes = group.rank() == 1 && step == 2;
    if (strikes && fault == "stuck") std::this_thread::sleep_for(std::chrono::hours(1));
    if (strikes && fault == "killed") std::raise(SIGKILL);
    if (strikes && fault == "exit") std::exit(0);
    if (strikes && fault == "early") return;
    Tape tape;
    const Tensor labels = full({1}, strikes && fault == "label" ? 255 : 0);
    sgd.step(group.average(tape.backward(cross_entropy(net(ones({1, 2})), labels))));
  }
  if (group.rank() == 0) std::puts("trained");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string fault = argc > 1 ? argv[1] : "";
    if (fault == "host") {
      // The program has MPI of its own, and ends it while the group still exists.
      MPI_Init(&argc, &argv);
      distributed::Group group(MPI_COMM_WORLD);
      train(group, fault);
      return MPI_Finalize();
    }
    if (fault == "thread") {
      MPI_Init(&argc, &argv);
      distributed::Group group(MPI_COMM_WORLD);
      std::async(std::launch::async, [&] { train(group, fault); }).get();
    }
    distributed::Group group({.timeout = std::chrono::seconds(fault == "stuck" ? 5 : 600)});
    train(group, fault);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
