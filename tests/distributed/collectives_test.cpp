#include <cmath>

#include "distributed/ranks.hpp"

TEST_SUITE_BEGIN("distributed");

TEST_CASE("all_reduce joins every dtype and layout, and leaves its input alone") {
  Group group(patient);
  const int n = group.size();
  REQUIRE(n > 1);
  for (const Device device : devices_of(group)) {
    for (const DType dtype : {DType::uint8, DType::int32, DType::int64, DType::float16,
                              DType::bfloat16, DType::float32, DType::float64}) {
      const Tensor base = arange(6, {dtype, device}).reshape({2, 3}).transpose(0, 1);
      const Tensor own = base + group.rank();
      const Tensor total = group.all_reduce(own);
      CHECK(total.dtype() == (is_floating_point(dtype) ? dtype : DType::int64));
      CHECK(total.device() == device);
      CHECK(reals(total) == reals((base * n) + (n * (n - 1) / 2)));
      CHECK(reals(group.all_reduce(own, ReduceOp::min)) == reals(base));
      CHECK(reals(group.all_reduce(own, ReduceOp::max)) == reals(base + (n - 1)));
      if (is_floating_point(dtype))
        CHECK(reals(group.all_reduce(own, ReduceOp::mean)) == reals(base + ((n - 1) / 2.0)));
      CHECK(reals(own) == reals(base + group.rank()));
    }
    const Tensor flag = full({}, group.rank() == 1, {.device = device});
    CHECK(group.all_reduce(flag).item<int>() == 1);
    CHECK(group.all_reduce(flag, ReduceOp::max).dtype() == DType::boolean);
    CHECK(group.all_reduce(zeros({0, 2}, {.device = device})).shape() == Shape(0, 2));
  }
}

TEST_CASE("a NaN on any rank reaches the least and the greatest") {
  Group group(patient);
  for (const Device device : devices_of(group)) {
    const Tensor own = where(arange(group.size() + 1) == group.rank(), NAN, 1.0).to(device);
    for (const ReduceOp op : {ReduceOp::min, ReduceOp::max})
      CHECK(sum(isnan(group.all_reduce(own, op))).item<int>() == group.size());
  }
}

TEST_CASE("broadcast gives every rank the root's parameters and buffers, in buckets of any size") {
  for (const std::int64_t bytes : {1, 100, 1 << 20}) {
    Group group({patient.timeout, bytes});
    for (const Device device : devices_of(group)) {
      manual_seed(0);
      const SmallNet root;
      manual_seed(group.rank());
      SmallNet net;
      net.to(device);
      group.broadcast(net);
      CHECK(reals(flat(net.state_dict())) == reals(flat(root.state_dict())));

      const StateDict mixed =
          group.broadcast(StateDict{{"count", full({}, INT64_MAX - group.rank())},
                                    {"half", full({3}, 1 + group.rank(), {DType::float16, device})},
                                    {"mask", (arange(3) == group.rank()).to(device)}});
      CHECK(mixed.at("count").item<std::int64_t>() == INT64_MAX);
      CHECK(reals(mixed.at("half")) == Reals{1, 1, 1});
      CHECK(reals(mixed.at("mask")) == Reals{1, 0, 0});
    }
  }
}

TEST_CASE(
    "groups on a host program's communicators keep apart, from each other and from its messages") {
  const Group world(patient);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() % 2, 0, &half);
  int own = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  {
    Group group(half, patient);
    MPI_Iallreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, half, &request);
    CHECK(group.size() == world.size() / 2);
    CHECK(group.local_rank() == world.rank() / 2);
    CHECK(group.broadcast(full({}, world.rank())).item<int>() == world.rank() % 2);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(own == world.size() / 2);
  MPI_Comm_free(&half);
  REFUSES(ValueError, "MPI_COMM_NULL", Group(MPI_COMM_NULL));
  REFUSES(ValueError, "timeout is 0 s", Group({.timeout = {}}));
}

TEST_CASE("only the root saves, and the file is there for all when save returns") {
  Group group(patient);
  const TempDir dir;
  std::vector<std::uint8_t> name(1024);
  std::ranges::copy(dir / "model.safetensors", name.begin());
  name = group.broadcast(tensor(name)).to_vector<std::uint8_t>();
  const std::string path(name.begin(), std::ranges::find(name, 0));

  group.save(path, {{"rank", full({}, group.rank())}});
  CHECK(io::load(path).at("rank").item<int>() == 0);
  group.barrier();
}

TEST_SUITE_END();
