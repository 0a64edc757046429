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

TEST_CASE("a link that goes down throws, and leaves the GPU usable") {
  Group group(patient);
  if (!can_use_nccl(group)) return;
  const Tensor one = ones({}, {.device = group.device()});
  emulator::nccl().link_is_down = true;
  REFUSES(GroupError, "NCCL failed: remote process exited", group.all_reduce(one));
  emulator::nccl().link_is_down = false;
  CHECK(emulator::nccl().open_communicators == 0);
  CHECK((one + 1).item<int>() == 2);
  REFUSES(GroupError, "the group has broken up", group.barrier());
}

TEST_SUITE_END();
