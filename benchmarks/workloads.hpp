#pragma once

#include <memory>
#include <spool/spool.hpp>
#include <string>
#include <vector>

namespace benchmark {

struct Workload {
  std::unique_ptr<spool::nn::Layer> model;
  spool::Tensor input;
  spool::Tensor target;  ///< Undefined for inference.
  spool::Tensor (*loss)(spool::Tape& tape, const Workload& workload) = nullptr;
  bool has_unused_bias = false;  ///< A derivative does not depend on the last one.
};

/// With `large`, also those that only a GPU has the speed for.
std::vector<std::string> workload_names(bool large = false);
Workload make_workload(const std::string& name);

/// A workload on a device, with its optimiser.
struct Trainer {
  Trainer(const std::string& name, spool::Device device,
          spool::DType precision = spool::DType::float32);

  /// It does not wait for a GPU at its end.
  void step();

  Workload workload;
  spool::optim::Adam adam;
  spool::DType precision;
};

}  // namespace benchmark
