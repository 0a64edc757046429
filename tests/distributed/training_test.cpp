#include "distributed/ranks.hpp"

#include <cmath>

TEST_SUITE_BEGIN("distributed");

TEST_CASE("the ranks end with the weights that one process gets on the combined batch") {
  Group group({patient.timeout, 200});
  for (const Device device : devices_of(group)) {
    for (const DType dtype : {DType::float64, DType::float32}) {
      const data::TensorDataset samples(noise({20, 2, 6, 6}, 1).to(dtype), arange(20) % 3);
      const auto trained = [&](bool together) {
        manual_seed(together ? group.rank() : 0);
        SmallNet net;
        net.to(dtype);
        net.to(device);
        if (together) group.broadcast(net);
        optim::SGD sgd(net, {.lr = 0.1, .momentum = 0.9});
        data::DataLoader loader(samples, {.batch_size = together ? 8 / group.size() : 8,
                                          .shuffle = true,
                                          .seed = 5,
                                          .device = device,
                                          .shard = together ? group.shard() : data::Shard()});
        for (int step = 0; step < 6; ++step) {
          const auto [images, labels] = loader.next();
          const Gradients gradients = gradients_of(net, images, labels);
          sgd.step(together ? group.average(gradients) : gradients);
        }
        return flat(net.state_dict());
      };
      const Tensor weights = trained(true);
      CHECK(error_of(weights, trained(false)) < (dtype == DType::float64 ? 1e-13 : 1e-5));
      CHECK(reals(weights) == reals(group.broadcast(weights)));
    }
  }
}

TEST_CASE("weights give the mean over samples when the ranks' batches differ") {
  Group group(patient);
  for (const Device device : devices_of(group)) {
    SmallNet net;
    fill(net, device);
    group.broadcast(net);
    // Rank r has r samples. The root's gradient, of weight 0, is not even finite.
    const int r = group.rank();
    const int all = group.size() * (group.size() - 1) / 2;
    const Tensor images = noise({all, 2, 4, 4}, 2).to(device);
    const Tensor labels = arange(all, {.device = device}) % 3;
    const auto own = [&](const Tensor& t) {
      return t.slice(0, r * (r - 1) / 2, std::max(1, r * (r + 1) / 2));
    };
    Gradients gradients = gradients_of(net, own(images), own(labels));
    if (r == 0) gradients *= NAN;
    const Gradients averaged = group.average(gradients, {.weight = static_cast<double>(r)});
    CHECK(error_of(averaged.flatten(net.parameters()),
                   gradients_of(net, images, labels).flatten(net.parameters())) < 1e-13);
  }
}

TEST_CASE("with a list of parameters, a missing gradient counts as zero, or stays missing on all") {
  Group group(patient);
  for (const Device device : devices_of(group)) {
    const Parameter used("used", ones({2}, {DType::bfloat16, device}));
    const Parameter rare("rare", ones({}, {.device = device}));
    const Parameter never("never", ones({}, {.device = device}));
    Tape tape;
    const Tensor loss = sum(used) * (group.rank() + 1);
    const Gradients own = tape.backward(group.rank() == 1 ? loss + (rare * 8) : loss);
    REFUSES(GroupError, "rank 1 has rare as float32[]", group.average(own));

    const Gradients averaged = group.average(own, {.parameters = {{used, rare, never}}});
    CHECK(averaged[used].dtype() == DType::bfloat16);
    CHECK(reals(averaged[used]) == Reals(2, (group.size() + 1) / 2.0));
    CHECK(averaged[rare].item<double>() == 8.0 / group.size());
    CHECK(!averaged.contains(never));
  }
}

TEST_CASE("an overflow on one rank makes every rank's scaler skip the step") {
  Group group(patient);
  const Parameter w("w", ones({2}));
  optim::SGD sgd({w}, {.lr = 0.25});
  GradScaler scaler;
  for (const bool overflows : {true, false}) {
    Tape tape;
    const Tensor loss = sum(w) * (overflows && group.rank() == 1 ? 1e38 : 1);
    CHECK(scaler.step(sgd, group.average(tape.backward(scaler.scale(loss)))) == !overflows);
  }
  CHECK(reals(w) == Reals{0.75, 0.75});
}

TEST_CASE("averaging during backward gives what averaging after it does") {
  for (const std::int64_t bucket_bytes : {64, 1 << 20}) {
    Group group({patient.timeout, bucket_bytes});
    for (const Device device : devices_of(group)) {
      SmallNet net(5000);
      net.to(device);
      group.broadcast(net);
      const Parameter rare("rare", ones({3}, {DType::float64, device}));
      const Parameter unused("unused", ones({2}, {.device = device}));
      std::vector<Parameter> all = net.parameters();
      all.insert(all.end(), {rare, unused});
      const auto loss = [&] {
        const Tensor images = noise({2, 2, 4, 4}, group.rank()).to(DType::float32).to(device);
        const Tensor plain =
            cross_entropy(net(images), full({2}, group.rank(), {.device = device}));
        return group.rank() == 1 ? plain + sum(rare) : plain;
      };
      const distributed::AverageOptions options = {.weight = 1.5 * group.rank(), .parameters = all};
      Tape first;
      const Gradients expected = group.average(first.backward(loss()), options);
      Tape second;
      const Gradients actual = group.backward(second, loss(), options);
      CHECK_FALSE(actual.contains(unused));
      all.pop_back();
      for (const Parameter& p : all) CHECK(error_of(actual[p], expected[p]) < 1e-6);
      Tape third;
      REFUSES(GroupError, "rank 1 has rare as", group.backward(third, loss()));
    }
  }
}

TEST_CASE("a mean that fits is found whatever the weights, and no stepped gradient is left out") {
  Group group(patient);
  const Parameter a("a", ones({1}));
  const Parameter b("b", ones({1}));
  const optim::SGD sgd({a, b});
  for (const bool during : {true, false}) {
    const auto averaged = [&](double slope, const distributed::AverageOptions& options) {
      Tape tape;
      const Tensor loss = sum(a * slope) + sum(b);
      return during ? group.backward(tape, loss, options)
                    : group.average(tape.backward(loss), options);
    };
    for (const double weight : {1e-46, 1.0, 1e39})
      CHECK(averaged(3e38, {.weight = weight})[a].item<double>() == doctest::Approx(3e38));
    REFUSES(ValueError, "b has a gradient but is not in .parameters",
            averaged(1, {.parameters = std::vector{a}}));
  }
}

TEST_CASE("a sweep that fails on one rank throws on all, and the group goes on") {
  Group group({patient.timeout, 16});
  const Parameter early("early", ones({4}));
  const Parameter late("late", ones({4}));
  const auto gradients_with = [&](const std::function<void()>& midway) {
    Tape tape;
    const Tensor x = with_hook(early, [&] {
      if (group.rank() == 1) midway();
    });
    return group.backward(tape, sum(x * late) * group.rank());
  };
  CHECK_THROWS_WITH(
      static_cast<void>(gradients_with([] { throw std::runtime_error("broken rule"); })),
      doctest::Contains("broken rule"));
  CHECK_THROWS_WITH(static_cast<void>(gradients_with([&] { group.barrier(); })),
                    doctest::Contains("from inside backward"));
  CHECK(reals(gradients_with([] {})[early]) == Reals(4, (group.size() - 1) / 2.0));
}

TEST_SUITE_END();
