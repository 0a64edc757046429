// Every call of cuBLAS. It reads matrices by columns, so to it a row-major matrix is the transpose,
// and C = A B is asked for as C' = B' A'.

#include "cuda/cublas.hpp"

#include <cublas_v2.h>

#include "core/fail.hpp"
#include "cuda/cuda_backend.hpp"
#include "cuda/library.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

struct Cublas {
  Library library{fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), SPOOL_CUBLAS_FOLDER};
  SPOOL_LOADED(cublasCreate_v2);
  SPOOL_LOADED(cublasSetStream_v2);
  SPOOL_LOADED(cublasSetMathMode);
  SPOOL_LOADED(cublasGemmEx_64);
  SPOOL_LOADED(cublasGemmStridedBatchedEx_64);
  SPOOL_LOADED(cublasGetStatusString);
};

const Cublas& cublas() {
  static const auto* const loaded = new Cublas;
  return *loaded;
}

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();
  const std::string message =
      fmt::format("cuBLAS failed while {}: {}", doing, cublas().cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    fail<MemoryError>(message, {.fix = "free some tensors, and call cuda::empty_cache()"});
  fail<DeviceError>(message);
}

cublasHandle_t handle_for(const Stream& stream) {
  Gpu& gpu = stream.gpu();
  if (gpu.cublas != nullptr) return gpu.cublas;
  cublasHandle_t handle = nullptr;
  if (cublas().cublasCreate_v2(&handle) != CUBLAS_STATUS_SUCCESS) {
    cudaGetLastError();
    gpu.cache.empty();  // It needs device memory of its own.
    check_cublas(cublas().cublasCreate_v2(&handle), "starting");
  }
  check_cublas(cublas().cublasSetStream_v2(handle, stream.get()), "starting");
  // Otherwise the parts of a long 16-bit sum may be added in 16 bits.
  check_cublas(cublas().cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "starting");
  return gpu.cublas = handle;
}

/// A batch of matrices as cuBLAS is told of them. One that it cannot describe is copied.
struct Matrices {
  explicit Matrices(const Tensor& t) : tensor(t) {
    if (describe(1, 2, CUBLAS_OP_N) || describe(2, 1, CUBLAS_OP_T)) return;
    tensor = laid_out(t, row_major(3));
    describe(1, 2, CUBLAS_OP_N);
  }

  /// Whether lines along `inner` are contiguous, and do not overlap along `outer`.
  bool describe(int outer, int inner, cublasOperation_t as) {
    const Shape& sizes = tensor.shape();
    const Shape& strides = tensor.strides();
    operation = as;
    leading = sizes[outer] == 1 ? sizes[inner] : strides[outer];
    return (sizes[inner] == 1 || strides[inner] == 1) && leading >= sizes[inner];
  }

  Tensor tensor;
  cublasOperation_t operation = CUBLAS_OP_N;
  std::int64_t leading = 0;
};

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::float32 && allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
}

}  // namespace

std::string cublas_problem() { return cublas().library.problem(); }

void multiply(const Tensor& a, const Tensor& b, const Tensor& c, bool accumulate) {
  const Matrices left(a);
  const Matrices right(b);
  const Matrices out(c);
  const std::int64_t batch = c.shape()[0];
  const std::int64_t m = c.shape()[1];
  const std::int64_t n = c.shape()[2];
  const std::int64_t k = a.shape()[2];
  const cudaDataType type = data_type(c.dtype());
  const void* alpha = scale_factor(true, c.dtype());
  const void* beta = scale_factor(accumulate, c.dtype());

  const Stream stream(c.device());
  cublasHandle_t handle = handle_for(stream);
  if (batch == 1) {
    check_cublas(cublas().cublasGemmEx_64(
                     handle, right.operation, left.operation, n, m, k, alpha, address(right.tensor),
                     type, right.leading, address(left.tensor), type, left.leading, beta,
                     address(c), type, out.leading, compute_type(c.dtype()), CUBLAS_GEMM_DEFAULT),
                 "multiplying");
    return;
  }
  check_cublas(cublas().cublasGemmStridedBatchedEx_64(
                   handle, right.operation, left.operation, n, m, k, alpha, address(right.tensor),
                   type, right.leading, right.tensor.strides()[0], address(left.tensor), type,
                   left.leading, left.tensor.strides()[0], beta, address(c), type, out.leading,
                   c.strides()[0], batch, compute_type(c.dtype()), CUBLAS_GEMM_DEFAULT),
               "multiplying");
}

}  // namespace spool::cuda
