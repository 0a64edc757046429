// cuDNN's three convolution passes. Descriptors are the installed library's own, and are read back
// through its own functions. The list of algorithms starts with several that must not be taken.

#include "emulator/libraries.hpp"

#ifdef SPOOL_CUDNN_FOLDER
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace emulator {
namespace {

using Size = std::int64_t;
using Three = std::array<int, 3>;
using Five = std::array<int, 5>;

enum class Pass : std::uint8_t { forward, backward_data, backward_filter };

// Algorithms by number. 0 and 1 are sums of products in every pass, and 2 and 3 in the forward one.
// Those from 4 on are FFTs and Winograd's in every pass.
constexpr int flawed = 0;
constexpr int good = 1;
constexpr int declined_later = 2;
constexpr int enormous = 3;

struct Offer {
  int algorithm;
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  cudnnDeterminism_t determinism = CUDNN_DETERMINISTIC;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

constexpr std::array<Offer, 8> offers = {
    {{.algorithm = 4},
     {.algorithm = 5},
     {.algorithm = flawed, .status = CUDNN_STATUS_NOT_SUPPORTED},
     {.algorithm = flawed, .determinism = CUDNN_NON_DETERMINISTIC},
     {.algorithm = flawed, .math = CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION},
     {.algorithm = enormous},
     {.algorithm = declined_later},
     {.algorithm = good}}};

constexpr std::size_t workspace_bytes = 3000;

Handle& unwrap(cudnnHandle_t handle) { return *reinterpret_cast<Handle*>(handle); }

void require(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw Fault("cuDNN cannot read a descriptor");
}

/// Volumes [n, c, d, h, w] or filters [k, c, t, r, s]. Images have a depth of 1.
struct Described {
  explicit Described(cudnnTensorDescriptor_t descriptor) {
    require(REAL(cudnnGetTensorNdDescriptor)(descriptor, 5, &type, &rank, sizes.data(),
                                             strides.data()));
    add_depth();
  }
  explicit Described(cudnnFilterDescriptor_t descriptor) {
    cudnnTensorFormat_t format{};
    require(REAL(cudnnGetFilterNdDescriptor)(descriptor, 5, &type, &format, &rank, sizes.data()));
    if (format != CUDNN_TENSOR_NHWC) throw Fault("filters are not channels-last");
    add_depth();
    const auto [k, c, t, r, s] = sizes;
    strides = {t * r * s * c, 1, r * s * c, s * c, c};
  }

  void add_depth() {
    if (rank == 5) return;
    sizes = {sizes[0], sizes[1], 1, sizes[2], sizes[3]};
    strides = {strides[0], strides[1], 0, strides[2], strides[3]};
  }

  [[nodiscard]] Size count() const { return start(sizes[0], {}); }

  /// The offset of element `at`, counted with dim 1 innermost.
  [[nodiscard]] Size offset(Size at) const {
    Size result = 0;
    for (const int dim : {1, 4, 3, 2, 0}) {
      result += at % sizes[dim] * strides[dim];
      at /= sizes[dim];
    }
    return result;
  }

  /// Where dim 1 starts in that count.
  [[nodiscard]] Size start(Size n, const Three& at) const {
    return ((((((n * sizes[2]) + at[0]) * sizes[3]) + at[1]) * sizes[4]) + at[2]) * sizes[1];
  }

  /// The position of pixel number `pixel` within its volume.
  [[nodiscard]] Three position(Size pixel) const {
    return {static_cast<int>(pixel / sizes[4] / sizes[3] % sizes[2]),
            static_cast<int>(pixel / sizes[4] % sizes[3]), static_cast<int>(pixel % sizes[4])};
  }

  [[nodiscard]] Values values() const {
    if (type == CUDNN_DATA_DOUBLE || type == CUDNN_DATA_FLOAT)
      return {data, type == CUDNN_DATA_DOUBLE ? CUDA_R_64F : CUDA_R_32F};
    return {data, type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF};
  }

  cudnnDataType_t type{};
  int rank = 0;
  Five sizes{};
  Five strides{};
  const void* data = nullptr;
};

struct Convolution {
  Convolution(cudnnTensorDescriptor_t xd, cudnnFilterDescriptor_t wd, cudnnTensorDescriptor_t yd,
              cudnnConvolutionDescriptor_t descriptor)
      : x(xd), w(wd), y(yd) {
    int axes = 0;
    const int first = 5 - x.rank;
    require(REAL(cudnnGetConvolutionNdDescriptor)(descriptor, x.rank - 2, &axes, &padding.at(first),
                                                  &stride.at(first), &dilation.at(first), &mode,
                                                  &compute));
    require(REAL(cudnnGetConvolutionGroupCount)(descriptor, &groups));
    require(REAL(cudnnGetConvolutionMathType)(descriptor, &math));
    Five out = {x.sizes[0], w.sizes[0]};
    for (int a = 0; a < 3; ++a)
      out[a + 2] = ((x.sizes[a + 2] + (2 * padding[a]) - (dilation[a] * (w.sizes[a + 2] - 1)) - 1) /
                    stride[a]) +
                   1;
    const cudnnDataType_t wanted =
        x.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    if (out != y.sizes || x.sizes[1] != w.sizes[1] * groups || x.type != w.type ||
        x.type != y.type || compute != wanted || axes != x.rank - 2 ||
        mode != CUDNN_CROSS_CORRELATION)
      throw Fault("a convolution's descriptors do not agree");
  }

  /// Calls `visit(start in x, start in w, position in y)` for each run of input channels.
  template <class Visit>
  void for_each_run(Size pixel, const Visit& visit) const {
    const int outs = w.sizes[0];
    const int ins = w.sizes[1];
    const Size filter = w.start(1, {});
    const Three out = y.position(pixel);
    for (Size tap = 0; tap < filter / ins; ++tap) {
      Three in = w.position(tap);
      bool is_inside = true;
      for (int a = 0; a < 3; ++a) {
        in[a] = (out[a] * stride[a]) - padding[a] + (in[a] * dilation[a]);
        is_inside = is_inside && in[a] >= 0 && in[a] < x.sizes[a + 2];
      }
      if (!is_inside) continue;
      const Size in_w = tap * ins;
      const Size in_x = x.start(pixel * outs / y.start(1, {}), in);
      const Size in_y = pixel * outs;
      const int per_group = outs / groups;
      for (int k = 0; k < outs; ++k)
        visit(in_x + (Size{k / per_group} * ins), in_w + (k * filter), in_y + k);
    }
  }

  void run(Pass pass, double alpha, double beta) const {
    const Described& written = pass == Pass::forward ? y : (pass == Pass::backward_data ? x : w);
    if (Machine::get().skipping != Skipping::nothing) {
      std::memset(const_cast<void*>(written.data), 0,
                  written.count() * written.values().element_bytes());
      return;
    }
    const auto read = [&](const Described& t) {
      std::vector<double> dense(t.count());
      const Values values = t.values();
      for (Size at = 0; at < t.count() && &t != &written; ++at)
        dense[at] = values.get(t.offset(at), math != CUDNN_FMA_MATH);
      return dense;
    };
    std::vector<double> xs = read(x);
    std::vector<double> ws = read(w);
    std::vector<double> ys = read(y);
    const Size ins = w.sizes[1];
    for (Size pixel = 0; pixel < y.count() / y.sizes[1]; ++pixel) {
      for_each_run(pixel, [&](Size i, Size j, Size k) {
        if (pass == Pass::forward) ys[k] += dot(&xs[i], &ws[j], ins);
        if (pass == Pass::backward_data) add_scaled(&xs[i], &ws[j], ys[k], ins);
        if (pass == Pass::backward_filter) add_scaled(&ws[j], &xs[i], ys[k], ins);
      });
    }
    const std::vector<double>& results = &written == &y ? ys : (&written == &x ? xs : ws);
    for (Size at = 0; at < written.count(); ++at)
      written.values().blend(written.offset(at), results[at], alpha, beta);
  }

  Described x, w, y;
  Three padding = {0, 0, 0}, stride = {1, 1, 1}, dilation = {1, 1, 1};
  int groups = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t compute{};
  cudnnMathType_t math{};
};

/// A pass's three functions, whose descriptors come in the order (a, b, out).
template <Pass P, class Result, class A, class B, class Out>
struct Family {
  using Algorithm = decltype(Result::algo);

  static Convolution describe(A a, B b, Out out, cudnnConvolutionDescriptor_t conv) {
    if constexpr (P == Pass::forward)
      return {a, b, out, conv};
    else if constexpr (P == Pass::backward_data)
      return {out, a, b, conv};
    else
      return {a, out, b, conv};
  }

  static cudnnStatus_t list(cudnnHandle_t /*handle*/, A a, B b, cudnnConvolutionDescriptor_t conv,
                            Out out, int room, int* count, Result* results) {
    const cudaError_t status = runtime_call([&](Machine& machine) {
      ++machine.counts.algorithm_searches;
      const Convolution c = describe(a, b, out, conv);
      if (c.x.type == CUDNN_DATA_BFLOAT16 && missing() == "bfloat16")
        throw Fault("this GPU lacks bfloat16");
      // So that a pass with no repeatable algorithm is met.
      const bool has_good = P != Pass::backward_data || c.dilation[1] == 1;
      *count = 0;
      for (const Offer& offer : offers) {
        if (*count == room || (offer.algorithm == good && !has_good)) break;
        Result& result = results[(*count)++];
        result = {};
        result.algo = static_cast<Algorithm>(offer.algorithm);
        result.status = offer.status;
        result.determinism = offer.determinism;
        result.mathType = offer.math;
      }
      return cudaSuccess;
    });
    return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
  }

  static cudnnStatus_t measure(cudnnHandle_t /*handle*/, A /*a*/, B /*b*/,
                               cudnnConvolutionDescriptor_t /*conv*/, Out /*out*/,
                               Algorithm algorithm, std::size_t* bytes) {
    *bytes = algorithm == enormous ? std::size_t{1} << 40 : workspace_bytes;
    return CUDNN_STATUS_SUCCESS;
  }

  static cudnnStatus_t run(cudnnHandle_t handle, const void* alpha, A a, const void* a_data, B b,
                           const void* b_data, cudnnConvolutionDescriptor_t conv,
                           Algorithm algorithm, void* workspace, std::size_t bytes,
                           const void* beta, Out out, void* out_data) {
    if (algorithm == declined_later) return CUDNN_STATUS_NOT_SUPPORTED_LAYOUT;
    const bool queued = unwrap(handle).queue([&](Machine& machine) {
      if (algorithm != good)
        throw Fault("a cuDNN algorithm was used that should have been passed over");
      if (missing() == "volta") throw Fault("cuDNN has no kernels for Volta");
      if (bytes < workspace_bytes) throw Fault("cuDNN's workspace is too small");
      Convolution c = describe(a, b, out, conv);
      if (c.math == CUDNN_TENSOR_OP_MATH)
        throw Fault("an algorithm ran under a math type that it was not listed with");
      ++machine.counts.convolutions;
      c.x.data = P == Pass::backward_data ? out_data : a_data;
      c.w.data = P == Pass::forward ? b_data : (P == Pass::backward_data ? a_data : out_data);
      c.y.data = P == Pass::forward ? out_data : b_data;
      Blocks blocks = {machine.memory.holding(workspace, bytes, current_device)};
      for (const Described* t : {&c.x, &c.w, &c.y}) {
        if (reinterpret_cast<std::uintptr_t>(t->data) % 16 != 0)
          throw Fault("cuDNN was given a misaligned tensor");
        blocks.push_back(t->values().block(machine, t->offset(t->count() - 1) + 1));
      }
      const cudaDataType type = c.x.values().type;
      return Task{[c, workspace, alpha = factor(alpha, type), beta = factor(beta, type)] {
                    std::memset(workspace, 0xFF, workspace_bytes);
                    c.run(P, alpha, beta);
                  },
                  blocks};
    });
    return queued ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
  }
};

using Image = cudnnTensorDescriptor_t;
using Filters = cudnnFilterDescriptor_t;
using Forward = Family<Pass::forward, cudnnConvolutionFwdAlgoPerf_t, Image, Filters, Image>;
using BackwardData =
    Family<Pass::backward_data, cudnnConvolutionBwdDataAlgoPerf_t, Filters, Image, Image>;
using BackwardFilter =
    Family<Pass::backward_filter, cudnnConvolutionBwdFilterAlgoPerf_t, Image, Image, Filters>;

std::size_t cudart_version() {
  return missing() == "matching-cudnn" ? CUDART_VERSION - 1000 : REAL(cudnnGetCudartVersion)();
}

cudnnStatus_t create(cudnnHandle_t* handle) {
  if (missing() == "matching-cudnn") std::abort();  // As it does when it cannot open its cuBLAS.
  if (missing() == "new-gpu") return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
  *handle = reinterpret_cast<cudnnHandle_t>(Handle::make());
  return *handle != nullptr ? CUDNN_STATUS_SUCCESS
                            : CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  unwrap(handle).stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

Functions cudnn_stand_ins() {
  return {STAND_IN(cudnnCreate, create),
          STAND_IN(cudnnGetCudartVersion, cudart_version),
          STAND_IN(cudnnSetStream, set_stream),
          STAND_IN(cudnnGetConvolutionForwardAlgorithm_v7, Forward::list),
          STAND_IN(cudnnGetConvolutionForwardWorkspaceSize, Forward::measure),
          STAND_IN(cudnnConvolutionForward, Forward::run),
          STAND_IN(cudnnGetConvolutionBackwardDataAlgorithm_v7, BackwardData::list),
          STAND_IN(cudnnGetConvolutionBackwardDataWorkspaceSize, BackwardData::measure),
          STAND_IN(cudnnConvolutionBackwardData, BackwardData::run),
          STAND_IN(cudnnGetConvolutionBackwardFilterAlgorithm_v7, BackwardFilter::list),
          STAND_IN(cudnnGetConvolutionBackwardFilterWorkspaceSize, BackwardFilter::measure),
          STAND_IN(cudnnConvolutionBackwardFilter, BackwardFilter::run)};
}

}  // namespace emulator

#else

emulator::Functions emulator::cudnn_stand_ins() { return {}; }

#endif
