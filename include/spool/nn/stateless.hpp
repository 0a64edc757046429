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

/// Returns its input.
struct Identity : Layer {
  /// `input`.
  Tensor forward(Tensor input) const override;
};

/// `relu`.
struct ReLU : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `selu`.
struct SELU : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `silu`.
struct SiLU : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `sigmoid`.
struct Sigmoid : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `log_sigmoid`.
struct LogSigmoid : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `tanh`.
struct Tanh : Layer {
  /// Applies the op.
  Tensor forward(Tensor input) const override;
};

/// `leaky_relu`. The slope may be given bare, as in `LeakyReLU(0.2)`.
class LeakyReLU : public Layer {
 public:
  /// With the op's options.
  explicit LeakyReLU(const LeakyReluOptions& options = {}) : options_(options) {}
  /// With this slope below 0.
  template <class T>
    requires std::is_arithmetic_v<T>
  explicit LeakyReLU(T negative_slope) : options_{static_cast<double>(negative_slope)} {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  LeakyReluOptions options_;
};

/// `elu`. Its `alpha` may be given bare.
class ELU : public Layer {
 public:
  /// With the op's options.
  explicit ELU(const EluOptions& options = {}) : options_(options) {}
  /// With this depth below 0.
  template <class T>
    requires std::is_arithmetic_v<T>
  explicit ELU(T alpha) : options_{static_cast<double>(alpha)} {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  EluOptions options_;
};

/// `gelu`.
class GELU : public Layer {
 public:
  /// With the op's options.
  explicit GELU(const GeluOptions& options = {}) : options_(options) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  GeluOptions options_;
};

/// `softplus`.
class Softplus : public Layer {
 public:
  /// With the op's options.
  explicit Softplus(const SoftplusOptions& options = {}) : options_(options) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  SoftplusOptions options_;
};

/// `softmax`.
class Softmax : public Layer {
 public:
  /// Along `dim`.
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
};

/// `log_softmax`.
class LogSoftmax : public Layer {
 public:
  /// Along `dim`.
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
};

/// `dropout` while `training()`.
class Dropout : public Layer {
 public:
  /// Drops with probability `p`.
  explicit Dropout(double p = 0.5, Location where = Location::current());
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  double p_;
};

/// `dropout2d` while `training()`.
class Dropout2d : public Layer {
 public:
  /// Drops with probability `p`.
  explicit Dropout2d(double p = 0.5, Location where = Location::current());
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  double p_;
};

/// `Tensor::flatten`. By default it keeps the batch dim.
class Flatten : public Layer {
 public:
  /// Joins these dims, both included.
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

/// The reverse of `Flatten`: one dim as several, of which one may be -1.
class Unflatten : public Layer {
 public:
  /// Splits `dim` into `sizes`.
  Unflatten(std::int64_t dim, const Shape& sizes) : dim_(dim), sizes_(sizes) {}
  /// A view, where `reshape` gives one.
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
  Shape sizes_;
};

/// `interpolate`.
class Upsample : public Layer {
 public:
  /// With the op's options.
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  InterpolateOptions options_;
};

/// Max pooling along 1, 2 or 3 axes.
template <int Axes>
class MaxPoolNd : public Layer {
 public:
  /// With windows of `kernel_size`.
  explicit MaxPoolNd(const Dims& kernel_size, const MaxPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  Dims kernel_size_;
  MaxPoolOptions options_;
};

/// Average pooling.
template <int Axes>
class AvgPoolNd : public Layer {
 public:
  /// With windows of `kernel_size`.
  explicit AvgPoolNd(const Dims& kernel_size, const AvgPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  Dims kernel_size_;
  AvgPoolOptions options_;
};

/// Adaptive average pooling.
template <int Axes>
class AdaptiveAvgPoolNd : public Layer {
 public:
  /// To `output_size`.
  explicit AdaptiveAvgPoolNd(const Dims& output_size) : output_size_(output_size) {}
  /// Applies the op.
  Tensor forward(Tensor input) const override;

 private:
  Dims output_size_;
};

/// @name The pools' usual names
/// @{
// clang-format off
/// Over sequences.
struct MaxPool1d : MaxPoolNd<1> { using MaxPoolNd::MaxPoolNd; };
/// Over images.
struct MaxPool2d : MaxPoolNd<2> { using MaxPoolNd::MaxPoolNd; };
/// Over volumes.
struct MaxPool3d : MaxPoolNd<3> { using MaxPoolNd::MaxPoolNd; };
/// Over sequences.
struct AvgPool1d : AvgPoolNd<1> { using AvgPoolNd::AvgPoolNd; };
/// Over images.
struct AvgPool2d : AvgPoolNd<2> { using AvgPoolNd::AvgPoolNd; };
/// Over volumes.
struct AvgPool3d : AvgPoolNd<3> { using AvgPoolNd::AvgPoolNd; };
/// Over sequences.
struct AdaptiveAvgPool1d : AdaptiveAvgPoolNd<1> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
/// Over images.
struct AdaptiveAvgPool2d : AdaptiveAvgPoolNd<2> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
/// Over volumes.
struct AdaptiveAvgPool3d : AdaptiveAvgPoolNd<3> { using AdaptiveAvgPoolNd::AdaptiveAvgPoolNd; };
// clang-format on
/// @}

}  // namespace spool::nn
#pragma GCC visibility pop
