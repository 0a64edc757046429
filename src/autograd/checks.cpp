#include "autograd/checks.hpp"

#include "autograd/recorder.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

namespace {

void require_own(const Recording& tape) {
  if (tape.thread == std::this_thread::get_id()) return;
  fail<TapeError>(
      fmt::format("this tape was opened on another thread, at {}", describe(tape.opened)),
      {.fix = "give each thread a Tape of its own"});
}

}  // namespace

void require_readable(const Recording& tape, const char* op) {
  const Call call({.op = op});
  require_own(tape);
}

void require_open(const Recording& tape) {
  require_own(tape);
  if (Tracing::active != nullptr && tape.number < Tracing::active->first_tape)
    Tracing::give_up("uses a tape that was opened outside it");
  if (!tape.open) {
    fail<TapeError>(
        fmt::format("this tape was used up by the backward at {}", describe(tape.closed)),
        {.fix = "open a new Tape for each step; for several gradients from one, use tape.grad"});
  }
}

void require_differentiable(const char* name, const Tensor& t) {
  if (!t.defined()) fail<ValueError>(fmt::format("{} is undefined", name));
  if (is_stamped(t)) Tracing::require_open(name, t);
  if (is_foreign(TensorAccess::identity(t))) {
    fail<TapeError>(fmt::format("{} belongs to a tape that is open on another thread", name),
                    {.tensors = {{name, t}}, .fix = "hand other threads its .detach()"});
  }
  if (!is_floating_point(t.dtype())) {
    fail<DTypeError>(
        fmt::format("{} is {}, but only floating-point tensors have gradients", name, t.dtype()),
        {.tensors = {{name, t}}});
  }
}

Position checked_loss(const Recording& tape, const Tensor& loss, const char* name) {
  require_open(tape);
  require_differentiable(name, loss);
  const Identity identity = TensorAccess::identity(loss);
  const Position position = tape.find(identity);
  if (position != constant) return position;
  if (!tape.differentiated.empty() && identity.run == 0 && !identity.from_parameters) {
    fail<TapeError>(
        fmt::format("{} is a constant: it seems to be made only of derivatives that depend on "
                    "nothing watched",
                    name),
        {.tensors = {{name, loss}},
         .fix =
             "the slope of what is linear in the input is constant, and ReLU's second derivative "
             "is 0; otherwise look for a detach or a NoGrad"});
  }
  fail<TapeError>(fmt::format("this tape did not record {}", name),
                  {.tensors = {{name, loss}},
                   .fix = fmt::format("compute it after the Tape at {} opens, outside NoGrad, "
                                      "from a trainable parameter or a watched tensor",
                                      describe(tape.opened))});
}

Tensor checked_seed(const char* name, const Tensor& output, const Tensor& seed) {
  if (!seed.defined()) {
    if (output.numel() == 1) return ones(output.shape(), {output.dtype(), output.device()});
    fail<TapeError>(
        fmt::format("{} has {} elements, not 1", name, output.numel()),
        {.tensors = {{name, output}}, .fix = "reduce it with sum or mean, or pass {.seed = ...}"});
  }
  return checked_vector("seed", seed, name, output);
}

Tensor checked_vector(const char* name, const Tensor& vector, const char* model_name,
                      const Tensor& model) {
  require_differentiable(name, vector);
  require_unscaled(name, vector);
  const auto both = [&] { return Details{.tensors = {{model_name, model}, {name, vector}}}; };
  if (vector.device() != model.device())
    fail<DeviceError>(fmt::format("{} must be on the device of {}", name, model_name), both());
  if (vector.shape() != model.shape())
    fail<ShapeError>(fmt::format("{} must have the shape of {}", name, model_name), both());
  return kept(vector).to(model.dtype());
}

}  // namespace spool::detail
