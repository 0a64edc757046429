#pragma once

// Ops as layers, for use in a `Sequential`. Each has the name and the options of its op.

#include <cstdint>
#include <type_traits>

#include "spool/nn/module.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/interpolation.hpp"
#include "spool/ops/pooling.hpp"

#pragma GCC visibility push(default)
namespace spool::nn {

/// @name Layers with no options. `Identity` returns its input.
/// @{
// clang-format off
struct Identity : Layer { Tensor forward(Tensor input) const override; };
struct ReLU : Layer { Tensor forward(Tensor input) const override; };
struct SELU : Layer { Tensor forward(Tensor input) const override; };
struct SiLU : Layer { Tensor forward(Tensor input) const override; };
struct Sigmoid : Layer { Tensor forward(Tensor input) const override; };
struct LogSigmoid : Layer { Tensor forward(Tensor input) const override; };
struct Tanh : Layer { Tensor forward(Tensor input) const override; };
// clang-format on
/// @}

/// `leaky_relu`. The slope may be given bare, as in `LeakyReLU(0.2)`.
class LeakyReLU : public Layer {
 public:
  explicit LeakyReLU(const LeakyReluOptions& options = {}) : options_(options) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  explicit LeakyReLU(T negative_slope) : options_{static_cast<double>(negative_slope)} {}
  Tensor forward(Tensor input) const override;

 private:
  LeakyReluOptions options_;
};

/// `elu`. So may its `alpha`.
class ELU : public Layer {
 public:
  explicit ELU(const EluOptions& options = {}) : options_(options) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  explicit ELU(T alpha) : options_{static_cast<double>(alpha)} {}
  Tensor forward(Tensor input) const override;

 private:
  EluOptions options_;
};

/// `gelu`.
class GELU : public Layer {
 public:
  explicit GELU(const GeluOptions& options = {}) : options_(options) {}
  Tensor forward(Tensor input) const override;

 private:
  GeluOptions options_;
};

/// `softplus`.
class Softplus : public Layer {
 public:
  explicit Softplus(const SoftplusOptions& options = {}) : options_(options) {}
  Tensor forward(Tensor input) const override;

 private:
  SoftplusOptions options_;
};

/// `softmax`.
class Softmax : public Layer {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
};

/// `log_softmax`.
class LogSoftmax : public Layer {
 public:
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
};

/// `dropout` while `training()`.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5, Location where = Location::current());
  Tensor forward(Tensor input) const override;

 private:
  double p_;
};

/// `dropout2d` while `training()`.
class Dropout2d : public Layer {
 public:
  explicit Dropout2d(double p = 0.5, Location where = Location::current());
  Tensor forward(Tensor input) const override;

 private:
  double p_;
};

/// `Tensor::flatten`. By default it keeps the batch dim.
class Flatten : public Layer {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

/// `interpolate`.
class Upsample : public Layer {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  Tensor forward(Tensor input) const override;

 private:
  InterpolateOptions options_;
};

/// Max pooling along 1, 2 or 3 axes.
template <int Axes>
class MaxPoolNd : public Layer {
 public:
  explicit MaxPoolNd(const Dims& kernel_size, const MaxPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(Tensor input) const override;

 private:
  Dims kernel_size_;
  MaxPoolOptions options_;
};

/// Average pooling.
template <int Axes>
class AvgPoolNd : public Layer {
 public:
  explicit AvgPoolNd(const Dims& kernel_size, const AvgPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(Tensor input) const override;

 private:
  Dims kernel_size_;
  AvgPoolOptions options_;
};

/// Adaptive average pooling.
template <int Axes>
class AdaptiveAvgPoolNd : public Layer {
 public:
  explicit AdaptiveAvgPoolNd(const Dims& output_size) : output_size_(output_size) {}
  Tensor forward(Tensor input) const override;

 private:
  Dims output_size_;
};

/// @name The pools' usual names
/// @{
// clang-format off
struct MaxPool1d : MaxPoolNd<1> { using MaxPoolNd::MaxPoolNd; };
struct MaxPool2d : MaxPoolNd<2> { using MaxPoolNd::MaxPoolNd; };
struct MaxPool3d : MaxPoolNd<3> { using MaxPoolNd::MaxPoolNd; };
struct AvgPool1d : AvgPoolNd<1> { using AvgPoolNd::AvgPoolNd; };
struct AvgPool2d : AvgPoolNd<2> { using AvgPoolNd::AvgPoolNd; };
struct AvgPool3d : AvgPoolNd<3> { using AvgPoolNd::AvgPoolNd; };
struct AdaptiveAvgPool1d : AdaptiveAvgPoolNd<1> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
struct AdaptiveAvgPool2d : AdaptiveAvgPoolNd<2> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
struct AdaptiveAvgPool3d : AdaptiveAvgPoolNd<3> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
// clang-format on
/// @}

}  // namespace spool::nn
#pragma GCC visibility pop
