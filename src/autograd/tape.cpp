// The public Tape: it refuses misuse, and hands the work to the recorder and the sweep.

#include "spool/tape.hpp"

#include <algorithm>
#include "autograd/checks.hpp"
#include "autograd/recorder.hpp"
#include "autograd/sweep.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"

namespace spool {

using namespace detail;

namespace {

/// The entry of a parameter, or `constant` if it could be watched but has not been read.
Position find_parameter(const Recording& tape, const Parameter& parameter) {
  if (!parameter.defined()) fail<ValueError>("a parameter is undefined");
  const auto found = tape.parameters.find(&cell_of(parameter));
  if (found != tape.parameters.end()) return found->second;
  if (!parameter.trainable() || !tape.options.watch_parameters) {
    fail<TapeError>(fmt::format("{} is not watched, because {}", parameter.name(),
                                parameter.trainable() ? "this tape has {.watch_parameters = false}"
                                                      : "it is frozen or a buffer"));
  }
  return constant;
}

}  // namespace

Tape::Tape(const TapeOptions& options, Location where) : recording_(std::make_shared<Recording>()) {
  recording_->options = options;
  recording_->opened = where;
  open_tape(recording_);
}

Tape::~Tape() { close_tape(*recording_); }

std::size_t Tape::size() const { return recording_->entries.size(); }

Tensor Tape::watch(const Tensor& input, Location where) {
  const Call call("watch", where);
  require_open(*recording_);
  require_differentiable("input", input);
  return record_watch(*recording_, input);
}

Tensor Tape::grad(const Tensor& output, const Watched& input, const GradOptions& options,
                  Location where) {
  return grad_each(output, {input}, options, where).front();
}

std::vector<Tensor> Tape::grad_each(const Tensor& output, const std::vector<Watched>& inputs,
                                    const GradOptions& options, Location where) {
  const Call call("grad", where);
  Recording& tape = *recording_;
  require_open(tape);
  require_differentiable("output", output);
  SweepRequest request;
  request.output = tape.find(TensorAccess::identity(output));
  request.seed = checked_seed("output", output, options.seed);
  for (const Watched& input : inputs) {
    if (input.parameter_.defined()) {
      request.targets.push_back(find_parameter(tape, input.parameter_));
      continue;
    }
    require_differentiable("input", input.tensor_);
    request.targets.push_back(tape.find(TensorAccess::identity(input.tensor_)));
    if (request.targets.back() == constant) {
      fail<TapeError>("input was never watched by this tape",
                      {.tensors = {{"input", input.tensor_}},
                       .fix = "use the result of x = tape.watch(x) to compute the output"});
    }
  }

  std::vector<Tensor> gradients = sweep(tape, request);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined()) continue;
    const Tensor& like =
        inputs[i].parameter_.defined() ? cell_of(inputs[i].parameter_).value : inputs[i].tensor_;
    gradients[i] = zeros(like.shape(), {like.dtype(), like.device()});
  }
  return gradients;
}

Gradients Tape::backward(const Tensor& loss, const BackwardOptions& options, Location where) {
  const Call call("backward", where);
  Recording& tape = *recording_;
  SweepRequest request;
  request.output = checked_loss(tape, loss);
  request.seed = checked_seed("loss", loss, options.seed);
  request.consume = true;
  request.on_entry = options.on_entry;
  for (const Parameter& parameter : options.wrt) {
    const Position position = find_parameter(tape, parameter);
    if (position != constant) request.targets.push_back(position);
  }
  if (options.wrt.empty()) request.targets = tape.sources();

  const std::size_t sources = request.targets.size();
  for (const auto& [position, scale] : tape.loss_scales) request.targets.push_back(position);

  // Closed first, so that only the tapes around this one record its sweep.
  tape.closed = where;
  close_tape(tape);
  tape.values = {};
  std::vector<Tensor> found = sweep(tape, request);
  for (Entry& entry : tape.entries) entry.saved.clear();

  Gradients gradients;
  for (std::size_t i = sources; i < found.size(); ++i) {
    if (!found[i].defined()) continue;
    const double scale = tape.loss_scales[i - sources].second;
    if (gradients.loss_scale_.value_or(scale) != scale)
      fail<TapeError>("the terms of loss have different scales",
                      {.fix = "add them up first, and scale the sum"});
    gradients.loss_scale_ = gradients.excess_ = scale;
  }
  for (std::size_t i = 0; i < sources; ++i) {
    const Entry& source = tape.entries[request.targets[i]];
    const bool reached = found[i].defined();
    gradients.items_.push_back(
        {.key = source.parameter.defined()
                    ? Gradients::key_of(source.parameter)
                    : Gradients::Key(source.watched.run, source.watched.serial),
         .parameter = source.parameter,
         .gradient = reached ? std::move(found[i])
                             : zeros({}, {source.dtype, source.device}).expand(source.shape),
         .reached = reached});
  }
  auto& items = gradients.items_;
  std::ranges::sort(items, {}, &Gradients::Item::key);
  items.erase(std::ranges::unique(items, {}, &Gradients::Item::key).begin(), items.end());
  return gradients;
}

}  // namespace spool
