#include <cmath>
#include <optional>

#include "autograd/mode.hpp"
#include "autograd/pullback.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/random.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/transforms.hpp"

namespace spool {

using namespace detail;

namespace {

using Reals = std::vector<double>;

/// One derivative on which the tape and central differences disagree.
struct Mismatch {
  std::size_t input;
  std::int64_t input_position;
  std::int64_t output_position;
  double analytic;
  double numeric;
};

std::optional<Mismatch> find_mismatch(const Function& f, const Tensors& inputs,
                                      const GradcheckOptions& options) {
  const Tensors jacobians =
      Pullback([&](const Tensors& x) { return Tensors{f(x)}; }, inputs).jacobians(0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!jacobians[i].defined()) continue;
    const Reals analytic = jacobians[i].to_vector<double>();
    const Reals values = inputs[i].to_vector<double>();
    for (std::int64_t column = 0; column < std::ssize(values); ++column) {
      const auto moved = [&](double by) {
        Reals nearby = values;
        nearby[column] += by;
        Tensors x = inputs;
        x[i] = tensor(std::move(nearby), inputs[i].shape(), {.device = inputs[i].device()});
        return f(x).to_vector<double>();
      };
      const Reals above = moved(options.eps);
      const Reals below = moved(-options.eps);
      if (above.size() != below.size() || above.size() * values.size() != analytic.size())
        fail<ShapeError>("the shape of the function's output changes when an input moves by eps");
      for (std::int64_t row = 0; row < std::ssize(above); ++row) {
        const double numeric = (above[row] - below[row]) / (2 * options.eps);
        const double given = analytic[(row * values.size()) + column];
        if (!(std::abs(given - numeric) <= options.atol + (options.rtol * std::abs(numeric))) ||
            std::isinf(numeric))
          return Mismatch{i, column, row, given, numeric};
      }
    }
  }
  return std::nullopt;
}

/// The gradients of `f`, end to end on the host, as a function of its inputs and then of the
/// gradient of its output.
Function pulled_back(Function f) {
  return [f = std::move(f)](Tensors inputs) {
    const Tensor seed = inputs.back();
    inputs.pop_back();
    Tensors parts;
    for (const Tensor& gradient :
         Pullback([&](const Tensors& x) { return Tensors{f(x)}; }, inputs).pull(0, seed, true)) {
      if (gradient.defined()) parts.push_back(gradient.flatten().to(Device::cpu()));
    }
    return cat(parts);
  };
}

std::string element(const std::string& name, const Tensor& t, std::int64_t position) {
  return t.dim() == 0 ? name : name + to_string(index_of(position, t.shape()));
}

void require_valid(const Tensors& inputs, const GradcheckOptions& options) {
  if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0) || options.order < 1)
    fail<ValueError>("eps and order must be positive, and atol and rtol not negative");
  for (const Tensor& input : inputs) {
    if (!input.defined() || !is_floating_point(input.dtype()) || input.dtype() == DType::float64)
      continue;
    fail<DTypeError>(
        fmt::format("an input is {}, which is too coarse for finite differences", input.dtype()),
        {.tensors = {{"input", input}},
         .fix = "convert the inputs and the model with .to(DType::float64)"});
  }
}

}  // namespace

bool gradcheck(const ListFunction& f, const Tensors& inputs, const GradcheckOptions& options,
               Location where) {
  const Call call("gradcheck", where);
  require_valid(inputs, options);
  const OwnPause pause;
  Generator generator;
  Function checked = f;
  Tensors x = inputs;
  for (int order = 1; order <= options.order; ++order) {
    const std::optional<Mismatch> found = find_mismatch(checked, x, options);
    if (found && !options.raise_exception) return false;
    const Tensor y = checked(x);
    if (found) {
      const std::string input = found->input < inputs.size() ? fmt::format("input {}", found->input)
                                                             : "the incoming gradient";
      fail<ValueError>(
          fmt::format("the derivative{} of {} by {} is {:.8g}, but finite differences give {:.8g}",
                      order == 1 ? "" : fmt::format(" (of order {})", order),
                      element(order == 1 ? "output" : "gradient", y, found->output_position),
                      element(input + (x[found->input].dim() == 0 ? "" : " at "), x[found->input],
                              found->input_position),
                      found->analytic, found->numeric),
          {.tensors = {{"input", x[found->input]}},
           .fix = "check the backward rule; a kink within eps, a detach or randomness also causes "
                  "this"});
    }
    x.push_back(randn_like(y, {.generator = &generator}));
    checked = pulled_back(std::move(checked));
  }
  return true;
}

}  // namespace spool
