// cuBLAS's general product, from its manual: C = alpha op(A) op(B) + beta C, stored by columns.

#include <cublas_v2.h>

#include <algorithm>

#include "emulator/libraries.hpp"

namespace emulator {
namespace {

using Size = std::int64_t;

Handle& unwrap(cublasHandle_t handle) { return *reinterpret_cast<Handle*>(handle); }

/// A batch of op(X), each `rows` by `columns`.
struct Operand {
  [[nodiscard]] Size stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  [[nodiscard]] bool is_valid() const {
    return leading >= std::max<Size>(1, stored_rows()) && stride >= 0;
  }
  [[nodiscard]] Size offset(Size matrix, Size i, Size j) const {
    return (matrix * stride) + (operation == CUBLAS_OP_N ? i + (j * leading) : j + (i * leading));
  }
  [[nodiscard]] std::shared_ptr<Block> block(const Machine& machine, Size batch) const {
    return values.block(machine, offset(batch - 1, rows - 1, columns - 1) + 1);
  }

  Values values;
  cublasOperation_t operation;
  Size rows, columns, leading, stride;
};

struct Product {
  void operator()() const {
    const Size depth = a.columns;
    std::vector<double> rows(a.rows * depth);
    std::vector<double> column(depth);
    for (Size matrix = 0; matrix < batch; ++matrix) {
      for (Size i = 0; i < a.rows; ++i) {
        for (Size k = 0; k < depth; ++k)
          rows[(i * depth) + k] = a.values.get(a.offset(matrix, i, k), as_tf32);
      }
      for (Size j = 0; j < b.columns; ++j) {
        for (Size k = 0; k < depth; ++k) column[k] = b.values.get(b.offset(matrix, k, j), as_tf32);
        for (Size i = 0; i < a.rows; ++i)
          c.values.blend(c.offset(matrix, i, j), dot(&rows[i * depth], column.data(), depth), alpha,
                         beta);
      }
    }
  }

  Operand a, b, c;
  Size batch;
  double alpha, beta;
  bool as_tf32;
};

bool is_supported(cudaDataType type, cublasComputeType_t compute) {
  if (type == CUDA_R_16BF && missing() == "bfloat16") return false;
  if (type == CUDA_R_64F) return compute == CUBLAS_COMPUTE_64F;
  return compute == CUBLAS_COMPUTE_32F ||
         (type == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F_FAST_TF32);
}

cublasStatus_t gemm_batch(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                          Size m, Size n, Size k, const void* alpha, const void* a,
                          cudaDataType a_type, Size lda, long long a_stride, const void* b,
                          cudaDataType b_type, Size ldb, long long b_stride, const void* beta,
                          void* c, cudaDataType c_type, Size ldc, long long c_stride, Size batch,
                          cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  if (a_type != c_type || b_type != c_type || !is_supported(c_type, compute))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Product p = {{{a, a_type}, op_a, m, k, lda, a_stride},
                     {{b, b_type}, op_b, k, n, ldb, b_stride},
                     {{c, c_type}, CUBLAS_OP_N, m, n, ldc, c_stride},
                     batch,
                     factor(alpha, c_type),
                     factor(beta, c_type),
                     compute == CUBLAS_COMPUTE_32F_FAST_TF32};
  if (std::min({m, n, k, batch}) < 1 || !p.a.is_valid() || !p.b.is_valid() || !p.c.is_valid())
    return CUBLAS_STATUS_INVALID_VALUE;
  const bool queued = unwrap(handle).queue([&](Machine& machine) {
    ++machine.counts.products;
    return Task{p,
                {p.a.block(machine, batch), p.b.block(machine, batch), p.c.block(machine, batch)}};
  });
  return queued ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Size m,
                    Size n, Size k, const void* alpha, const void* a, cudaDataType a_type, Size lda,
                    const void* b, cudaDataType b_type, Size ldb, const void* beta, void* c,
                    cudaDataType c_type, Size ldc, cublasComputeType_t compute,
                    cublasGemmAlgo_t algorithm) {
  return gemm_batch(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                    c, c_type, ldc, 0, 1, compute, algorithm);
}

cublasStatus_t create(cublasHandle_t* handle) {
  *handle = reinterpret_cast<cublasHandle_t>(Handle::make());
  return *handle != nullptr ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
  unwrap(handle).stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

/// The modes that would make float32 into TF32 are not emulated.
cublasStatus_t set_math_mode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  const bool is_exact =
      mode == CUBLAS_DEFAULT_MATH || mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return is_exact ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

}  // namespace

Functions cublas_stand_ins() {
  return {STAND_IN(cublasCreate_v2, create), STAND_IN(cublasSetStream_v2, set_stream),
          STAND_IN(cublasSetMathMode, set_math_mode), STAND_IN(cublasGemmEx_64, gemm),
          STAND_IN(cublasGemmStridedBatchedEx_64, gemm_batch)};
}

}  // namespace emulator
