#pragma once

// What the kernels need of a CPU. It is only data, so it can be read before any of them has run.

#include <cstdint>

/// `X(the compiler's macro, the name)` for each extension that a compiler may use on its own.
#define SPOOL_X86_FEATURES(X)               \
  X(__SSE3__, "sse3")                       \
  X(__SSSE3__, "ssse3")                     \
  X(__SSE4_1__, "sse4.1")                   \
  X(__SSE4_2__, "sse4.2")                   \
  X(__POPCNT__, "popcnt")                   \
  X(__AVX__, "avx")                         \
  X(__AVX2__, "avx2")                       \
  X(__FMA__, "fma")                         \
  X(__BMI__, "bmi")                         \
  X(__BMI2__, "bmi2")                       \
  X(__GFNI__, "gfni")                       \
  X(__AVX512F__, "avx512f")                 \
  X(__AVX512VL__, "avx512vl")               \
  X(__AVX512BW__, "avx512bw")               \
  X(__AVX512DQ__, "avx512dq")               \
  X(__AVX512CD__, "avx512cd")               \
  X(__AVX512VBMI__, "avx512vbmi")           \
  X(__AVX512VBMI2__, "avx512vbmi2")         \
  X(__AVX512VNNI__, "avx512vnni")           \
  X(__AVX512BITALG__, "avx512bitalg")       \
  X(__AVX512VPOPCNTDQ__, "avx512vpopcntdq") \
  X(__AVX512BF16__, "avx512bf16")

namespace spool::cpu {

/// A null-terminated list of what each of those macros is in the kernels: "1" if it is defined.
extern const char* const kernel_features[];

/// The kernels' vector instructions, such as "AVX2".
extern const char* const kernel_instruction_set;

}  // namespace spool::cpu
