// The public Tape: it refuses misuse, and hands the work to the recorder and the sweep.

#include "spool/tape.hpp"

#include <algorithm>

#include "autograd/checks.hpp"
#include "autograd/recorder.hpp"
#include "autograd/sweep.hpp"
#include "autograd/sweep_checks.hpp"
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
  recording_->is_programs = true;
  recording_->opened = where;
  open_tape(recording_);
}

Tape::~Tape() { close_tape(*recording_); }

std::size_t Tape::size() const {
  require_readable(*recording_, "size");
  return recording_->entries.size();
}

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

  if (scale_of(tape, request.output)) {
    fail<TapeError>("output is a scaled loss, and nothing would unscale these gradients",
                    {.fix = "differentiate the loss itself, and scale only the total that goes to "
                            "backward; against underflow, pass a large .seed and divide by it"});
  }
  const auto is_parameter = [](const Watched& input) { return input.parameter_.defined(); };
  if (std::ranges::any_of(inputs, is_parameter)) {
    if (identity_of(output).from_parameters) checked_loss(tape, output, "output");
    if (!options.seed.defined()) require_recorded_terms(tape, request.output);
  }

  record_derivative(output);
  std::vector<Tensor> gradients = sweep(tape, request);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined()) continue;
    const Watched& input = inputs[i];
    if (!is_parameter(input)) require_could_reach(tape, output, input.tensor_);
    gradients[i] =
        zeros_like(is_parameter(input) ? cell_of(input.parameter_).read() : input.tensor_);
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
  if (options.wrt.only) {
    for (const Parameter& parameter : *options.wrt.only) {
      const Position position = find_parameter(tape, parameter);
      if (position != constant) request.targets.push_back(position);
    }
  } else {
    request.targets = tape.sources();
  }
  if (!options.seed.defined()) require_recorded_terms(tape, request.output);
  Gradients gradients;
  gradients.loss_scale_ = scale_of(tape, request.output);
  gradients.excess_ = gradients.loss_scale_.value_or(1);

  // Closed first, so that only the tapes around this one record its sweep.
  tape.closed = where;
  close_tape(tape);
  tape.values = {};
  record_derivative(loss);
  std::vector<Tensor> found = sweep(tape, request);

  std::vector<bool> differentiated;  // These say why a source was not reached.
  std::vector<bool> late;
  gradients.items_.reserve(found.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Position at = request.targets[i];
    const Entry& source = tape.entries[at];
    const bool reached = found[i].defined();
    const bool is_parameter = source.parameter.defined();
    if (!reached && is_parameter && differentiated.empty())
      differentiated = find_differentiated(tape);
    if (!reached && !is_parameter && late.empty()) late = find_late(tape, request.output);
    inherit(found[i], identity_of(loss));
    gradients.items_.push_back(
        {.key = is_parameter ? Gradients::key_of(source.parameter)
                             : Gradients::Key(source.watched.run, source.watched.serial),
         .parameter = source.parameter,
         .gradient = reached ? std::move(found[i])
                             : zeros({}, {source.dtype, source.device}).expand(source.shape),
         .dtype = source.dtype,
         .reached = reached,
         .is_offset = !reached && is_parameter && differentiated[at],
         .is_late = !reached && !is_parameter && late[at]});
  }
  auto& items = gradients.items_;
  std::ranges::sort(items, {}, &Gradients::Item::key);
  items.erase(std::ranges::unique(items, {}, &Gradients::Item::key).begin(), items.end());
  return gradients;
}

}  // namespace spool
