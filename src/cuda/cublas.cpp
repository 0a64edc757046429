// Every call of cuBLAS. It reads matrices by columns, so to it a row-major matrix is the transpose,
// and C = A B is asked for as C' = B' A'.

#include <cublasLt.h>
#include <cublas_v2.h>

#include "core/fail.hpp"
#include "cuda/library.hpp"
#include "cuda/products.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

struct Cublas {
  Library library{fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), SPOOL_CUBLAS_FOLDER};
  SPOOL_LOADED(cublasCreate_v2);
  SPOOL_LOADED(cublasSetStream_v2);
  SPOOL_LOADED(cublasSetMathMode);
  SPOOL_LOADED(cublasGemmEx_64);
  SPOOL_LOADED(cublasGemmBatchedEx_64);
  SPOOL_LOADED(cublasGemmStridedBatchedEx_64);
  SPOOL_LOADED(cublasGetStatusString);
  // cuBLAS itself links these.
  SPOOL_LOADED(cublasLtMatmulDescCreate);
  SPOOL_LOADED(cublasLtMatmulDescDestroy);
  SPOOL_LOADED(cublasLtMatmulDescSetAttribute);
  SPOOL_LOADED(cublasLtMatrixLayoutCreate);
  SPOOL_LOADED(cublasLtMatrixLayoutDestroy);
  SPOOL_LOADED(cublasLtMatmulPreferenceCreate);
  SPOOL_LOADED(cublasLtMatmulPreferenceDestroy);
  SPOOL_LOADED(cublasLtMatmulPreferenceSetAttribute);
  SPOOL_LOADED(cublasLtMatmulAlgoGetHeuristic);
  SPOOL_LOADED(cublasLtMatmul);
};

const Cublas& cublas() {
  static const auto* const loaded = new Cublas;
  return *loaded;
}

bool has_failed(cublasStatus_t status) { return status != CUBLAS_STATUS_SUCCESS; }

void check_cublas(cublasStatus_t status, const char* doing = "multiplying") {
  if (has_failed(status))
    fail_in("cuBLAS", doing, cublas().cublasGetStatusString(status),
            status == CUBLAS_STATUS_ALLOC_FAILED);
}

cublasHandle_t handle_for(const Stream& stream) {
  Gpu& gpu = stream.gpu();
  if (gpu.cublas != nullptr) return gpu.cublas;
  cublasHandle_t handle = nullptr;
  check_cublas(gpu.with_room([&] { return cublas().cublasCreate_v2(&handle); }, has_failed),
               "starting");
  check_cublas(cublas().cublasSetStream_v2(handle, stream.get()), "starting");
  // Otherwise the parts of a long 16-bit sum may be added in 16 bits.
  check_cublas(cublas().cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "starting");
  return gpu.cublas = handle;
}

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// The last two dims of a tensor, as cuBLAS is told of them.
struct Matrices {
  explicit Matrices(const Tensor& t)
      : data(address(t)),
        type(data_type(t.dtype())),
        is_described(describe(t, -2, -1, CUBLAS_OP_N) || describe(t, -1, -2, CUBLAS_OP_T)) {}

  /// Whether lines along `inner` are contiguous, and do not overlap along `outer`.
  bool describe(const Tensor& t, int outer, int inner, cublasOperation_t as) {
    operation = as;
    length = t.shape()[inner];
    lines = t.shape()[outer];
    leading = lines == 1 ? length : t.strides()[outer];
    return (length == 1 || t.strides()[inner] == 1) && leading >= length;
  }

  void* data;
  cudaDataType type;
  cublasOperation_t operation = CUBLAS_OP_N;
  std::int64_t length = 0, lines = 0, leading = 0;
  bool is_described;
};

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::float32 && allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
}

}  // namespace

std::string cublas_problem() { return cublas().library.problem(); }

bool lies_as_matrices(const Tensor& t) { return Matrices(t).is_described; }

void multiply(const Product& p, bool accumulate, const Tensor& table) {
  const Matrices a(p.a);
  const Matrices b(p.b);
  const Matrices c(p.out);
  const std::int64_t m = p.out.shape()[-2];
  const std::int64_t n = p.out.shape()[-1];
  const std::int64_t k = p.a.shape()[-1];
  const std::int64_t batch = p.out.numel() / m / n;
  const Factor alpha(p.scale, p.out.dtype());
  const Factor beta(accumulate ? 1 : 0, p.out.dtype());
  const cublasComputeType_t compute = compute_type(p.a.dtype());

  const Stream stream(p.out.device());
  cublasHandle_t handle = handle_for(stream);
  const auto attempt = [&] {
    if (table.defined()) {
      void** const each = address<void*>(table);
      return cublas().cublasGemmBatchedEx_64(handle, b.operation, a.operation, n, m, k, &alpha,
                                             each + batch, b.type, b.leading, each, a.type,
                                             a.leading, &beta, each + (2 * batch), c.type,
                                             c.leading, batch, compute, CUBLAS_GEMM_DEFAULT);
    }
    if (batch == 1) {
      return cublas().cublasGemmEx_64(handle, b.operation, a.operation, n, m, k, &alpha, b.data,
                                      b.type, b.leading, a.data, a.type, a.leading, &beta, c.data,
                                      c.type, c.leading, compute, CUBLAS_GEMM_DEFAULT);
    }
    return cublas().cublasGemmStridedBatchedEx_64(
        handle, b.operation, a.operation, n, m, k, &alpha, b.data, b.type, b.leading,
        p.b.strides()[0], a.data, a.type, a.leading, p.a.strides()[0], &beta, c.data, c.type,
        c.leading, p.out.strides()[0], batch, compute, CUBLAS_GEMM_DEFAULT);
  };
  // A second attempt at a sum could add some of it twice.
  check_cublas(accumulate ? attempt() : stream.gpu().with_room(attempt, has_failed));
}

bool multiply_with_bias(const Product& p) {
  const std::array all = {Matrices(p.b), Matrices(p.a), Matrices(p.out)};
  const void* const bias = address(p.bias);
  if (p.out.dim() != 2 || p.bias.dtype() != p.out.dtype() || !is_aligned(bias) ||
      !std::ranges::all_of(all, is_aligned, &Matrices::data))
    return false;
  const Cublas& api = cublas();
  const auto made = []<class T>(cublasStatus_t (*destroy)(T*), auto create, auto... arguments) {
    T* descriptor = nullptr;
    check_cublas(create(&descriptor, arguments...));
    return Descriptor<T, cublasStatus_t>(descriptor, destroy);
  };
  const auto layout = [&](const Matrices& m) {
    return made(api.cublasLtMatrixLayoutDestroy, api.cublasLtMatrixLayoutCreate, m.type, m.length,
                m.lines, m.leading);
  };
  const std::array layouts = {layout(all[0]), layout(all[1]), layout(all[2])};
  const DType dtype = p.out.dtype();
  const auto product = made(api.cublasLtMatmulDescDestroy, api.cublasLtMatmulDescCreate,
                            compute_type(dtype), data_type(arithmetic_type(dtype)));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check_cublas(api.cublasLtMatmulDescSetAttribute(product.get(), name, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, all[0].operation);
  set(CUBLASLT_MATMUL_DESC_TRANSB, all[1].operation);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<std::uintptr_t>(bias));

  const auto wishes = made(api.cublasLtMatmulPreferenceDestroy, api.cublasLtMatmulPreferenceCreate);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_cublas(
        api.cublasLtMatmulPreferenceSetAttribute(wishes.get(), name, &value, sizeof(value)));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    wish(name, std::uint32_t{16});

  const Stream stream(p.out.device());
  auto* const handle =
      reinterpret_cast<cublasLtHandle_t>(handle_for(stream));  // As its manual allows.
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  cublasStatus_t status = api.cublasLtMatmulAlgoGetHeuristic(
      handle, product.get(), layouts[0].get(), layouts[1].get(), layouts[2].get(), layouts[2].get(),
      wishes.get(), 1, &best, &count);
  if (has_failed(status) || count == 0) return false;
  const Tensor workspace =
      scratch<std::byte>(static_cast<std::int64_t>(best.workspaceSize), p.out.device());
  const Factor one(1, dtype);
  const Factor zero(0, dtype);
  const auto attempt = [&] {
    return api.cublasLtMatmul(handle, product.get(), &one, all[0].data, layouts[0].get(),
                              all[1].data, layouts[1].get(), &zero, all[2].data, layouts[2].get(),
                              all[2].data, layouts[2].get(), &best.algo, address(workspace),
                              best.workspaceSize, stream.get());
  };
  const auto is_fault = [](cublasStatus_t s) {
    return has_failed(s) && s != CUBLAS_STATUS_NOT_SUPPORTED;
  };
  status = stream.gpu().with_room(attempt, is_fault);
  if (is_fault(status)) check_cublas(status);
  return !has_failed(status);
}

}  // namespace spool::cuda
