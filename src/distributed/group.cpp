#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "distributed/buckets.hpp"
#include "distributed/session.hpp"
#include "distributed/state.hpp"
#include "spool/cuda.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/tape.hpp"

namespace spool::distributed {

using namespace detail;

namespace {

void check(const GroupOptions& options) {
  if (!(options.timeout.count() > 0))
    fail<ValueError>(fmt::format("timeout is {} s, but must be positive", options.timeout.count()));
  if (options.bucket_bytes < 1)
    fail<ValueError>(fmt::format("bucket_bytes is {}, but must be positive", options.bucket_bytes));
}

}  // namespace

Group::Group(const GroupOptions& options, Location where) {
  const Call call("Group", where);
  check(options);
  Session::start();
  state_ = std::make_unique<GroupState>(MPI_COMM_WORLD, options);
}

Group::Group(MPI_Comm communicator, const GroupOptions& options, Location where) {
  const Call call("Group", where);
  check(options);
  if (!Session::has_started() || Session::has_ended()) {
    fail<ValueError>("a communicator was given, but MPI is not running",
                     {.fix = "call MPI_Init first, or leave the communicator out"});
  }
  Session::require_thread();
  if (communicator == MPI_COMM_NULL) fail<ValueError>("the communicator is MPI_COMM_NULL");
  int joins_two_groups = 0;
  MPI_Comm_test_inter(communicator, &joins_two_groups);
  if (joins_two_groups != 0) fail<ValueError>("the communicator is an intercommunicator");
  state_ = std::make_unique<GroupState>(communicator, options);
}

Group::~Group() = default;

int Group::rank() const { return state_->link.rank(); }
int Group::size() const { return state_->link.size(); }
int Group::local_rank() const { return state_->link.local_rank(); }

Device Group::device() const {
  const Device own = Device::cuda(local_rank() % std::max(cuda::device_count(), 1));
  return cuda::problem(own).empty() ? own : Device::cpu();
}

void Group::barrier(Location where) {
  const Call call("barrier", where);
  state_->link.agree([] { return Plan{{"barrier"}}; });
}

StateDict Group::broadcast(const StateDict& tensors, Location where) {
  const Call call("broadcast", where);
  const NoGrad unrecorded;
  Buckets buckets;
  state_->link.agree([&] {
    Plan plan = {{state_->with_buckets("broadcast")}};
    Tensors values;
    for (const auto& [name, value] : tensors) {
      plan.lines.push_back(state_->transport.line_for(name, value));
      values.push_back(value);
    }
    buckets = Buckets(values, state_->bucket_bytes);
    return plan;
  });
  state_->transport.exchange(buckets.flat, std::nullopt);
  StateDict result;
  for (const auto& entry : tensors) result.emplace(entry.first, buckets.part(result.size()));
  return result;
}

Tensor Group::broadcast(const Tensor& input, Location where) {
  return broadcast(StateDict{{"input", input}}, where).at("input");
}

void Group::broadcast(nn::Module& module, Location where) {
  const Call call("broadcast", where);
  module.load_state_dict(broadcast(module.state_dict()));
}

Tensor Group::all_reduce(const Tensor& input, ReduceOp op, Location where) {
  const Call call("all_reduce", where);
  const NoGrad unrecorded;
  const bool picks = op == ReduceOp::min || op == ReduceOp::max;
  Buckets buckets;
  state_->link.agree([&] {
    constexpr std::array names = {"sum", "mean", "min", "max"};
    if (op > ReduceOp::max) fail<ValueError>("op is not a ReduceOp");
    Plan plan = {{fmt::format("all_reduce ({})", names.at(static_cast<std::size_t>(op))),
                  state_->transport.line_for("input", input)}};
    plan.fix = "pass the same shape, dtype and kind of device on every rank";
    const bool is_real = is_floating_point(input.dtype());
    if (op == ReduceOp::mean && !is_real)
      fail<DTypeError>("a mean needs a floating-point input", {{{"input", input}}});
    Tensors parts = {
        input.to(is_real ? promote_types(input.dtype(), DType::float32) : DType::int64)};
    // Neither MPI nor NCCL says what becomes of a NaN in a comparison, so flags travel too.
    if (picks && is_real)
      parts.push_back(isnan(input).to(parts[0].dtype()) * (op == ReduceOp::min ? -1 : 1));
    buckets = Buckets(parts, INT64_MAX);
    return plan;
  });
  state_->transport.exchange(buckets.flat, op);
  Tensor result = buckets.part(0);
  if (!is_floating_point(input.dtype())) return picks ? result.to(input.dtype()) : result;
  if (picks) result = spool::where(buckets.part(1) != 0, std::nan(""), result);
  return (op == ReduceOp::mean ? result / size() : result).to(input.dtype());
}

void Group::run(const std::function<void()>& work, Location where) {
  try {
    work();
  } catch (...) {
    state_->link.share_failure();
  }
  const Call call("run", where);
  state_->link.agree([] { return Plan{{"the end of run"}}; });
}

void Group::on_root(const std::function<void()>& work, Location where) {
  const Call call("on_root", where);
  state_->link.agree([&] {
    if (rank() == 0) work();
    return Plan{{"on_root"}};
  });
}

void Group::save(const std::string& path, const StateDict& tensors, const io::SaveOptions& options,
                 Location where) {
  const Call call("save", where);
  on_root([&] { io::save(path, tensors, options); });
}

}  // namespace spool::distributed
