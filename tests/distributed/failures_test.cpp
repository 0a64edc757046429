#include "distributed/ranks.hpp"

TEST_SUITE_BEGIN("distributed");

namespace {

Gradients some_gradients(const SmallNet& net, std::int64_t label = 0) {
  return gradients_of(net, ones({1, 2, 4, 4}), full({1}, label));
}

void check_still_works(Group& group) {
  CHECK(group.all_reduce(ones({})).item<int>() == group.size());
}

}  // namespace

TEST_CASE("ranks that disagree about the model all hear how") {
  Group group(patient);
  const int last = group.size() - 1;
  SmallNet wider(group.rank() == last ? 5 : 3);
  const std::string how =
      fmt::format("float32[3] on cpu, but rank {} has head.bias as float32[5]", last);
  REFUSES(GroupError, how, group.broadcast(wider));
  REFUSES(GroupError, "rank 0 has head.weight as float32[3, 4]",
          group.average(some_gradients(wider)));

  manual_seed(group.rank());
  SmallNet net;
  REFUSES(GroupError, "call group.broadcast(model)", group.average(some_gradients(net)));
  group.broadcast(net);
  CHECK(group.average(some_gradients(net)).contains(net.head.bias));

  if (group.rank() == 1) net.to(DType::float64);
  REFUSES(GroupError, "rank 1 has conv.bias as float64[4]", group.broadcast(net));
  REFUSES(GroupError, "rank 1 has input as float32[1]", group.all_reduce(ones({group.rank()})));
  check_still_works(group);
}

TEST_CASE("ranks in different calls meet, and say so") {
  Group group(patient);
  REFUSES(GroupError, "rank 0 is in barrier, but rank 1 is in all_reduce (sum)",
          group.rank() == 0 ? group.barrier() : static_cast<void>(group.all_reduce(ones({}))));
  check_still_works(group);
}

TEST_CASE("a bad argument on one rank throws its own error there, and its text elsewhere") {
  Group group(patient);
  if (group.rank() == 1) {
    REFUSES(ValueError, "input is undefined", group.all_reduce(Tensor()));
    REFUSES(ValueError, "weight is -1", group.average({}, {.weight = -1}));
  } else {
    REFUSES(GroupError, "rank 1 failed: all_reduce: input is undefined",
            group.all_reduce(ones({})));
    REFUSES(GroupError, "rank 1 failed: average: weight is -1", group.average({}));
  }
  REFUSES(ValueError, "every rank's weight is 0", group.average({}, {.weight = 0}));
  REFUSES(DTypeError, "floating-point", group.all_reduce(arange(2), ReduceOp::mean));
  REFUSES(DeviceError, "meta", group.broadcast(ones({}, {.device = Device::meta()})));
  check_still_works(group);
}

TEST_CASE("inside run, a bad label on one rank reaches all, wherever they are") {
  Group group(patient);
  SmallNet net;
  group.broadcast(net);
  for (const bool averages : {true, false}) {
    const auto step = [&] {
      const Gradients gradients = some_gradients(net, group.rank() == 1 ? 255 : 0);
      if (averages) static_cast<void>(group.average(gradients));
    };
    if (group.rank() == 1) {
      REFUSES(ValueError, "target[0] is 255", group.run([&] { group.run(step); }));
    } else {
      REFUSES(GroupError, "rank 1 failed: cross_entropy: target[0] is 255",
              group.run([&] { group.run(step); }));
    }
    check_still_works(group);
  }
}

TEST_CASE("what fails on the root alone throws on all") {
  Group group(patient);
  const auto save = [&] { group.save("/no/such/folder/model.safetensors", {}); };
  const auto nested = [&] { group.on_root([&] { group.barrier(); }); };
  if (group.rank() == 0) {
    REFUSES(FileError, "/no/such/folder", save());
    REFUSES(ValueError, "move it out of on_root", nested());
  } else {
    REFUSES(GroupError, "rank 0 failed: save:", save());
    REFUSES(GroupError, "move it out of on_root", nested());
  }
  check_still_works(group);
}

TEST_CASE("a rank that leaves early breaks the group up") {
  Group group(patient);
  if (group.rank() == 1) return;
  REFUSES(GroupError, "rank 1 has left the group", group.barrier());
  REFUSES(GroupError, "the group has broken up", group.barrier());
}

TEST_CASE("each new model's weights are compared, though an earlier one had its names") {
  Group group(patient);
  for (const bool agrees : {true, false}) {
    const Parameter w("w", full({2}, agrees ? 1.0 : group.rank()));
    Tape tape;
    const Gradients gradients = tape.backward(sum(w));
    if (agrees) {
      CHECK(reals(group.average(gradients)[w]) == Reals{1, 1});
    } else {
      REFUSES(GroupError, "checksum", group.average(gradients));
    }
  }
}

TEST_SUITE_END();
