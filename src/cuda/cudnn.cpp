// Every call of cuDNN. They are of its legacy convolution API, which is deprecated but needs no
// other package.
//
// Algorithms come from cuDNN's heuristics and not from timing them, since a choice that changed
// from run to run would change the bits.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <memory>
#include <vector>

#include "core/fail.hpp"
#include "cuda/convolution.hpp"
#include "cuda/library.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

constexpr std::size_t most_workspace = std::size_t{1} << 30;
constexpr std::size_t most_plans = 4096;

Library open_part(const char* part) {
  return Library(fmt::format("libcudnn{}.so.{}", part, CUDNN_MAJOR), SPOOL_CUDNN_FOLDER);
}

struct Cudnn {
  /// The main library loads these when it is first called, and aborts if it cannot.
  std::array<Library, 3> parts = {open_part("_graph"), open_part("_ops"), open_part("_cnn")};
  Library library = open_part("");
  SPOOL_LOADED(cudnnCreate);
  SPOOL_LOADED(cudnnSetStream);
  SPOOL_LOADED(cudnnGetErrorString);
  SPOOL_LOADED(cudnnCreateTensorDescriptor);
  SPOOL_LOADED(cudnnSetTensor4dDescriptor);
  SPOOL_LOADED(cudnnDestroyTensorDescriptor);
  SPOOL_LOADED(cudnnCreateFilterDescriptor);
  SPOOL_LOADED(cudnnSetFilter4dDescriptor);
  SPOOL_LOADED(cudnnDestroyFilterDescriptor);
  SPOOL_LOADED(cudnnCreateConvolutionDescriptor);
  SPOOL_LOADED(cudnnSetConvolution2dDescriptor);
  SPOOL_LOADED(cudnnSetConvolutionGroupCount);
  SPOOL_LOADED(cudnnSetConvolutionMathType);
  SPOOL_LOADED(cudnnGetConvolution2dForwardOutputDim);
  SPOOL_LOADED(cudnnDestroyConvolutionDescriptor);
  SPOOL_LOADED(cudnnGetConvolutionForwardAlgorithm_v7);
  SPOOL_LOADED(cudnnGetConvolutionForwardWorkspaceSize);
  SPOOL_LOADED(cudnnConvolutionForward);
  SPOOL_LOADED(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  SPOOL_LOADED(cudnnGetConvolutionBackwardDataWorkspaceSize);
  SPOOL_LOADED(cudnnConvolutionBackwardData);
  SPOOL_LOADED(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  SPOOL_LOADED(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  SPOOL_LOADED(cudnnConvolutionBackwardFilter);
};

const Cudnn& cudnn() {
  static const auto* const loaded = new Cudnn;
  return *loaded;
}

bool succeeds(cudnnStatus_t status) { return status == CUDNN_STATUS_SUCCESS; }

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (succeeds(status)) return;
  cudaGetLastError();
  const std::string message =
      fmt::format("cuDNN failed while {}: {}", doing, cudnn().cudnnGetErrorString(status));
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    fail<MemoryError>(message, {.fix = "free some tensors, and call cuda::empty_cache()"});
  fail<DeviceError>(message, {.fix = "cuda::set_cudnn_enabled(false) does without it"});
}

/// Whether cuDNN declined the request. Any other failure throws: it might not happen in another
/// run, and working around it would then change the bits.
bool declines(cudnnStatus_t status, const char* doing) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) return true;
  check_cudnn(status, doing);
  return false;
}

template <class T>
using Descriptor = std::unique_ptr<T, cudnnStatus_t (*)(T*)>;

template <class T>
Descriptor<T> make(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* made = nullptr;
  check_cudnn(create(&made), "making a descriptor");
  return {made, destroy};
}

struct Candidate {
  int algorithm;
  cudnnMathType_t math;
  std::size_t workspace = 0;
};

/// How one pass of one shape is run.
struct Plan {
  Descriptor<cudnnTensorStruct> x =
      make(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  Descriptor<cudnnTensorStruct> y =
      make(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  Descriptor<cudnnFilterStruct> w =
      make(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  Descriptor<cudnnConvolutionStruct> conv =
      make(cudnn().cudnnCreateConvolutionDescriptor, cudnn().cudnnDestroyConvolutionDescriptor);
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  /// Best first. The heuristics can offer what the kernel then declines, which is then dropped.
  std::vector<Candidate> candidates;

  void use(const Candidate& candidate) const {
    check_cudnn(cudnn().cudnnSetConvolutionMathType(conv.get(), candidate.math),
                "choosing an algorithm");
  }
};

/// All that a plan depends on.
using Key = std::array<std::int64_t, 19>;

Key key_of(const Pass& pass, cudnnMathType_t math) {
  const Shape& x = pass.x.shape();
  const Shape& y = pass.y.shape();
  const Convolution& c = pass.conv;
  // clang-format off
  return {static_cast<int>(pass.writes), static_cast<int>(pass.x.dtype()), math,
          x[0], x[1], x[2], x[3], y[1], y[2], y[3], c.kernel[0], c.kernel[1], c.groups,
          c.stride[0], c.stride[1], c.padding[0], c.padding[1], c.dilation[0], c.dilation[1]};
  // clang-format on
}

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    case DType::float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

/// cuDNN's default lets float32 become TF32.
cudnnMathType_t math_type(DType dtype) {
  if (element_size(dtype) == 2) return CUDNN_TENSOR_OP_MATH;
  return dtype == DType::float32 && !allow_tf32() ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

/// Returns false for a pass that cuDNN's descriptors cannot express.
bool describe(const Pass& pass, const Plan& plan) {
  const auto fits = [](std::int64_t n) { return n < INT_MAX; };
  if (!std::ranges::all_of(key_of(pass, plan.math), fits) ||
      !fits(std::max({pass.x.numel(), pass.w.numel(), pass.y.numel()})))
    return false;
  const Cudnn& api = cudnn();
  const Convolution& c = pass.conv;
  const cudnnDataType_t type = cudnn_type(pass.x.dtype());
  const Shape& x = pass.x.shape();
  const Shape& w = pass.w.shape();
  const Shape& y = pass.y.shape();
  constexpr cudnnTensorFormat_t nhwc = CUDNN_TENSOR_NHWC;
  std::array<int, 4> out{};
  return succeeds(
             api.cudnnSetTensor4dDescriptor(plan.x.get(), nhwc, type, x[0], x[1], x[2], x[3])) &&
         succeeds(
             api.cudnnSetTensor4dDescriptor(plan.y.get(), nhwc, type, y[0], y[1], y[2], y[3])) &&
         succeeds(
             api.cudnnSetFilter4dDescriptor(plan.w.get(), type, nhwc, w[0], w[1], w[2], w[3])) &&
         succeeds(api.cudnnSetConvolution2dDescriptor(
             plan.conv.get(), c.padding[0], c.padding[1], c.stride[0], c.stride[1], c.dilation[0],
             c.dilation[1], CUDNN_CROSS_CORRELATION,
             cudnn_type(arithmetic_type(pass.x.dtype())))) &&
         succeeds(api.cudnnSetConvolutionGroupCount(plan.conv.get(), c.groups)) &&
         succeeds(api.cudnnSetConvolutionMathType(plan.conv.get(), plan.math)) &&
         // A transposed convolution's output padding can make x too large for its y.
         succeeds(api.cudnnGetConvolution2dForwardOutputDim(
             plan.conv.get(), plan.x.get(), plan.w.get(), out.data(), &out[1], &out[2], &out[3])) &&
         std::ranges::equal(out, y);
}

// The algorithms that add plain products. The others go through Winograd's transform or an FFT,
// which spread one NaN or huge value over a whole tile or image.

bool is_direct(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}

bool is_direct(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

bool is_direct(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

/// One pass's three functions. Each takes the descriptors of two inputs, of the convolution, and of
/// the output.
template <class Result, class List, class Measure, class Run, class A, class B, class Out>
struct Family {
  Result blank;
  List list;
  Measure measure;
  Run run;
  std::pair<A, const Tensor*> a;
  std::pair<B, const Tensor*> b;
  std::pair<Out, const Tensor*> out;

  /// Lists the algorithms that are direct, repeatable, and as exact as was asked for.
  void choose(cudnnHandle_t handle, Plan& plan) const {
    constexpr const char* doing = "choosing an algorithm";
    std::array<Result, 16> results{};
    int count = 0;
    if (declines(list(handle, a.first, b.first, plan.conv.get(), out.first, results.size(), &count,
                      results.data()),
                 doing))
      return;
    const bool is_exact = plan.math == CUDNN_FMA_MATH;
    for (const Result& result : std::span(results).first(count)) {
      const bool rounds = result.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION ||
                          (is_exact && result.mathType == CUDNN_TENSOR_OP_MATH);
      if (!succeeds(result.status) || result.determinism != CUDNN_DETERMINISTIC || rounds ||
          !is_direct(result.algo))
        continue;
      // An algorithm must run under the math type that it was listed with. But an exact one may be
      // listed with the default, which would let TF32 back in.
      Candidate candidate = {result.algo, is_exact ? plan.math : result.mathType};
      plan.use(candidate);
      if (declines(measure(handle, a.first, b.first, plan.conv.get(), out.first, result.algo,
                           &candidate.workspace),
                   doing))
        continue;
      if (candidate.workspace <= most_workspace) plan.candidates.push_back(candidate);
    }
  }

  bool execute(cudnnHandle_t handle, Plan& plan) const {
    const Tensor& written = *out.second;
    for (; !plan.candidates.empty(); plan.candidates.erase(plan.candidates.begin())) {
      const Candidate& best = plan.candidates.front();
      const Tensor workspace = scratch<std::byte>(best.workspace, written.device());
      plan.use(best);
      const cudnnStatus_t status =
          run(handle, scale_factor(true, written.dtype()), a.first, address(*a.second), b.first,
              address(*b.second), plan.conv.get(),
              static_cast<decltype(blank.algo)>(best.algorithm), address(workspace), best.workspace,
              scale_factor(false, written.dtype()), out.first, address(written));
      if (!declines(status, "convolving")) return true;
    }
    return false;
  }
};

template <class Visit>
void with_family(const Pass& pass, const Plan& plan, const Visit& visit) {
  const Cudnn& api = cudnn();
  const std::pair x(plan.x.get(), &pass.x);
  const std::pair w(plan.w.get(), &pass.w);
  const std::pair y(plan.y.get(), &pass.y);
  switch (pass.writes) {
    case Pass::Writes::y:
      return visit(Family{
          cudnnConvolutionFwdAlgoPerf_t(), api.cudnnGetConvolutionForwardAlgorithm_v7,
          api.cudnnGetConvolutionForwardWorkspaceSize, api.cudnnConvolutionForward, x, w, y});
    case Pass::Writes::x:
      return visit(Family{cudnnConvolutionBwdDataAlgoPerf_t(),
                          api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
                          api.cudnnGetConvolutionBackwardDataWorkspaceSize,
                          api.cudnnConvolutionBackwardData, w, y, x});
    case Pass::Writes::w:
      return visit(Family{cudnnConvolutionBwdFilterAlgoPerf_t(),
                          api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                          api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
                          api.cudnnConvolutionBackwardFilter, x, y, w});
  }
}

}  // namespace

struct CudnnState {
  explicit CudnnState(const Stream& stream) {
    if (!succeeds(cudnn().cudnnCreate(&handle))) {
      cudaGetLastError();
      stream.gpu().cache.empty();  // It needs device memory of its own.
      check_cudnn(cudnn().cudnnCreate(&handle), "starting");
    }
    check_cudnn(cudnn().cudnnSetStream(handle, stream.get()), "starting");
  }

  Plan& plan_for(const Pass& pass) {
    const cudnnMathType_t math = math_type(pass.x.dtype());
    const Key key = key_of(pass, math);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
    if (plans.size() == most_plans) plans.clear();
    Plan plan;
    plan.math = math;
    if (describe(pass, plan))
      with_family(pass, plan, [&](const auto& family) { family.choose(handle, plan); });
    return plans.emplace(key, std::move(plan)).first->second;
  }

  cudnnHandle_t handle = nullptr;
  std::map<Key, Plan> plans;
};

bool has_cudnn() {
  const auto is_whole = [](const Library& library) { return library.problem().empty(); };
  return is_whole(cudnn().library) && std::ranges::all_of(cudnn().parts, is_whole);
}

bool run_with_cudnn(const Pass& pass) {
  const Stream stream(pass.x.device());
  Gpu& gpu = stream.gpu();
  if (pass.x.dtype() == DType::bfloat16 && !gpu.has_bfloat16) return false;
  if (gpu.cudnn == nullptr) gpu.cudnn = new CudnnState(stream);
  Plan& plan = gpu.cudnn->plan_for(pass);
  bool done = false;
  with_family(pass, plan,
              [&](const auto& family) { done = family.execute(gpu.cudnn->handle, plan); });
  return done;
}

}  // namespace spool::cuda
