#include "training/team.hpp"

#include <cstdio>
#include <cstdlib>
#include <spool/cuda.hpp>
#include <spool/ops/creation.hpp>
#include <stdexcept>
#ifdef SEGMENT_HAS_MPI
#include <spool/distributed.hpp>
#endif

namespace spool::segment {

int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name))
      return static_cast<int>(std::strtol(count, nullptr, 10));
  }
  return 1;
}

Team::Team() {
  if (launched_ranks() <= 1) return;
#ifdef SEGMENT_HAS_MPI
  group_ = std::make_shared<distributed::Group>();
  shard_ = group_->shard();
  gpu_ = Device::cuda(group_->local_rank() % std::max(cuda::device_count(), 1));
  if (shard_.index > 0 && std::freopen("/dev/null", "w", stdout) == nullptr)
    throw std::runtime_error("cannot open /dev/null");
#else
  throw std::runtime_error(
      "several ranks were started, but this build has no MPI\n"
      "  fix  start one process, or build Spool with -DSPOOL_DISTRIBUTED=ON");
#endif
}

Gradients Team::backward(Tape& tape, const Tensor& loss) {
#ifdef SEGMENT_HAS_MPI
  if (group_) return group_->backward(tape, loss);
#endif
  return tape.backward(loss);
}

double Team::least(double number) {
#ifdef SEGMENT_HAS_MPI
  if (group_)
    return group_->all_reduce(tensor({number}), distributed::ReduceOp::min).item<double>();
#endif
  return number;
}

double Team::mean(double number) {
#ifdef SEGMENT_HAS_MPI
  if (group_)
    return group_->all_reduce(tensor({number}), distributed::ReduceOp::mean).item<double>();
#endif
  return number;
}

void Team::on_root(const std::function<void()>& work) {
#ifdef SEGMENT_HAS_MPI
  if (group_) {
    group_->on_root(work);
    return;
  }
#endif
  work();
}

}  // namespace spool::segment
