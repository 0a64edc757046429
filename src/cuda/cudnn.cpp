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
  SPOOL_LOADED(cudnnGetVersion);
  SPOOL_LOADED(cudnnGetCudartVersion);
  SPOOL_LOADED(cudnnCreate);
  SPOOL_LOADED(cudnnSetStream);
  SPOOL_LOADED(cudnnGetErrorString);
  SPOOL_LOADED(cudnnCreateTensorDescriptor);
  SPOOL_LOADED(cudnnSetTensorNdDescriptorEx);
  SPOOL_LOADED(cudnnDestroyTensorDescriptor);
  SPOOL_LOADED(cudnnCreateFilterDescriptor);
  SPOOL_LOADED(cudnnSetFilterNdDescriptor);
  SPOOL_LOADED(cudnnDestroyFilterDescriptor);
  SPOOL_LOADED(cudnnCreateConvolutionDescriptor);
  SPOOL_LOADED(cudnnSetConvolutionNdDescriptor);
  SPOOL_LOADED(cudnnSetConvolutionGroupCount);
  SPOOL_LOADED(cudnnSetConvolutionMathType);
  SPOOL_LOADED(cudnnGetConvolutionNdForwardOutputDim);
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
  fail_in("cuDNN", doing, cudnn().cudnnGetErrorString(status),
          status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
          "cuda::set_cudnn_enabled(false) does without it");
}

/// Whether cuDNN neither did what was asked nor declined it, as one that lacks a part does.
bool is_fault(cudnnStatus_t status) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  return !succeeds(status) && category != CUDNN_STATUS_NOT_SUPPORTED &&
         category != CUDNN_STATUS_BAD_PARAM && status != CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH &&
         status != CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
}

/// A fault throws: it might not happen in another run, and working around it would change the bits.
bool declines(cudnnStatus_t status, const char* doing) {
  if (is_fault(status)) check_cudnn(status, doing);
  return !succeeds(status);
}

template <class T>
using Described = Descriptor<T, cudnnStatus_t>;

template <class T>
Described<T> make(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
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
  Described<cudnnTensorStruct> x =
      make(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  Described<cudnnTensorStruct> y =
      make(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  Described<cudnnFilterStruct> w =
      make(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  Described<cudnnConvolutionStruct> conv =
      make(cudnn().cudnnCreateConvolutionDescriptor, cudnn().cudnnDestroyConvolutionDescriptor);
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  /// Best first. The heuristics can offer what the kernel then declines, which is then dropped.
  std::vector<Candidate> candidates;

  void use(const Candidate& candidate) const {
    check_cudnn(cudnn().cudnnSetConvolutionMathType(conv.get(), candidate.math),
                "choosing an algorithm");
  }
};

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

/// All that a plan depends on, as cuDNN is told of it.
struct Key {
  explicit Key(const Pass& pass)
      : writes(pass.writes),
        dtype(pass.x.dtype()),
        math(math_type(dtype)),
        rank(static_cast<int>(pass.x.dim())),
        groups(fitted(pass.conv.groups)) {
    fitted(std::max({pass.x.numel(), pass.w.numel(), pass.y.numel()}));
    for (int d = 0; d < rank; ++d) {
      x[d] = fitted(pass.x.shape()[d]);
      w[d] = fitted(pass.w.shape()[d]);
      y[d] = fitted(pass.y.shape()[d]);
      if (d < 2) continue;
      const Axis axis = pass.conv.from_last(rank - 1 - d);
      padding[d - 2] = fitted(axis.padding);
      stride[d - 2] = fitted(axis.stride);
      dilation[d - 2] = fitted(axis.dilation);
    }
  }

  int fitted(std::int64_t n) {
    fits = fits && n < INT_MAX;
    return static_cast<int>(n);
  }
  auto operator<=>(const Key&) const = default;

  bool fits = true;
  Pass::Writes writes;
  DType dtype;
  cudnnMathType_t math;
  int rank;
  int groups;
  std::array<int, 5> x{}, w{}, y{}, padding{}, stride{}, dilation{};
};

/// Returns false for a pass that cuDNN's descriptors cannot express.
bool describe(const Key& k, const Plan& plan) {
  const Cudnn& api = cudnn();
  const cudnnDataType_t type = cudnn_type(k.dtype);
  constexpr cudnnTensorFormat_t nhwc = CUDNN_TENSOR_NHWC;
  std::array<int, 5> out{};
  return k.fits &&
         succeeds(api.cudnnSetTensorNdDescriptorEx(plan.x.get(), nhwc, type, k.rank, k.x.data())) &&
         succeeds(api.cudnnSetTensorNdDescriptorEx(plan.y.get(), nhwc, type, k.rank, k.y.data())) &&
         succeeds(api.cudnnSetFilterNdDescriptor(plan.w.get(), type, nhwc, k.rank, k.w.data())) &&
         succeeds(api.cudnnSetConvolutionNdDescriptor(
             plan.conv.get(), k.rank - 2, k.padding.data(), k.stride.data(), k.dilation.data(),
             CUDNN_CROSS_CORRELATION, cudnn_type(arithmetic_type(k.dtype)))) &&
         succeeds(api.cudnnSetConvolutionGroupCount(plan.conv.get(), k.groups)) &&
         succeeds(api.cudnnSetConvolutionMathType(plan.conv.get(), k.math)) &&
         // A transposed convolution's output padding can make x too large for its y.
         succeeds(api.cudnnGetConvolutionNdForwardOutputDim(plan.conv.get(), plan.x.get(),
                                                            plan.w.get(), k.rank, out.data())) &&
         out == k.y;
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

  bool execute(Gpu& gpu, cudnnHandle_t handle, Plan& plan, bool accumulate) const {
    const Tensor& written = *out.second;
    const Factor alpha(1, written.dtype());
    const Factor beta(accumulate ? 1 : 0, written.dtype());
    for (; !plan.candidates.empty(); plan.candidates.erase(plan.candidates.begin())) {
      const Candidate& best = plan.candidates.front();
      const Tensor workspace = scratch<std::byte>(best.workspace, written.device());
      plan.use(best);
      const auto attempt = [&] {
        return run(handle, &alpha, a.first, address(*a.second), b.first, address(*b.second),
                   plan.conv.get(), static_cast<decltype(blank.algo)>(best.algorithm),
                   address(workspace), best.workspace, &beta, out.first, address(written));
      };
      if (!declines(accumulate ? attempt() : gpu.with_room(attempt, is_fault), "convolving"))
        return true;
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
  /// Leaves `handle` null if this cuDNN cannot serve this GPU.
  explicit CudnnState(Gpu& gpu) {
    // From 9.11 on it starts on Volta, and then has no kernels to run.
    if (gpu.capability < 75 && cudnn().cudnnGetVersion() >= 91100) return;
    cudnnHandle_t made = nullptr;
    const cudnnStatus_t status =
        gpu.with_room([&] { return cudnn().cudnnCreate(&made); }, is_fault);
    if (declines(status, "starting")) return;
    check_cudnn(cudnn().cudnnSetStream(made, gpu.stream), "starting");
    handle = made;
  }

  Plan& plan_for(const Pass& pass) {
    const Key key(pass);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
    if (plans.size() == most_plans) plans.clear();
    Plan plan;
    plan.math = key.math;
    if (describe(key, plan))
      with_family(pass, plan, [&](const auto& family) { family.choose(handle, plan); });
    return plans.emplace(key, std::move(plan)).first->second;
  }

  cudnnHandle_t handle = nullptr;
  std::map<Key, Plan> plans;
};

bool has_cudnn() {
  const auto is_whole = [](const Library& library) { return library.problem().empty(); };
  // Its files have the same names for every version of CUDA. It aborts if its own cuBLAS is
  // missing.
  static const bool is_usable = is_whole(cudnn().library) &&
                                std::ranges::all_of(cudnn().parts, is_whole) &&
                                cudnn().cudnnGetCudartVersion() / 1000 == CUDART_VERSION / 1000;
  return is_usable;
}

bool run_with_cudnn(const Pass& pass, bool accumulate) {
  const Stream stream(pass.x.device());
  Gpu& gpu = stream.gpu();
  if (pass.x.dtype() == DType::bfloat16 && !gpu.has_bfloat16) return false;
  if (gpu.cudnn == nullptr) gpu.cudnn = new CudnnState(gpu);
  if (gpu.cudnn->handle == nullptr) return false;
  Plan& plan = gpu.cudnn->plan_for(pass);
  bool done = false;
  with_family(pass, plan, [&](const auto& family) {
    done = family.execute(gpu, gpu.cudnn->handle, plan, accumulate);
  });
  return done;
}

}  // namespace spool::cuda
