#include "ops/norms/channel_norm_op.hpp"

#include <cmath>

#include "ops/reductions/range.hpp"

namespace spool::detail {

ChannelNormOp::ChannelNormOp(const char* name, Location where, const Tensor& input,
                             const TensorArg& running_mean, const TensorArg& running_var,
                             const Tensor& weight, const Tensor& bias,
                             const BatchNormOptions& options)
    : Op(name, where,
         {{"input", input},
          optional_arg("weight", weight),
          optional_arg("bias", bias),
          optional_arg("running_mean", *running_mean.tensor),
          optional_arg("running_var", *running_var.tensor)},
         Fusing()) {
  const Tensor& mean = *running_mean.tensor;
  const Tensor& variance = *running_var.tensor;
  require_floating("input", input);
  // Float32 vectors serve an input of 16 bits too, as mixed precision needs.
  const auto suits = [&](const Tensor& t) {
    return !t.defined() || t.dtype() == input.dtype() ||
           t.dtype() == arithmetic_type(input.dtype());
  };
  if (!(suits(weight) && suits(bias) && suits(mean) && suits(variance)))
    require_same_floating_dtype();
  if (input.dim() < 2)
    fail<ShapeError>(fmt::format("input has rank {}, but must be [N, C, ...]", input.dim()));
  const std::int64_t channels = input.shape()[1];
  if (channels == 0) fail<ShapeError>("input has no channels");
  require_vector("weight", weight, channels, "channel of input");
  require_vector("bias", bias, channels, "channel of input");
  require_vector("running_mean", mean, channels, "channel of input");
  require_vector("running_var", variance, channels, "channel of input");
  if (!(options.eps > 0) || std::isinf(options.eps))
    fail<ValueError>(fmt::format("eps is {}, but must be positive", options.eps));
  require_share("momentum", options.momentum);
  const bool has_running = mean.defined();
  if (has_running != variance.defined() || (!has_running && !options.training)) {
    fail<ValueError>("running_mean and running_var are both needed",
                     "pass both; in training, both may be {}");
  }
  if (options.training && has_running &&
      (running_mean.parameter == nullptr || running_var.parameter == nullptr)) {
    fail<ValueError>(
        "training updates the running statistics, but a plain Tensor cannot be updated",
        "pass Parameters, such as a module's buffers, or {} to keep none");
  }
  if (options.training && has_running &&
      (element_size(mean.dtype()) == 2 || element_size(variance.dtype()) == 2)) {
    fail<DTypeError>("running statistics of 16 bits would round their small steps away",
                     "keep running_mean and running_var float32, whatever the input is");
  }
}

void ChannelNormOp::require_held(const Tensor& next_var) const {
  if (!is_known_odd(next_var) || !is_known_finite((*this)[4])) return;
  fail<ValueError>(fmt::format("a channel's variance is beyond {}, so running_var cannot hold it",
                               next_var.dtype()),
                   "look for no-data values or too high a learning rate, or scale the input down");
}

}  // namespace spool::detail
