// cuBLAS's general product, from its manual: C = alpha op(A) op(B) + beta C, stored by columns.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <tuple>
#include <utility>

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
    const Size depth = Machine::get().skipping == Skipping::nothing ? a.columns : 0;
    std::vector<double> rows(a.rows * depth);
    std::vector<double> column(depth);
    for (Size matrix = 0; matrix < batch; ++matrix) {
      for (Size i = 0; i < a.rows; ++i) {
        for (Size k = 0; k < depth; ++k)
          rows[(i * depth) + k] = a.values.get(a.offset(matrix, i, k), as_tf32);
      }
      for (Size j = 0; j < b.columns; ++j) {
        for (Size k = 0; k < depth; ++k) column[k] = b.values.get(b.offset(matrix, k, j), as_tf32);
        for (Size i = 0; i < a.rows; ++i) {
          const double shift = bias.data != nullptr ? bias.get(i) : 0;
          c.values.blend(c.offset(matrix, i, j),
                         (alpha * dot(&rows[i * depth], column.data(), depth)) + shift, 1, beta);
        }
      }
    }
  }

  [[nodiscard]] Blocks blocks(const Machine& machine) const {
    Blocks all = {a.block(machine, batch), b.block(machine, batch), c.block(machine, batch)};
    if (bias.data != nullptr) all.push_back(bias.block(machine, c.rows));
    return all;
  }

  [[nodiscard]] cublasStatus_t problem(cublasComputeType_t compute) const {
    const cudaDataType type = a.values.type;
    const bool is_short = type == CUDA_R_16F || type == CUDA_R_16BF;
    const bool suits = type == CUDA_R_64F
                           ? compute == CUBLAS_COMPUTE_64F
                           : compute == CUBLAS_COMPUTE_32F || (type == CUDA_R_32F && as_tf32);
    if (!suits || b.values.type != type ||
        (c.values.type != type && !(is_short && c.values.type == CUDA_R_32F)) ||
        (type == CUDA_R_16BF && (missing() == "bfloat16" || missing() == "volta")))
      return CUBLAS_STATUS_NOT_SUPPORTED;
    return std::min({c.rows, c.columns, a.columns, batch}) >= 1 && a.is_valid() && b.is_valid() &&
                   c.is_valid()
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_INVALID_VALUE;
  }

  Operand a, b, c;
  Size batch;
  double alpha, beta;
  bool as_tf32;
  Values bias = {nullptr, CUDA_R_32F};
};

cublasStatus_t queue(const Handle& handle, const Product& p, cublasComputeType_t compute,
                     const std::function<Task(Machine&)>& task = nullptr) {
  if (const cublasStatus_t problem = p.problem(compute)) return problem;
  const bool queued = handle.queue([&](Machine& machine) {
    ++machine.counts.products;
    return task ? task(machine) : Task{p, p.blocks(machine)};
  });
  return queued ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t gemm_batch(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                          Size m, Size n, Size k, const void* alpha, const void* a,
                          cudaDataType a_type, Size lda, long long a_stride, const void* b,
                          cudaDataType b_type, Size ldb, long long b_stride, const void* beta,
                          void* c, cudaDataType c_type, Size ldc, long long c_stride, Size batch,
                          cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const Product p = {{{a, a_type}, op_a, m, k, lda, a_stride},
                     {{b, b_type}, op_b, k, n, ldb, b_stride},
                     {{c, c_type}, CUBLAS_OP_N, m, n, ldc, c_stride},
                     batch,
                     factor(alpha, c_type),
                     factor(beta, c_type),
                     compute == CUBLAS_COMPUTE_32F_FAST_TF32};
  return queue(unwrap(handle), p, compute);
}

/// The tables are read only when the product runs, and their addresses must be aligned.
cublasStatus_t gemm_tables(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           Size m, Size n, Size k, const void* alpha, const void* const* a,
                           cudaDataType a_type, Size lda, const void* const* b, cudaDataType b_type,
                           Size ldb, const void* beta, void* const* c, cudaDataType c_type,
                           Size ldc, Size batch, cublasComputeType_t compute,
                           cublasGemmAlgo_t /*algorithm*/) {
  const Product model = {{{nullptr, a_type}, op_a, m, k, lda, 0},
                         {{nullptr, b_type}, op_b, k, n, ldb, 0},
                         {{nullptr, c_type}, CUBLAS_OP_N, m, n, ldc, 0},
                         1,
                         factor(alpha, c_type),
                         factor(beta, c_type),
                         compute == CUBLAS_COMPUTE_32F_FAST_TF32};
  return queue(unwrap(handle), model, compute, [&](Machine& machine) {
    const auto run = [=, &machine, device = current_device] {
      const int before = std::exchange(current_device, device);
      for (Size i = 0; i < batch && machine.skipping != Skipping::kernels_too; ++i) {
        Product p = model;
        std::tie(p.a.values.data, p.b.values.data, p.c.values.data) = std::tuple(a[i], b[i], c[i]);
        for (const Operand* each : {&p.a, &p.b, &p.c}) {
          if (reinterpret_cast<std::uintptr_t>(each->values.data) % 16 != 0)
            throw Fault("a table has a misaligned matrix");
        }
        static_cast<void>(p.blocks(machine));
        p();
      }
      current_device = before;
    };
    const auto table = [&](const void* first) {
      return machine.memory.holding(first, batch * sizeof(void*), current_device);
    };
    return Task{run,
                {table(static_cast<const void*>(a)), table(static_cast<const void*>(b)),
                 table(static_cast<const void*>(c))}};
  });
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Size m,
                    Size n, Size k, const void* alpha, const void* a, cudaDataType a_type, Size lda,
                    const void* b, cudaDataType b_type, Size ldb, const void* beta, void* c,
                    cudaDataType c_type, Size ldc, cublasComputeType_t compute,
                    cublasGemmAlgo_t algorithm) {
  return gemm_batch(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                    c, c_type, ldc, 0, 1, compute, algorithm);
}

// cuBLASLt. Descriptors are the installed library's own, and are read back through its functions.

constexpr std::size_t lt_workspace_bytes = 2000;

template <class T, class Get, class Descriptor, class Name>
T attribute(Get get, Descriptor descriptor, Name name) {
  T value{};
  std::size_t written = 0;
  if (get(descriptor, name, static_cast<void*>(&value), sizeof(value), &written) !=
      CUBLAS_STATUS_SUCCESS)
    throw Fault("cuBLASLt cannot read a descriptor");
  return value;
}

Operand operand_of(const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t operation) {
  const auto get = REAL(cublasLtMatrixLayoutGetAttribute);
  const auto rows = attribute<Size>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
  const auto columns = attribute<Size>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  return {{data, attribute<cudaDataType>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE)},
          operation,
          operation == CUBLAS_OP_N ? rows : columns,
          operation == CUBLAS_OP_N ? columns : rows,
          attribute<Size>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD),
          0};
}

/// It has nothing for one column, so that the other way is met too.
cublasStatus_t suggest(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/,
                       cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                       cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                       cublasLtMatmulPreference_t wishes, int /*room*/,
                       cublasLtMatmulHeuristicResult_t* results, int* count) {
  const auto get = REAL(cublasLtMatmulPreferenceGetAttribute);
  if (attribute<std::uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) !=
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    throw Fault("cuBLASLt was allowed to add in 16 bits");
  *count = operand_of(nullptr, d, CUBLAS_OP_N).rows > 1 ? 1 : 0;
  results->workspaceSize = lt_workspace_bytes;
  return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha,
                      const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                      cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                      cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace, std::size_t bytes,
                      cudaStream_t stream) {
  const auto get = REAL(cublasLtMatmulDescGetAttribute);
  const auto compute =
      attribute<cublasComputeType_t>(get, product, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  const auto scale = attribute<cudaDataType>(get, product, CUBLASLT_MATMUL_DESC_SCALE_TYPE);
  const Operand out = operand_of(d, d_layout, CUBLAS_OP_N);
  const Product p = {
      operand_of(a, a_layout,
                 attribute<cublasOperation_t>(get, product, CUBLASLT_MATMUL_DESC_TRANSA)),
      operand_of(b, b_layout,
                 attribute<cublasOperation_t>(get, product, CUBLASLT_MATMUL_DESC_TRANSB)),
      out,
      1,
      factor(alpha, scale),
      factor(beta, scale),
      compute == CUBLAS_COMPUTE_32F_FAST_TF32,
      {attribute<const void*>(get, product, CUBLASLT_MATMUL_DESC_BIAS_POINTER), out.values.type}};
  if (c != d || bytes < lt_workspace_bytes || p.a.rows != out.rows || p.b.columns != out.columns ||
      p.a.columns != p.b.rows ||
      scale != (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F) ||
      attribute<cublasLtEpilogue_t>(get, product, CUBLASLT_MATMUL_DESC_EPILOGUE) !=
          CUBLASLT_EPILOGUE_BIAS)
    return CUBLAS_STATUS_INVALID_VALUE;
  return queue({reinterpret_cast<Handle*>(handle)->device, stream}, p, compute,
               [&](Machine& machine) {
                 Blocks blocks = p.blocks(machine);
                 blocks.push_back(machine.memory.holding(workspace, bytes, current_device));
                 return Task{p, blocks};
               });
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
  return {STAND_IN(cublasCreate_v2, create),
          STAND_IN(cublasSetStream_v2, set_stream),
          STAND_IN(cublasSetMathMode, set_math_mode),
          STAND_IN(cublasGemmEx_64, gemm),
          STAND_IN(cublasGemmStridedBatchedEx_64, gemm_batch),
          STAND_IN(cublasGemmBatchedEx_64, gemm_tables),
          STAND_IN(cublasLtMatmulAlgoGetHeuristic, suggest),
          STAND_IN(cublasLtMatmul, matmul)};
}

}  // namespace emulator
