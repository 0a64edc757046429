// A reverse sweep during which the ranks' gradients are averaged.

#include <algorithm>
#include <map>

#include "autograd/recording.hpp"
#include "core/cell.hpp"
#include "core/fail.hpp"
#include "distributed/averaging.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::distributed {

using namespace detail;

namespace {

/// Buckets that leave as soon as they are full, and in the same order on every rank: that of the
/// youngest parameters first, as the sweep usually reaches those first.
class Convoy {
 public:
  /// Takes all the memory that will be needed, so that a rank can do its part whatever goes wrong.
  Convoy(Transport& transport, const std::vector<Parameter>& parameters, std::int64_t most_bytes)
      : transport_(transport) {
    // Nothing is left to hide the last bucket's journey, so it is small, and the others grow.
    std::int64_t room = std::min(std::int64_t{1} << 19, most_bytes);
    for (const Parameter& parameter : parameters) {
      const DType dtype = promote_types(parameter.dtype(), DType::float32);
      const auto fits = [&](const Bucket& b) {
        return b.dtype == dtype && b.device == parameter.device() &&
               (b.size + parameter.numel()) * static_cast<std::int64_t>(element_size(dtype)) <=
                   room;
      };
      if (places_.contains(&cell_of(parameter))) continue;
      if (buckets_.empty() || !fits(buckets_.back())) {
        buckets_.push_back({dtype, parameter.device()});
        room = std::min(2 * room, most_bytes);
      }
      Bucket& bucket = buckets_.back();
      places_[&cell_of(parameter)] = {buckets_.size() - 1, bucket.size};
      bucket.size += parameter.numel();
      ++bucket.lacking;
    }
    for (Bucket& bucket : buckets_) {
      bucket.flat = zeros({bucket.size}, {bucket.dtype, bucket.device});
      bucket.room = Transport::room_for(bucket.flat);
    }
    waiting_ = buckets_.size();
  }

  void open() {
    Tensors all(buckets_.size());
    std::ranges::transform(buckets_, all.begin(), &Bucket::flat);
    transport_.open_for(all);
  }

  /// With no `divisor`, it counts for nothing.
  void add(const Parameter& parameter, const Tensor& gradient, std::optional<double> divisor) {
    const auto place = places_.find(&cell_of(parameter));
    if (place == places_.end()) return;
    const auto [number, start] = place->second;
    Bucket& bucket = buckets_[number];
    if (divisor) {
      Tensor part = gradient.detach()
                        .to(bucket.dtype)
                        .permute(stored_order(parameter))
                        .reshape({parameter.numel()});
      part = std::move(part) / *divisor;
      bucket.flat =
          slice_scatter(std::move(bucket.flat), part, 0, start, start + parameter.numel());
    }
    --bucket.lacking;
    while (waiting_ > 0 && buckets_[waiting_ - 1].lacking == 0) send_next();
  }

  /// Sends the rest as they are, and waits for all that can travel directly.
  void arrive() {
    while (waiting_ > 0) send_next();
    transport_.finish();
  }

  /// Exchanges the others.
  void complete() {
    for (Bucket& bucket : buckets_) {
      if (transport_.is_direct(bucket.flat)) continue;
      Tensors own = {bucket.flat};
      transport_.exchange(own, ReduceOp::sum);
      bucket.flat = own[0];
    }
  }

  [[nodiscard]] Tensor mean_for(const Parameter& parameter) const {
    const auto [number, start] = places_.at(&cell_of(parameter));
    return from_stored_order(buckets_[number].flat.slice(0, start, start + parameter.numel()),
                             parameter);
  }

 private:
  struct Bucket {
    DType dtype;
    Device device;
    std::int64_t size = 0;
    int lacking = 0;
    Tensor flat = {};
    Tensor room = {};
  };

  void send_next() {
    Bucket& bucket = buckets_[--waiting_];
    // An op that failed may have taken it.
    if (!bucket.flat.defined()) bucket.flat = zeros({bucket.size}, {bucket.dtype, bucket.device});
    if (transport_.is_direct(bucket.flat))
      bucket.flat = transport_.start(bucket.flat, std::exchange(bucket.room, {}), ReduceOp::sum);
  }

  Transport& transport_;
  std::vector<Bucket> buckets_;
  std::map<const Cell*, std::pair<std::size_t, std::int64_t>> places_;
  std::size_t waiting_ = 0;
};

/// The parameters that a tape has read, oldest first.
std::vector<Parameter> read_by(const Recording& tape) {
  std::vector<Parameter> read;
  read.reserve(tape.parameters.size());
  for (const auto& [cell, position] : tape.parameters)
    read.push_back(tape.entries[position].parameter);
  std::ranges::sort(read, {}, [](const Parameter& p) { return cell_of(p).serial; });
  return read;
}

}  // namespace

Gradients Group::backward(Tape& tape, const Tensor& loss, const AverageOptions& options,
                          Location where) {
  const Call call("backward", where);
  GroupState& s = *state_;
  std::vector<Parameter> parameters;
  std::optional<Convoy> made;
  const std::vector<double> weights = s.link.agree([&] {
    const NoGrad unrecorded;
    static_cast<void>(tape.size());  // It refuses another thread's tape.
    parameters = chosen(options, read_by(*tape.recording_));
    Plan plan = plan_for(s, "backward", parameters, options);
    made.emplace(s.transport, parameters, s.bucket_bytes);
    return plan;
  });
  const double divisor = agree_to_start(s, parameters, weights);
  Convoy& convoy = made.value();  // NOLINT(bugprone-unchecked-optional-access): the round made it.
  convoy.open();

  Gradients gradients;
  std::exception_ptr failure;
  const auto on_entry = [&](const EntryInfo& entry) {
    if (entry.parameter.defined()) {
      const NoGrad unrecorded;
      convoy.add(entry.parameter, entry.gradient,
                 options.weight > 0 ? std::optional(divisor) : std::nullopt);
    }
    s.transport.advance();
  };
  try {
    const Link::Alone alone(s.link, "the other ranks cannot join a call from inside backward",
                            "call tape.backward, and then group.average");
    gradients = tape.backward(loss, {.on_entry = on_entry}, where);
  } catch (...) {
    failure = std::current_exception();
  }
  const NoGrad unrecorded;
  convoy.arrive();

  Tensors reached;
  s.link.agree([&] {
    if (failure) std::rethrow_exception(failure);
    require_listed(gradients, parameters);
    Plan plan = {{"the end of backward"}};
    plan.fix = "scale the loss alike on every rank";
    if (gradients.excess_ != 1)
      plan.lines.push_back(fmt::format("a loss scale of {}", gradients.excess_));
    std::vector<float> flags;
    flags.reserve(parameters.size());
    for (const Parameter& parameter : parameters)
      flags.push_back(gradients.contains(parameter) ? 1 : 0);
    reached = {tensor(flags)};
    return plan;
  });
  s.transport.exchange(reached, ReduceOp::sum);
  convoy.complete();
  const std::vector<float> counts = reached[0].to_vector<float>();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (counts[i] > 0) gradients.put(parameters[i], convoy.mean_for(parameters[i]));
  }
  return gradients;
}

}  // namespace spool::distributed
