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

std::vector<std::string> workload_names();
Workload make_workload(const std::string& name);

}  // namespace benchmark
