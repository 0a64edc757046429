#include "spool/nn/stateless.hpp"

#include "core/fail.hpp"
#include "nn/building.hpp"

namespace spool::nn {

Tensor Identity::forward(Tensor input) const { return input; }
Tensor ReLU::forward(Tensor input) const { return relu(std::move(input)); }
Tensor SELU::forward(Tensor input) const { return selu(std::move(input)); }
Tensor SiLU::forward(Tensor input) const { return silu(std::move(input)); }
Tensor Sigmoid::forward(Tensor input) const { return sigmoid(std::move(input)); }
Tensor LogSigmoid::forward(Tensor input) const { return log_sigmoid(std::move(input)); }
Tensor Tanh::forward(Tensor input) const { return tanh(std::move(input)); }
Tensor LeakyReLU::forward(Tensor input) const { return leaky_relu(std::move(input), options_); }
Tensor ELU::forward(Tensor input) const { return elu(std::move(input), options_); }
Tensor GELU::forward(Tensor input) const { return gelu(std::move(input), options_); }
Tensor Softplus::forward(Tensor input) const { return softplus(std::move(input), options_); }
Tensor Softmax::forward(Tensor input) const { return softmax(input, dim_); }
Tensor LogSoftmax::forward(Tensor input) const { return log_softmax(input, dim_); }
Tensor Flatten::forward(Tensor input) const { return input.flatten(start_dim_, end_dim_); }
Tensor Upsample::forward(Tensor input) const { return interpolate(input, options_); }

Tensor Unflatten::forward(Tensor input) const {
  const detail::Call call("unflatten", Location::unknown());
  const std::int64_t dim = detail::resolve_dim(dim_, input.dim(), input);
  Shape shape;
  for (std::int64_t d = 0; d < input.dim(); ++d) {
    for (const std::int64_t size : d == dim ? sizes_ : Shape(input.size(d))) shape.push_back(size);
  }
  return input.reshape(shape);
}

Dropout::Dropout(double p, Location where) : p_(p) {
  const detail::Call call("Dropout", where);
  detail::require_chance("p", p);
}

Dropout2d::Dropout2d(double p, Location where) : p_(p) {
  const detail::Call call("Dropout2d", where);
  detail::require_chance("p", p);
}

Tensor Dropout::forward(Tensor input) const { return dropout(input, {p_, p_ > 0 && training()}); }
Tensor Dropout2d::forward(Tensor input) const {
  return dropout2d(input, {p_, p_ > 0 && training()});
}

template <int Axes>
Tensor MaxPoolNd<Axes>::forward(Tensor input) const {
  constexpr std::array pools = {max_pool1d, max_pool2d, max_pool3d};
  return pools[Axes - 1](input, kernel_size_, options_, Location::unknown());
}

template <int Axes>
Tensor AvgPoolNd<Axes>::forward(Tensor input) const {
  constexpr std::array pools = {avg_pool1d, avg_pool2d, avg_pool3d};
  return pools[Axes - 1](input, kernel_size_, options_, Location::unknown());
}

template <int Axes>
Tensor AdaptiveAvgPoolNd<Axes>::forward(Tensor input) const {
  constexpr std::array pools = {adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d};
  return pools[Axes - 1](input, output_size_, Location::unknown());
}

template class MaxPoolNd<1>;
template class MaxPoolNd<2>;
template class MaxPoolNd<3>;
template class AvgPoolNd<1>;
template class AvgPoolNd<2>;
template class AvgPoolNd<3>;
template class AdaptiveAvgPoolNd<1>;
template class AdaptiveAvgPoolNd<2>;
template class AdaptiveAvgPoolNd<3>;

}  // namespace spool::nn
