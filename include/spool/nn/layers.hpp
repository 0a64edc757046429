#pragma once

// Layers have PyTorch's parameter names, shapes and initialisation. Their handles are const, since
// `a.weight = b.weight` would change what a layer computes but not what it saves: use `assign`.

#include <cstdint>

#include "spool/nn/module.hpp"
#include "spool/ops/convolution.hpp"
#include "spool/ops/pooling.hpp"

namespace spool::nn {

/// The options of `Linear`.
struct LinearOptions {
  bool bias = true;
};

/// `linear` with a learned weight [out, in] and bias [out].
class Linear : public Layer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {},
         Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;
};

/// The options of `Conv2d`: those of `conv2d`, and whether there is a bias.
struct ConvLayerOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// `conv2d` with a learned weight [out, in / groups, kH, kW] and bias [out].
class Conv2d : public Layer {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
         const ConvLayerOptions& options = {}, Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;

 private:
  ConvOptions options_;
};

/// The options of `ConvTranspose2d`: those of `conv_transpose2d`, and whether there is a bias.
struct ConvTransposeLayerOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Dims dilation = 1;
};

/// `conv_transpose2d` with a learned weight [in, out / groups, kH, kW] and bias [out].
class ConvTranspose2d : public Layer {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTransposeLayerOptions& options = {},
                  Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;

 private:
  ConvTransposeOptions options_;
};

/// The options of `BatchNorm2d`.
struct BatchNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  /// Whether there is a learned weight and bias.
  bool affine = true;
  /// If false there are no buffers, and evaluation uses the batch's statistics too.
  bool track_running_stats = true;
};

/// `batch_norm` over [N, C, H, W]: by the batch's statistics while `training()`, and otherwise by
/// the running ones.
class BatchNorm2d : public Layer {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormLayerOptions& options = {},
                       Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;
  const Parameter running_mean;
  const Parameter running_var;
  const Parameter num_batches_tracked;

 private:
  std::int64_t num_features_;
  BatchNormLayerOptions options_;
};

/// `max_pool2d` as a layer.
class MaxPool2d : public Layer {
 public:
  explicit MaxPool2d(const Dims& kernel_size, const MaxPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(Tensor input) const override;

 private:
  Dims kernel_size_;
  MaxPoolOptions options_;
};

/// `Tensor::flatten` as a layer. By default it keeps the batch dim.
class Flatten : public Layer {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

/// `relu` as a layer.
class ReLU : public Layer {
 public:
  Tensor forward(Tensor input) const override;
};

/// `selu` as a layer.
class SELU : public Layer {
 public:
  Tensor forward(Tensor input) const override;
};

/// `sigmoid` as a layer.
class Sigmoid : public Layer {
 public:
  Tensor forward(Tensor input) const override;
};

/// `tanh` as a layer.
class Tanh : public Layer {
 public:
  Tensor forward(Tensor input) const override;
};

/// `softmax` as a layer.
class Softmax : public Layer {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(Tensor input) const override;

 private:
  std::int64_t dim_;
};

}  // namespace spool::nn
