#include <thread>

#include "distributed/nccl_stand_in.hpp"
#include "distributed/ranks.hpp"
#include "emulator/emulator.hpp"

TEST_SUITE_BEGIN("distributed");

namespace {

bool can_use_nccl(const Group& group) {
  return group.size() <= cuda::device_count() && emulator::missing() != "nccl";
}

}  // namespace

TEST_CASE("gradients stay on the GPU where NCCL can be used, in one collective a bucket") {
  Group group({patient.timeout, 4000});
  std::vector<Parameter> parameters;
  Gradients gradients;
  for (int i = 0; i < 6; ++i) {
    parameters.emplace_back(std::to_string(i), zeros({500}, {.device = group.device()}));
    gradients.set(parameters.back(), full_like(parameters.back(), 2 * group.rank()));
  }
  static_cast<void>(group.average(gradients));

  const int collectives = emulator::nccl().collectives;
  const std::int64_t downloaded = emulator::counts().bytes_downloaded;
  const Gradients averaged = group.average(gradients);
  CHECK(emulator::nccl().collectives - collectives == (can_use_nccl(group) ? 3 : 0));
  CHECK(emulator::counts().bytes_downloaded - downloaded == (can_use_nccl(group) ? 0 : 12000));
  CHECK(reals(averaged.flatten(parameters)) == Reals(3000, group.size() - 1));
}

TEST_CASE("a rank keeps to one GPU") {
  Group group(patient);
  const Tensor own = group.all_reduce(ones({}, {.device = group.device()}));
  REFUSES(DeviceError, "give each GPU a rank of its own",
          group.all_reduce(own.to(Device::cuda(1 - group.device().index()))));
}

TEST_CASE("one rank's failure in NCCL throws on all, and each aborts its end") {
  for (const bool at_start : {true, false}) {
    Group group(patient);
    if (!can_use_nccl(group)) return;
    const Tensor one = ones({}, {.device = group.device()});
    if (!at_start) static_cast<void>(group.all_reduce(one));
    emulator::NcclState& nccl = emulator::nccl();
    bool& fault =
        group.rank() == 0 ? nccl.is_stalled : (at_start ? nccl.start_fails : nccl.link_is_down);
    fault = true;
    REFUSES(GroupError,
            at_start ? "NCCL failed: unhandled system error" : "NCCL failed: remote process exited",
            group.all_reduce(one));
    fault = false;
    CHECK(nccl.open_communicators == 0);
    CHECK((one + 1).item<int>() == 2);
    REFUSES(GroupError, "the group has broken up", group.barrier());
  }
}

TEST_CASE("a start that never ends meets the timeout, and an abort that hangs is left behind") {
  static_cast<void>(Group(patient));  // So that the ranks are in step.
  Group group({.timeout = std::chrono::seconds(2)});
  if (!can_use_nccl(group)) return;
  emulator::NcclState& nccl = emulator::nccl();
  nccl.is_stalled = nccl.abort_hangs = true;
  REFUSES(GroupError, "NCCL has not finished in 2 s",
          group.all_reduce(ones({}, {.device = group.device()})));
  CHECK(nccl.open_communicators == 1);
  nccl.is_stalled = nccl.abort_hangs = false;
  while (nccl.open_communicators > 0) std::this_thread::yield();
}

TEST_CASE("labels that NCCL has summed are checked afresh") {
  Group group(patient);
  const Tensor labels = group.all_reduce(ones({1}, {DType::int64}).to(group.device()));
  REFUSES(ValueError, fmt::format("is {}", group.size()), one_hot(labels, 2));
}

TEST_CASE("buckets leave while the sweep goes on") {
  Group group({patient.timeout, 400});
  if (!can_use_nccl(group)) return;
  nn::Sequential net(nn::Linear(10, 10, {.bias = false}), nn::Linear(10, 10, {.bias = false}),
                     nn::Linear(10, 10, {.bias = false}));
  net.to(group.device());
  group.broadcast(net);
  int sent = 0;
  Tape tape({.training = true});
  const Tensor x = tape.watch(ones({1, 10}, {.device = group.device()}));
  const int before = emulator::nccl().collectives;
  const Tensor seen = with_hook(x, [&] { sent = emulator::nccl().collectives - before; });
  static_cast<void>(group.backward(tape, sum(net(seen))));
  CHECK(sent == 3);
}

TEST_SUITE_END();

TEST_CASE("a rank whose GPU cannot be used is on the CPU" * doctest::test_suite("unusable")) {
  const Group group(patient);
  REQUIRE(cuda::is_available());
  CHECK(Device::best() == Device::cpu());
  CHECK(group.device() == Device::cpu());
}
