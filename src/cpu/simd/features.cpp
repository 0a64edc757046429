#include "cpu/simd/features.hpp"

#include "cpu/simd/packet.hpp"

namespace spool::cpu {

#define SPOOL_TEXT(value) #value
#define SPOOL_VALUE(macro, name) SPOOL_TEXT(macro),
constinit const char* const kernel_features[] = {SPOOL_X86_FEATURES(SPOOL_VALUE) nullptr};

constinit const char* const kernel_instruction_set =
#if defined(EIGEN_VECTORIZE_AVX512)
    "AVX-512";
#elif defined(EIGEN_VECTORIZE_AVX2)
    "AVX2";
#elif defined(EIGEN_VECTORIZE_AVX)
    "AVX";
#elif defined(EIGEN_VECTORIZE_SSE2)
    "SSE2";
#elif defined(EIGEN_VECTORIZE_NEON)
    "NEON";
#else
    "other";
#endif

}  // namespace spool::cpu
